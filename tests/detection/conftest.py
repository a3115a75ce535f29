import pytest

from detector import Detector
from detector.recipe import build_recipe
from detector.run_directory import MODEL_FILE
from tests.detection.tools import copy_model, write_test_video
from tests.fixtures.data import TINY

OTHER_RECIPES = {
    "thesis": ("thesis", TINY | {"width": 64, "feature_cache": False}),
    "faster-rcnn": ("faster-rcnn", TINY | {"predictors": 9, "width": 32, "epochs": 1}),
}


@pytest.fixture(scope="session")
def run_directories(tiny_run_directory, synthetic_directory, build_shared):
    """A mapping from recipe name to run directory, which trains each run on first access."""
    from detector.training.run import train

    class RunDirectories(dict):
        def __missing__(self, kind):
            recipe = build_recipe(*OTHER_RECIPES[kind])
            return build_shared(f"runs/{kind}", lambda directory: train(synthetic_directory, recipe, directory))

    return RunDirectories(default=tiny_run_directory)


@pytest.fixture(params=["default", *OTHER_RECIPES])
def any_run(request, run_directories):
    return run_directories[request.param]


@pytest.fixture(scope="session")
def photos(synthetic_directory):
    return sorted(synthetic_directory.rglob("*.jpg"))[:6]


@pytest.fixture(scope="session")
def detector(tiny_run_directory):
    return Detector.load(tiny_run_directory)


@pytest.fixture(scope="session")
def clip(photos, tmp_path_factory):
    from detector.data.images import decode_image

    return write_test_video(tmp_path_factory.mktemp("clips") / "clip.mp4", [decode_image(photos[0]).pixels] * 8)


@pytest.fixture
def tiled_run(trained_run):
    """A run whose model card says that it was trained on tiles of 64 pixels."""
    copy_model(trained_run.directory, trained_run.directory / MODEL_FILE, tile=64)
    return trained_run
