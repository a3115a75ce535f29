import io
import json
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pytest

from detector import Detector, paths
from detector.data.images import decode_image
from detector.detections import Detections
from detector.errors import DetectorError, InputError
from detector.evaluation.threshold import set_default_threshold
from detector.export.onnx_model import export_onnx
from detector.inference import conversion
from detector.inference.backend import Batch
from detector.inference.drawing import get_class_color
from detector.inference.graph import append_checksum
from detector.inference.openvino_backend import COMMON_ASPECT_RATIOS
from detector.inference.tracing import are_candidates_equal
from detector.model.network import Network
from detector.model.store import read_tensors, write_tensors
from detector.prefetch import prefetch
from tests.detection.tools import LOW_SCORE, compute_match_fraction


def crop_to_shapes(photo):
    """Return crops of common and uncommon aspect ratios, which the OpenVINO backend compiles separately."""
    pixels = decode_image(photo).pixels
    return [pixels, pixels[:70], pixels[:, :150], pixels[:200, :200]]


def test_openvino_in_float32_matches_pytorch(any_run, photos):
    reference = Detector.load(any_run, device="cpu", runtime="pytorch")
    openvino = Detector.load(any_run, device="cpu", precision="float32")
    assert (reference.runtime_name, openvino.runtime_name) == ("PyTorch, float32", "OpenVINO, float32")
    for pixels in crop_to_shapes(photos[0]):
        expected, actual = reference.detect(pixels, LOW_SCORE).arrays, openvino.detect(pixels, LOW_SCORE).arrays
        # NMS may keep either of two nearly equal candidates.
        assert compute_match_fraction(expected, actual, max_shift=0.05, max_score_error=1e-4) >= 0.97
        assert compute_match_fraction(actual, expected, max_shift=0.05, max_score_error=1e-4) >= 0.97


def test_a_model_that_was_scored_in_float32_detects_in_it_on_every_cpu(tiny_run_directory, monkeypatch):
    monkeypatch.setattr("detector.device.has_cpu_bfloat16", lambda: True)
    assert Detector.load(tiny_run_directory, device="cpu").runtime_name == "OpenVINO, float32"


@pytest.mark.bfloat16
def test_bfloat16_stays_within_its_stated_tolerance(tiny_run_directory, photos):
    detectors = [Detector.load(tiny_run_directory, device="cpu", precision=name) for name in ("float32", "bfloat16")]
    for photo in photos:
        batch = Batch(detectors[0].preprocess(photo).windows)
        (boxes, scores, _), (actual_boxes, actual_scores, _) = (
            detector.backend.predict_candidates(batch)[0] for detector in detectors
        )
        best = scores.max(1).argsort()[-10:]
        sides = (boxes[best, 2:] - boxes[best, :2]).max(1, keepdims=True)
        assert (np.abs(actual_boxes[best] - boxes[best]) / sides).max() < 0.1
        assert np.abs(actual_scores[best] - scores[best]).max() < 0.1


@pytest.mark.parametrize("ordered", [True, False])
def test_the_check_of_a_conversion_rejects_permuted_boxes(ordered):
    rng = np.random.default_rng(0)
    boxes, scores, predictors = rng.uniform(0, 200, (150, 4)), rng.random((150, 3)), np.arange(150)
    expected, order = [boxes, scores, predictors], rng.permutation(150)
    assert are_candidates_equal([boxes + 0.01, scores, predictors], expected, ordered)
    assert not are_candidates_equal([boxes[order], scores, predictors], expected, ordered)
    assert not are_candidates_equal([boxes[:, [1, 0, 3, 2]], scores, predictors], expected, ordered)
    assert are_candidates_equal([boxes[order], scores[order], predictors], expected, ordered) != ordered


@pytest.mark.parametrize("threads", [1, 3])
def test_images_detected_in_parallel_get_their_own_boxes_in_order(tiny_run_directory, photos, threads):
    detector = Detector.load(tiny_run_directory, device="cpu", precision="float32", threads=threads)
    sources = [*photos, *crop_to_shapes(photos[0])] * 3
    for source, result in zip(sources, detector.detect_many(sources, LOW_SCORE), strict=True):
        expected = detector.detect(source, LOW_SCORE)
        assert (result.width, result.height) == (expected.width, expected.height)
        assert compute_match_fraction(expected.arrays, result.arrays, max_shift=0.05, max_score_error=1e-4) >= 0.97


def test_a_few_images_of_many_shapes_compile_one_network(tiny_run_directory):
    detector = Detector.load(tiny_run_directory, device="cpu", precision="float32", threads=3)
    images = [np.zeros((height, width, 3), np.uint8) for width, height in COMMON_ASPECT_RATIOS]
    assert len(list(detector.detect_many(images))) == len(images)
    assert list(detector.backend.graph.idle_requests) == [(None, 3)]


def test_a_second_load_imports_neither_torch_nor_telemetry(detector, tiny_run_directory, photos):
    script = (
        "import json, sys; from detector import Detector;"
        "result = Detector.load(sys.argv[1], device='cpu').detect(sys.argv[2], 0.01);"
        "print(json.dumps([result.as_dict(), list(sys.modules)]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script, tiny_run_directory, photos[0]], capture_output=True, check=True
    )
    result, modules = json.loads(output.stdout)
    assert result == detector.detect(photos[0], LOW_SCORE).as_dict()
    assert "openvino" in modules
    assert not {"torch", "django", "openvino_telemetry", "openvino.tools.ovc", "onnxruntime"} & set(modules)


def test_the_first_calls_of_a_process_may_be_simultaneous(detector, tiny_run_directory, photos):
    script = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from detector import Detector
from detector.inference.options import resolve_options

detector = Detector.load(sys.argv[1], device="cpu", threads=4)
barrier = threading.Barrier(4)
image = detector.preprocess(sys.argv[2])

def run_image(_):
    barrier.wait()
    return detector.pipeline.run_images([image], resolve_options(detector.card), job_size=None)[0].width

print(*ThreadPoolExecutor(4).map(run_image, range(4)))
"""
    for _ in range(3):  # the deadlock occurred in about half of all runs
        output = subprocess.check_output([sys.executable, "-c", script, tiny_run_directory, photos[0]], timeout=60)
        assert list(map(int, output.split())) == [detector.preprocess(photos[0]).width] * 4


def test_a_replaced_model_file_is_converted_again(run_directories, photos, tmp_path):
    for kind in ("default", "thesis"):
        model = shutil.copy(run_directories[kind] / "model.safetensors", tmp_path)
        expected = Detector.load(run_directories[kind], runtime="pytorch").detect(photos[0], LOW_SCORE).arrays
        actual = Detector.load(model, precision="float32").detect(photos[0], LOW_SCORE).arrays
        assert compute_match_fraction(expected, actual, max_shift=0.05, max_score_error=1e-4) >= 0.97


def test_a_new_threshold_needs_no_new_conversion_and_new_weights_do(
    detector, tiny_run_directory, tmp_path, monkeypatch
):
    model = Path(shutil.copy(tiny_run_directory / "model.safetensors", tmp_path))
    graph, _ = conversion.load_onnx_graph(model)
    monkeypatch.setattr("detector.inference.tracing.trace_network", lambda network, include_encoder: b"new graph")
    monkeypatch.setattr(conversion, "_write_cached_graph", lambda name, graph: None)
    set_default_threshold(model, 0.77)
    assert conversion.load_onnx_graph(model) == (graph, detector.card.model_copy(update={"min_score": 0.77}))
    tensors = read_tensors(model)[0]
    tensors["head.score.0.bias"] += 1
    write_tensors(model, tensors, detector.card.model_dump_json())
    assert conversion.load_onnx_graph(model)[0] == b"new graph"


def test_detectors_of_one_model_share_a_backend(tiny_run_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("detector.device.has_cpu_bfloat16", lambda: True)
    first = Detector.load(tiny_run_directory, device="cpu")
    copy = shutil.copytree(tiny_run_directory, tmp_path / "copy")
    assert Detector.load(copy, device="cpu").backend is first.backend
    assert Detector.load(tiny_run_directory, device="cpu", precision="bfloat16").backend is not first.backend


def test_a_network_that_traces_wrongly_runs_in_pytorch_and_is_not_exported(tiny_run_directory, tmp_path, monkeypatch):
    normalize = Network.normalize
    # As MobileViT does, it reads a size as a Python number, which tracing turns into a constant.
    monkeypatch.setattr(Network, "normalize", lambda self, x: {1: normalize(self, x)[1] + int(x.shape[1]) / 32})
    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path))
    assert Detector.load(tiny_run_directory, device="cpu").runtime_name == "PyTorch, float32"
    with pytest.raises(DetectorError, match=r"model\.safetensors: .* no usable ONNX form .*other results"):
        export_onnx(tiny_run_directory)


def test_the_cache_of_conversions_drops_the_oldest_when_full(tiny_run_directory, tmp_path, monkeypatch):
    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path))
    monkeypatch.setattr(conversion, "MAX_CACHE_BYTES", 1000)
    stale_file = paths.get_cache_directory("models") / "stale_file.onnx"
    stale_file.write_bytes(b"x")
    monkeypatch.setattr("detector.inference.tracing.trace_network", lambda network, include_encoder: bytes(1000))
    graph, _ = conversion.load_onnx_graph(tiny_run_directory / "model.safetensors")
    assert [file.read_bytes() for file in stale_file.parent.glob("*.onnx")] == [append_checksum(graph)]


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 1], ids=["empty", "truncated", "corrupt"])
def test_a_damaged_graph_in_the_cache_is_replaced(tiny_run_directory, tmp_path, monkeypatch, kept_fraction):
    model = tiny_run_directory / "model.safetensors"
    graph, _ = conversion.load_onnx_graph(model)
    monkeypatch.setattr("detector.inference.tracing.trace_network", lambda network, include_encoder: graph)
    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path))
    conversion.load_onnx_graph(model)
    [cache_file] = paths.get_cache_directory("models").glob("*.onnx")
    content = cache_file.read_bytes()
    cache_file.write_bytes((content[:5000] + bytes(100) + content[5100:])[: int(kept_fraction * len(content))])
    assert conversion.load_onnx_graph(model)[0] == graph
    assert cache_file.read_bytes() == content


def test_an_unusable_cache_directory_does_not_stop_detection(tiny_run_directory, photos, tmp_path, monkeypatch):
    graph, _ = conversion.load_onnx_graph(tiny_run_directory / "model.safetensors")
    monkeypatch.setattr("detector.inference.tracing.trace_network", lambda network, include_encoder: graph)
    (tmp_path / "file").touch()
    monkeypatch.setenv("IMMLAB_CACHE", str(tmp_path / "file"))
    assert len(Detector.load(tiny_run_directory).detect(photos[0], LOW_SCORE)) > 0


def test_a_path_its_bytes_and_its_pixels_give_the_same_detections(detector, photos, tmp_path):
    file = tmp_path / "photo.png"
    PIL.Image.open(photos[0]).save(file)
    sources = file, str(file), file.read_bytes(), decode_image(file).pixels, PIL.Image.open(file).convert("RGBA")
    results = [detector.detect(source, LOW_SCORE) for source in sources]
    assert results[0].detections
    assert all(result.detections == results[0].detections for result in results)
    assert [result.image for result in results] == [str(file), str(file), None, None, None]


def test_a_result_draws_itself_also_in_a_notebook(detector, photos):
    result = detector.detect(photos[0])
    x1, _, _, y2 = map(round, result.detections[0].box)
    color = get_class_color(int(result.arrays.labels[0]))
    assert result.draw().getpixel((min(x1, result.width - 1), min(y2, result.height) - 1)) == color
    assert PIL.Image.open(io.BytesIO(result._repr_jpeg_())).size == (result.width, result.height)
    [streamed] = detector.detect_many(iter([decode_image(photos[0]).pixels]))
    assert streamed._repr_jpeg_() is None


def test_tiles_find_the_objects_of_a_mosaic_that_is_too_large_for_one_window(detector, photos):
    # The toy model's boxes are only stable for an object that it is confident about.
    cells = [cv2.resize(decode_image(photo).pixels, (256, 192)) for photo in photos]
    cell = max(cells, key=lambda pixels: detector.detect(pixels, LOW_SCORE).arrays.scores[0])
    mosaic = np.tile(cell, (10, 8, 1))
    expected = detector.detect(cell).arrays
    corners = np.float32([[x, y, x, y] for x in range(0, 2048, 256) for y in range(0, 1920, 192)])
    best = Detections(expected.boxes[0] + corners, *(column[:1].repeat(80) for column in expected[1:]))
    assert compute_match_fraction(best, detector.detect(mosaic, LOW_SCORE).arrays, max_shift=32, max_score_error=1) == 0
    tiled = detector.detect(mosaic, 0.1, tile=256).arrays
    assert compute_match_fraction(best, tiled, max_shift=32, max_score_error=1) > 0.9
    assert detector.detect(mosaic).suggested_tile == detector.card.median_image_size
    assert detector.detect(cell).suggested_tile is None
    assert detector.detect(cell, tile=4000).detections == detector.detect(cell).detections
    with pytest.raises(InputError, match=r"^tile: must be from 32"):
        detector.detect(mosaic, tile=-5)


def test_boxes_are_in_pixels_of_the_upright_original(detector, photos, tmp_path):
    small = PIL.Image.open(photos[0]).resize((128, 96))
    exif = PIL.Image.Exif()
    exif[274] = 6
    rotated = small.resize((1024, 768), PIL.Image.Resampling.NEAREST).rotate(90, expand=True)
    rotated.save(tmp_path / "phone.jpg", exif=exif, quality=100, subsampling=0)
    expected, result = (
        detector.detect(np.asarray(small), LOW_SCORE).arrays,
        detector.detect(tmp_path / "phone.jpg", LOW_SCORE),
    )
    assert (result.width, result.height) == (1024, 768)
    assert (
        compute_match_fraction(
            expected._replace(boxes=expected.boxes * 8), result.arrays, max_shift=24, max_score_error=0.05
        )
        > 0.7
    )


def test_an_object_gets_one_box_by_default_even_if_two_classes_score_alike(tiny_run_directory, photos):
    detector = Detector.load(tiny_run_directory, device="cpu", runtime="pytorch")
    expected = detector.detect(photos[0])
    best_label = int(expected.arrays.labels[0])
    other_label = (best_label + 1) % len(detector.classes)
    for layer in detector.backend.network.head.score:
        layer.weight[other_label] = layer.weight[best_label]
        layer.bias[other_label] = layer.bias[best_label] - 0.01

    def list_labels_of_best_box(result):
        return result.arrays.labels[np.abs(result.arrays.boxes - expected.arrays.boxes[0]).max(1) < 2].tolist()

    assert list_labels_of_best_box(detector.detect(photos[0])) == [best_label]
    assert list_labels_of_best_box(detector.detect(photos[0], multi_label=True))[:2] == [best_label, other_label]
    assert list_labels_of_best_box(detector.detect(photos[0], 0.001))[:2] == [best_label, other_label]


def test_the_threshold_defaults_to_the_models_own(detector, photos):
    low_threshold_result = detector.detect(photos[0], 0.001, multi_label=False)
    assert detector.detect(photos[0]).detections == [
        d for d in low_threshold_result if d.score >= detector.card.min_score
    ]
    assert [d.score for d in low_threshold_result] == sorted((d.score for d in low_threshold_result), reverse=True)
    assert len(detector.detect(photos[0], 1)) == 0


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 4000, 3), (4000, 2, 3), (50, 60)])
def test_extreme_shapes_give_boxes_inside_the_image(detector, shape):
    result = detector.detect(np.full(shape, 200, np.uint8), 0)
    assert (result.height, result.width) == shape[:2]
    assert ((result.arrays.boxes >= 0) & (result.arrays.boxes <= (shape[1], shape[0]) * 2)).all()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.zeros((8, 8, 3)), "not float64"),
        (np.zeros((3, 8, 8), np.uint8), r"as \(3, 8, 8\)"),
        (np.zeros((0, 8, 3), np.uint8), r"as \(0, 8, 3\)"),
        (None, "NoneType"),
        ("missing.jpg", "missing.jpg: the file cannot be read"),
        (b"text", "not a readable"),
    ],
)
def test_an_invalid_source_is_rejected_with_the_cause(detector, source, message):
    with pytest.raises(InputError, match=message):
        detector.detect(source)


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"device": "cuda:99"}, {"precision": "int8"}, {"runtime": "x"}])
def test_an_invalid_option_is_named(tiny_run_directory, options):
    with pytest.raises(InputError, match=f"^{next(iter(options))}: "):
        Detector.load(tiny_run_directory, **options)


def test_many_images_are_returned_in_order_and_an_unreadable_one_can_be_skipped(detector, photos):
    errors = []
    sources = [*photos[:3], "missing.jpg", *photos[3:]]
    results = list(detector.detect_many(sources, LOW_SCORE, on_error=errors.append))
    assert [result.as_dict() for result in results] == [r.as_dict() for r in detector.detect_many(photos, LOW_SCORE)]
    assert len(errors) == 1
    with pytest.raises(InputError, match=r"missing\.jpg"):
        list(detector.detect_many(sources))


def test_threads_can_share_a_detector(detector, photos):
    expected = [detector.detect(photo, LOW_SCORE).detections for photo in photos] * 5
    with ThreadPoolExecutor(6) as pool:
        assert [r.detections for r in pool.map(lambda photo: detector.detect(photo, LOW_SCORE), photos * 5)] == expected


def test_prefetch_has_a_bounded_lookahead():
    started = [threading.Event() for _ in range(100)]
    futures = prefetch(threading.Event.set, started)
    next(futures).result()
    assert started[1].wait(60)
    futures.close()
    assert not any(event.is_set() for event in started[10:])
