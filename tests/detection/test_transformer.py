"""Models of the `accurate` recipe, whose frozen encoder runs separately from the backend."""

import json
import os

import numpy as np
import pytest

from detector import Detector
from detector.data.dataset import ignore_progress
from detector.data.loading import load_dataset
from detector.evaluation.evaluator import evaluate_model
from detector.export.onnx_model import export_onnx
from detector.inference.video import detect_video
from detector.inspection.tile_inspector import TileInspector
from tests.detection.test_export import load_in_onnxruntime, load_in_opencv, load_in_openvino
from tests.detection.tools import compute_match_fraction, copy_model

AP_SCORE = 0.001


@pytest.fixture(scope="module")
def run_directory(accurate_run_directory):
    return accurate_run_directory


def test_openvino_and_the_exported_file_match_pytorch(run_directory, photos):
    reference = Detector.load(run_directory, runtime="pytorch", precision="float32")
    openvino = Detector.load(run_directory, device="cpu", precision="float32")
    assert openvino.runtime_name == "OpenVINO, float32, transformer in float32"
    content = export_onnx(run_directory, AP_SCORE)
    runtimes = [load(content) for load in (load_in_onnxruntime, load_in_openvino, load_in_opencv)]
    for height, width in (64, 96), (96, 20):
        pixels = np.ascontiguousarray(reference.read_image(photos[0]).pixels[:height, :width])
        expected = reference.detect(pixels, AP_SCORE).arrays
        for actual in (openvino.detect(pixels, AP_SCORE).arrays, *(run_exported(pixels) for run_exported in runtimes)):
            assert compute_match_fraction(expected, actual, max_shift=0.1, max_score_error=1e-3) >= 0.9


@pytest.mark.parametrize(
    ("validated", "requested", "has_bfloat16", "expected"),
    [
        ("float32", "auto", True, "float32"),
        ("bfloat16", "auto", True, "bfloat16"),
        ("bfloat16", "auto", False, "float32"),
        ("bfloat16", "float32", True, "float32"),
        ("float32", "bfloat16", True, "bfloat16"),
    ],
)
def test_the_encoder_defaults_to_the_precision_that_it_was_scored_in(
    run_directory, tmp_path, monkeypatch, validated, requested, has_bfloat16, expected
):
    monkeypatch.setattr("detector.device.has_cpu_bfloat16", lambda: has_bfloat16)
    model_path = copy_model(run_directory, tmp_path / "model.safetensors", encoder_detects_in=validated)
    assert Detector.load(model_path, device="cpu", precision=requested).runtime_name.endswith(f"in {expected}")


@pytest.mark.parametrize(("writer", "reader"), [("auto", "pytorch"), ("pytorch", "auto")])
def test_features_are_stored_only_on_request_and_both_backends_read_them(
    run_directory, tmp_path, monkeypatch, writer, reader
):
    detectors = [
        Detector.load(run_directory, device="cpu", runtime=name, precision="float32") for name in (writer, reader)
    ]
    detectors[0].warm_up()
    cache = detectors[0].pipeline.encoder.cache
    cache.directory = detectors[1].pipeline.encoder.cache.directory = tmp_path / "features"
    image = np.full((64, 96, 3), 18, np.uint8)
    expected = detectors[0].detect(image, AP_SCORE)
    assert not cache.directory.exists()
    assert detectors[0].with_feature_cache().detect(image, AP_SCORE).detections == expected.detections
    assert len(list(cache.directory.iterdir())) == 1
    assert detectors[0].detect(image, AP_SCORE).detections == expected.detections
    monkeypatch.setattr(detectors[1].pipeline.encoder, "_load_encode_function", lambda: pytest.fail("cache miss"))
    assert len(detectors[1].detect(image, AP_SCORE)) > 0


def test_truncated_graphs_and_features_in_the_cache_are_replaced(run_directory, tmp_path):
    def detect_with_new_encoder():
        detector = Detector.load(run_directory, device="cpu", precision="float32").with_feature_cache()
        detector.pipeline.encoder.cache.directory = tmp_path / "features"
        return detector.detect(np.full((64, 96, 3), 17, np.uint8), AP_SCORE).detections

    expected = detect_with_new_encoder()
    sizes = {path: path.stat().st_size for path in (tmp_path / "features").iterdir()}
    assert len(sizes) == 2
    for path, size in sizes.items():
        os.truncate(path, size // 2)
    assert detect_with_new_encoder() == expected
    assert {path: path.stat().st_size for path in sizes} == sizes


def test_evaluation_gives_the_ap_of_training(run_directory, synthetic_directory):
    dataset = load_dataset(synthetic_directory)
    _, report = evaluate_model(run_directory, dataset, dataset.indices("val"), ignore_progress, device="cpu")
    assert report["ap50"] == pytest.approx(json.loads((run_directory / "summary.json").read_bytes())["ap50"], abs=0.002)


def test_each_frame_of_a_video_has_detections(run_directory, clip):
    frames = detect_video(Detector.load(run_directory, device="cpu"), clip, AP_SCORE)
    assert [len(frame.result) > 0 for frame in frames] == [True] * 8


def test_the_inspector_describes_layers_and_matching(run_directory, photos):
    detector = Detector.load(run_directory, runtime="pytorch")
    inspector = TileInspector(detector, detector.preprocess(photos[0]))
    layers = inspector.describe_layers(AP_SCORE, None)["layers"]
    assert {layer["kind"] for layer in layers} == {"heat", "grid", "proposals"}
    match = inspector.describe_matching([40, 40, 120, 120], inflation=3, power=2, candidates="neighbors")
    assert sum(row["share"] for row in match["predictors"]) == pytest.approx(1, abs=1e-4)


def test_a_transformer_gets_one_tile_in_each_window(run_directory):
    image = Detector.load(run_directory, runtime="pytorch").preprocess(np.zeros((300, 400, 3), np.uint8), tile=96)
    assert max(max(window.canvas.shape) for window in image.windows) == 96
