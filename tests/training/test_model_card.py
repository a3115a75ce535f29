"""What a model file and a run directory record of a run's settings, in this release and in earlier ones."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from detector.data.image_signatures import APPEARANCE, get_pixel_hashes
from detector.errors import InputError
from detector.model_card import TRAIN_SIGNATURES_KEY, read_card, read_train_signatures, serialize_shareable_model
from detector.recipe import load_recipe, read_recipe
from detector.resolved_recipe import read_resolved_recipe
from detector.run_directory import MODEL_FILE, RECIPE_FILE, RESOLVED_RECIPE_FILE, find_model_file
from tests.training.conftest import write_random_weights

STORED_HOMES = sorted((Path(__file__).parents[1] / "platform/stored_homes").glob("0.[123].0.tar.xz"))


@pytest.fixture(scope="module", params=STORED_HOMES, ids=lambda path: path.name)
def stored_run(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with tarfile.open(request.param) as archive:
        archive.extractall(home)
    return min(home.rglob(MODEL_FILE)).parent


def assert_shareable_copy_hides(run, private_path, copy_path):
    content = serialize_shareable_model(run)
    assert private_path.encode() not in content
    copy_path.write_bytes(content)
    assert read_card(copy_path) == read_card(run)
    tensors = safetensors.numpy.load(content)
    original_tensors = safetensors.numpy.load_file(find_model_file(run))
    assert tensors.keys() == original_tensors.keys()
    if TRAIN_SIGNATURES_KEY in tensors:
        signatures = tensors.pop(TRAIN_SIGNATURES_KEY)
        assert not signatures[:, APPEARANCE].any()
        assert (
            get_pixel_hashes(signatures).tolist() == get_pixel_hashes(original_tensors[TRAIN_SIGNATURES_KEY]).tolist()
        )
    assert all(np.array_equal(tensor, original_tensors[name]) for name, tensor in tensors.items())


def test_a_stored_run_has_resolved_settings_and_keeps_flipping(stored_run):
    requested = read_recipe(stored_run / RECIPE_FILE)
    resolved = read_resolved_recipe(stored_run)
    assert (requested.strides, resolved.strides) == (None, read_card(stored_run).strides)
    assert resolved.backbone == requested.backbone
    assert requested.horizontal_flip is resolved.horizontal_flip is True


def test_a_stored_model_is_shared_without_paths_or_thumbnails(stored_run, tmp_path):
    weights_directory = str(Path(read_recipe(stored_run / RECIPE_FILE).backbone).parent)
    assert weights_directory.encode() in (stored_run / MODEL_FILE).read_bytes()
    assert_shareable_copy_hides(stored_run, weights_directory, tmp_path / "copy.safetensors")


def test_the_ready_model_has_no_thumbnails():
    signatures = read_train_signatures("builtin:voc")
    assert get_pixel_hashes(signatures).all()
    assert not signatures[:, APPEARANCE].any()


def test_a_run_stores_the_network_that_it_inherits_and_its_model_has_no_paths(train_toy, tiny_run_directory, tmp_path):
    paths = {"start_from": str(tiny_run_directory)}
    run = train_toy(values=paths | {"width": "auto", "epochs": 1})
    source = read_card(tiny_run_directory).network
    resolved = read_resolved_recipe(run)
    expected = paths | {"backbone": source.backbone_name, "width": source.width, "tile": 0, "horizontal_flip": True}
    assert dict(resolved).items() >= expected.items()
    assert dict(load_recipe(str(run / RESOLVED_RECIPE_FILE))) == dict(resolved)
    assert str(tiny_run_directory).encode() not in (run / MODEL_FILE).read_bytes()
    assert_shareable_copy_hides(run, str(tiny_run_directory), tmp_path / "copy.safetensors")


def test_a_run_that_has_not_started_has_no_resolved_recipe(tmp_path):
    assert read_resolved_recipe(tmp_path) is None


@pytest.mark.parametrize(
    ("recipe_name", "cause"), [("default", "channels-first"), ("accurate", "keeps its patch grid")]
)
def test_swin_is_rejected_as_a_backbone(train_toy, tmp_path, recipe_name, cause):
    with pytest.raises(InputError, match=cause):
        train_toy(recipe_name, {"backbone": str(write_random_weights("swin_tiny_patch4_window7_224", tmp_path))})
