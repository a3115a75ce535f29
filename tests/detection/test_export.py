"""The exported ONNX file, in ONNX Runtime, OpenVINO and OpenCV."""

import functools
import json
import os
import re
from pathlib import Path

import cv2
import numpy as np
import onnx
import PIL.Image
import pytest

from detector import Detector
from detector.data.images import decode_image
from detector.detections import Detections, compute_pairwise_iou
from detector.export.example_program import build_example_program
from detector.export.onnx_model import export_onnx
from detector.inference.backend import Batch
from detector.inference.openvino_graph import import_openvino
from detector.inference.postprocess import suppress_candidates
from tests.detection.tools import LOW_SCORE, compute_match_fraction, copy_model, run_cli


def load_in_onnxruntime(content):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    return lambda image: Detections(*session.run(None, {"image": image}))


def load_in_openvino(content):
    core = import_openvino().Core()
    compiled = core.compile_model(core.read_model(content), "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return lambda image: Detections(*compiled(image).to_tuple())


def load_in_opencv(content):
    network = cv2.dnn.readNetFromONNX(np.frombuffer(content, np.uint8))

    def run_network(image):
        network.setInput(image, "image")
        return Detections(*network.forward(list(Detections._fields)))

    return run_network


@pytest.fixture(params=[load_in_onnxruntime, load_in_openvino, load_in_opencv])
def load_exported(request):
    return request.param


@functools.cache
def export_at_low_score(run_directory):
    return export_onnx(run_directory, LOW_SCORE)


def read_metadata(content):
    return {entry.key: json.loads(entry.value) for entry in onnx.load_from_string(content).metadata_props}


def assert_confident_boxes_agree(detector, source, actual, max_shift, max_score_error):
    """Check every box at the model's threshold, in both directions, for inputs that differ by rounding.

    Rounding decides which of two nearly equal boxes NMS keeps, so a box may be replaced by one that suppresses it.
    """
    min_score = min(detector.card.min_score, actual.scores[0])
    [window] = detector.preprocess(source).windows
    [candidates] = detector.backend.predict_candidates(Batch([window]))
    unsuppressed = suppress_candidates(candidates, window._replace(tile_count=30), min_score - max_score_error, 1)
    assert (
        compute_match_fraction(actual.take(actual.scores >= min_score), unsuppressed, max_shift, max_score_error) == 1
    )
    expected = detector.detect(source).arrays
    if len(expected.scores):
        overlaps = compute_pairwise_iou(expected.boxes, actual.boxes) > 0.9 * detector.card.network.nms_iou
        assert (overlaps & (actual.scores >= expected.scores[:, None] - max_score_error)).any(1).all()


def run_program(program, capsys):
    """Run `program` in the working directory, and return the class name, score and box of each printed line."""
    exec(program, {})
    rows = [
        line.translate({ord(character): " " for character in "[],"}).split()
        for line in capsys.readouterr().out.splitlines()
    ]
    return [(name, float(score), list(map(float, box))) for name, score, *box in rows]


def test_the_export_gives_the_detectors_boxes_at_any_image_size(any_run, photos, load_exported):
    content = export_at_low_score(any_run)
    onnx.checker.check_model(content)
    run_exported = load_exported(content)
    detector = Detector.load(any_run, device="cpu", precision="float32")
    pixels = decode_image(photos[0]).pixels
    # At the network's size times a power of two, both resize to identical pixels.
    for size in [(128, 96), (50, 128), (256, 256), (1024, 360)]:
        image = cv2.resize(pixels, size)
        expected = detector.detect(image, LOW_SCORE).arrays
        actual = run_exported(image)
        assert compute_match_fraction(expected, actual, max_shift=0.1, max_score_error=1e-4) >= 0.97
        assert compute_match_fraction(actual, expected, max_shift=0.1, max_score_error=1e-4) >= 0.97
        assert_confident_boxes_agree(detector, image, actual, max_shift=0.1, max_score_error=1e-4)
        assert actual.predictors[0] == expected.predictors[0]
        assert (np.diff(actual.scores) <= 0).all()
    # At other sizes, a pixel may differ by one level.
    for size in [(333, 251), (90, 61), (701, 1203)]:
        image = cv2.resize(pixels, size)
        expected = detector.detect(image, LOW_SCORE).arrays
        assert compute_match_fraction(expected, run_exported(image), 0.02 * max(size), max_score_error=0.03) >= 0.7


def test_the_export_python_and_the_page_agree_on_a_large_jpeg_of_odd_height(
    client, trained_run, inline_rpc, tiny_run_directory, photos, tmp_path
):
    detector = Detector.load(tiny_run_directory, device="cpu")
    path = tmp_path / "large.jpg"
    PIL.Image.open(photos[0]).resize((2048, 1371)).save(path, quality=90)
    with path.open("rb") as upload:
        response = client.post(f"/api/runs/{trained_run.pk}/detect?preview=true", {"image": upload}).json()
    assert response["detections"] == Detector.load(tiny_run_directory).detect(path).as_dict()["detections"]
    pixels = cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)
    actual = load_in_onnxruntime(export_at_low_score(tiny_run_directory))(pixels)
    # The two round a resized pixel differently, which moves an edge by less than half a pixel of the canvas.
    assert_confident_boxes_agree(detector, pixels, actual, max_shift=2048 / 128 / 2, max_score_error=0.02)
    # For a file, the JPEG decoder does the halving, and rounds differently. A shift of one row would fail this.
    from_file, from_pixels = (detector.preprocess(source).windows[0].canvas.astype(int) for source in (path, pixels))
    assert np.abs(from_file - from_pixels).mean() < 1
    assert_confident_boxes_agree(detector, path, actual, max_shift=2048 / 128, max_score_error=0.05)


def test_the_export_gives_empty_outputs_for_an_image_without_detections(tiny_run_directory, detector, load_exported):
    content = export_onnx(tiny_run_directory, 1)
    assert read_metadata(content)["classes"] == detector.classes
    outputs = load_exported(content)(np.zeros((1, 1, 3), np.uint8))
    assert [output.shape for output in outputs] == [(0, 4), (0,), (0,), (0,)]


def test_below_the_multi_label_threshold_the_export_keeps_each_class(tiny_run_directory, detector, photos):
    image = cv2.resize(decode_image(photos[0]).pixels, (128, 96))
    actual = load_in_onnxruntime(export_onnx(tiny_run_directory, 0.009))(image)
    expected = detector.detect(image, 0.009).arrays
    assert len(expected.scores) > len(detector.detect(image, 0.009, multi_label=False))
    assert compute_match_fraction(expected, actual, max_shift=0.1, max_score_error=1e-4) >= 0.97


@pytest.fixture
def thermal_model(tiny_run_directory, photos, tmp_path):
    """A model with black and white levels, beside a 16-bit PNG named photo.jpg that partly exceeds them."""
    pixels = cv2.resize(decode_image(photos[0]).pixels, (128, 96))
    samples = (28_900 + 9 * pixels.astype(np.uint16)).astype(np.uint16)
    (tmp_path / "photo.jpg").write_bytes(cv2.imencode(".png", samples[..., ::-1])[1])
    model_path = copy_model(tiny_run_directory, tmp_path / "model.safetensors", black_level=29_000, white_level=31_001)
    (tmp_path / "model.onnx").write_bytes(export_onnx(model_path, LOW_SCORE))
    return Detector.load(model_path, device="cpu"), samples


def test_the_export_applies_the_models_black_and_white_levels(thermal_model, tmp_path, load_exported):
    detector, samples = thermal_model
    content = (tmp_path / "model.onnx").read_bytes()
    actual = load_exported(content)(samples.astype(np.float32))
    expected = detector.detect(tmp_path / "photo.jpg", LOW_SCORE).arrays
    assert compute_match_fraction(expected, actual, max_shift=0.1, max_score_error=1e-4) >= 0.97
    assert [read_metadata(content)[key] for key in ("black_level", "white_level")] == [29_000, 31_001]


@pytest.mark.parametrize("bit_depth", [16, 8])
def test_the_example_program_reads_the_files_own_values(thermal_model, tmp_path, monkeypatch, capsys, bit_depth):
    detector, _ = thermal_model
    monkeypatch.chdir(tmp_path)
    if bit_depth == 8:
        PIL.Image.fromarray(detector.read_image("photo.jpg").pixels).save("photo.jpg", "PNG")
    name, score, box = run_program(build_example_program(detector.card, "model"), capsys)[0]
    expected = detector.detect("photo.jpg", LOW_SCORE).detections[0]
    assert (name, score, box) == (
        expected.label,
        pytest.approx(expected.score, abs=1e-4),
        pytest.approx(expected.box, abs=0.1),
    )


def test_a_tiled_models_export_keeps_its_scale_and_describes_its_input(tiny_run_directory, tmp_path, load_exported):
    model_path = copy_model(tiny_run_directory, tmp_path / "model.safetensors", tile=64)
    content = export_onnx(model_path, LOW_SCORE)
    window = np.full((32, 48, 3), 90, np.uint8)
    window[8:24, 12:40] = (220, 40, 40)
    detector = Detector.load(model_path, device="cpu")
    assert_confident_boxes_agree(detector, window, load_exported(content)(window), max_shift=1, max_score_error=0.05)
    assert "tile of up to 64 x 64 pixels" in onnx.load_from_string(content).doc_string
    assert read_metadata(content)["tile"] == 64


def test_the_use_page_gives_a_tiled_model_a_program_that_finds_each_object_once(
    client, tiled_run, tmp_path, monkeypatch, capsys
):
    """An exact stand-in for the network isolates the program's tiling from the toy model's errors."""
    expected_boxes = [[x, y, x + 9, y + 11] for x in range(3, 300, 23) for y in range(5, 120, 29)] + [
        [340, 20, 490, 130]
    ]
    image = np.zeros((150, 500, 3), np.uint8)
    for x1, y1, x2, y2 in expected_boxes:
        image[y1:y2, x1:x2] = 255
    monkeypatch.chdir(tmp_path)
    PIL.Image.fromarray(image).save("photo.jpg", "PNG")
    Path("tiny.onnx").write_bytes(export_onnx(tiled_run.directory))

    def detect_blobs(session, output_names, inputs):
        assert max(inputs["image"].shape) <= 64
        stats = cv2.connectedComponentsWithStats((inputs["image"][..., 0] > 127).astype(np.uint8))[2][1:]
        boxes = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]).astype(np.float32)
        return boxes, np.full(len(boxes), 0.9), np.zeros(len(boxes), int), None

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("onnxruntime.InferenceSession.run", detect_blobs)
    program = client.get(f"/runs/{tiled_run.pk}/use").context["snippets"]["onnx"]
    actual_boxes = sorted(box for _, _, box in run_program(program, capsys))
    assert actual_boxes[:-1] == expected_boxes[:-1]
    assert actual_boxes[-1] == pytest.approx(expected_boxes[-1], abs=8)


def test_the_command_writes_one_file_that_the_documented_example_runs(
    tiny_run_directory, detector, photos, tmp_path, monkeypatch, capsys
):
    assert (
        run_cli("export", tiny_run_directory, "--out", tmp_path / "model.onnx", "--min-score", LOW_SCORE).returncode
        == 0
    )
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    (tmp_path / "photo.jpg").write_bytes(photos[0].read_bytes())
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/detection.md").read_text()
    [example] = [code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "onnxruntime" in code]
    assert run_program(example, capsys)[0][0] in detector.classes


@pytest.mark.parametrize("arguments", [["--out", "model.safetensors"], ["--out", "m.onnx", "--min-score", "nan"]])
def test_the_command_rejects_invalid_options_and_writes_nothing(tiny_run_directory, tmp_path, arguments):
    process = run_cli("export", tiny_run_directory, arguments[0], tmp_path / arguments[1], *arguments[2:])
    assert (process.returncode, len(process.stderr.splitlines()), list(tmp_path.iterdir())) == (1, 1, [])
