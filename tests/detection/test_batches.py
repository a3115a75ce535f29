"""Batched inference on the PyTorch backend. The `gpu` variants run the same assertions on CUDA."""

import numpy as np
import pytest
import torch

from detector import Detector
from detector.data.images import decode_image
from detector.inference import torch_backend, torch_nms
from detector.inference.postprocess import suppress_candidates
from detector.inference.torch_backend import compute_agreement
from detector.model.network import Candidates
from detector.tiling.windows import Window
from tests.detection.tools import LOW_SCORE, compute_match_fraction

requires_cuda = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=requires_cuda)])
def device(request):
    return request.param


@pytest.fixture
def load_batched(device, monkeypatch):
    """Return a function that loads a detector which takes the code path of a GPU, on either device."""
    monkeypatch.setattr(torch_backend, "suppress_batch", torch_nms.suppress_on_device)

    def load_detector(run_directory, precision="float32"):
        detector = Detector.load(run_directory, device=device, runtime="pytorch")
        detector.backend.batch_size = 8
        detector.backend.precision = precision
        return detector

    return load_detector


@pytest.fixture(scope="module")
def mixed_images(photos):
    """Nine images of three canvas shapes, interleaved."""
    images = [decode_image(photo).pixels for photo in photos[:3]]
    return [crop for image in images for crop in (image[:150, :150], image[:70, :150], image[:150, :70])]


def record_batch_sizes(detector):
    batch_sizes = []
    detector.backend.network.neck.register_forward_hook(lambda _, __, maps: batch_sizes.append(len(maps[0])))
    return batch_sizes


def generate_candidates(window_count, row_count, class_count=3):
    generator = torch.Generator().manual_seed(0)
    corners = 700 * torch.rand(window_count, row_count, 2, generator=generator) - 30
    boxes = torch.cat([corners, corners + 5 + 60 * torch.rand(corners.shape, generator=generator)], 2)
    score_count = window_count * row_count * class_count
    # Distinct scores make the result of NMS unique. Most are low, as a network's are.
    scores = ((1 + torch.randperm(score_count, generator=generator)) / score_count) ** 4
    predictors = torch.arange(row_count).repeat(window_count, 1)
    return Candidates(boxes, scores.view(window_count, row_count, class_count), predictors)


@pytest.mark.parametrize(("row_count", "min_score"), [(50, 0.3), (1500, 0.001), (3000, 0.95), (50, 1)])
def test_nms_on_the_device_equals_nms_on_the_host(device, row_count, min_score):
    windows = [
        Window((640, 640), (1, 1), (0, 0, 640, 640)),
        Window((640, 640), (0.1, 0.2), (0, 0, 5000, 1500)),
        Window((640, 640), (2, 2), (100, 50, 420, 370), tile_count=4, score_factor=0.5),
        Window((640, 640), (1, 1), (0, 0, 600, 20)),
    ]
    candidates = generate_candidates(len(windows), row_count)
    on_device = Candidates(*(tensor.to(device) for tensor in candidates))
    for index, actual in enumerate(torch_nms.suppress_on_device(on_device, windows, min_score, 0.55)):
        expected = suppress_candidates(
            [tensor[index].numpy() for tensor in candidates], windows[index], min_score, 0.55
        )
        for actual_column, expected_column in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(actual_column, expected_column, strict=True)


@pytest.mark.parametrize("tile", [0, 100])
def test_a_batch_gives_each_image_its_own_detections(any_run, load_batched, mixed_images, tile):
    reference = Detector.load(any_run, device="cpu", runtime="pytorch")
    expected_results = [reference.detect(image, LOW_SCORE, tile=tile) for image in mixed_images[:5]]
    results = load_batched(any_run).detect_many(mixed_images[:5], LOW_SCORE, tile=tile)
    for expected, actual in zip(expected_results, results, strict=True):
        assert (actual.width, actual.height) == (expected.width, expected.height)
        assert compute_match_fraction(expected.arrays, actual.arrays, max_shift=0.05, max_score_error=1e-4) >= 0.97


def test_images_of_one_shape_share_a_padded_batch_and_errors_keep_their_position(
    tiny_run_directory, load_batched, mixed_images
):
    detector = load_batched(tiny_run_directory)
    batch_sizes = record_batch_sizes(detector)
    outcomes = []
    sources = [*mixed_images[:4], "missing.jpg", *mixed_images[4:]]
    for result in detector.detect_many(sources, on_error=lambda error: outcomes.append(error.name)):
        outcomes.append((result.height, result.width))
    assert outcomes == [source if isinstance(source, str) else source.shape[:2] for source in sources]
    assert sorted(batch_sizes) == [1, 1, 8, 8, 8]


def test_a_transformer_model_runs_in_batches(accurate_run_directory, load_batched, mixed_images):
    images = mixed_images[::3]
    reference = Detector.load(accurate_run_directory, device="cpu", runtime="pytorch")
    for image, actual in zip(images, load_batched(accurate_run_directory).detect_many(images, 0.001), strict=True):
        expected = reference.detect(image, 0.001).arrays
        assert compute_match_fraction(expected, actual.arrays, max_shift=0.1, max_score_error=1e-3) >= 0.9


def test_an_out_of_memory_error_halves_the_batch(tiny_run_directory, load_batched, mixed_images):
    detector = load_batched(tiny_run_directory)
    images = mixed_images[::3]
    expected_results = list(detector.detect_many(images, LOW_SCORE))

    def limit_batch_size(module, inputs, maps):
        if len(maps[0]) > 2:
            raise torch.OutOfMemoryError

    batch_sizes = record_batch_sizes(detector)
    detector.backend.network.neck.register_forward_hook(limit_batch_size)
    for expected, actual in zip(expected_results, detector.detect_many(images, LOW_SCORE), strict=True):
        assert compute_match_fraction(expected.arrays, actual.arrays, max_shift=0.05, max_score_error=1e-4) >= 0.97
    assert batch_sizes == [8, 4, 2, 1]


def test_float16_is_kept_if_it_agrees_with_float32(tiny_run_directory, load_batched, mixed_images):
    image = mixed_images[0]
    expected = load_batched(tiny_run_directory).detect(image).arrays
    detector = load_batched(tiny_run_directory, "float16")
    actual = detector.detect(image, LOW_SCORE).arrays
    assert detector.backend.precision == "float16"
    assert compute_match_fraction(expected.take(slice(1)), actual, max_shift=2, max_score_error=0.02) == 1


@pytest.mark.parametrize("gain", [3, float("inf")], ids=["inaccurate", "overflowing"])
def test_float16_is_abandoned_if_it_differs_from_float32(tiny_run_directory, load_batched, mixed_images, gain, caplog):
    expected = load_batched(tiny_run_directory).detect(mixed_images[0], LOW_SCORE)
    detector = load_batched(tiny_run_directory, "float16")
    detector.backend.network.neck.register_forward_hook(
        lambda _, __, maps: [gain * level for level in maps] if maps[0].dtype == torch.float16 else maps
    )
    assert detector.detect(mixed_images[0], LOW_SCORE).detections == expected.detections
    assert detector.backend.precision == "float32"
    assert "float16 results differ from float32" in caplog.text


def test_agreement_ignores_row_order_but_not_boxes_or_scores():
    expected = generate_candidates(2, 100)
    assert compute_agreement(Candidates(*(tensor.flip(1) for tensor in expected)), expected) == 1
    assert compute_agreement(expected._replace(boxes=expected.boxes + 2), expected) == 0
    assert compute_agreement(expected._replace(scores=expected.scores - 0.03), expected) == 0


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=requires_cuda)])
def test_a_gpu_defaults_to_batches_in_float16(tiny_run_directory, photos, device):
    detector = Detector.load(tiny_run_directory, device=device)
    reference = Detector.load(tiny_run_directory, device="cpu", runtime="pytorch")
    for expected, actual in zip(reference.detect_many(photos), detector.detect_many(photos, LOW_SCORE), strict=True):
        best = expected.arrays.take(slice(1))
        assert compute_match_fraction(best, actual.arrays, max_shift=3, max_score_error=0.02) == 1
    assert (detector.runtime_name, detector.backend.batch_size) == ("PyTorch, cuda:0, float16", 32)
