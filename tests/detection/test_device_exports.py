"""The raw and the OpenVINO export, and per-class thresholds in every format."""

import functools
import os
import sys
import tempfile

import cv2
import numpy as np
import onnx
import PIL.Image
import pytest

from detector import Detector
from detector.data.images import Image, decode_image
from detector.detections import Detections
from detector.export.example_program import build_example_program
from detector.export.formats import ExportFormat
from detector.export.onnx_model import export_onnx
from detector.export.raw_model import export_raw_onnx
from detector.export.runner import ExportRunner
from detector.inference.openvino_graph import import_openvino
from detector.model_card import read_card
from tests.detection.test_export import load_in_opencv, run_program
from tests.detection.tools import LOW_SCORE, compute_match_fraction, copy_model, run_cli

CLI_OPTIONS = {
    ExportFormat.ONNX: ["--out", "model.onnx"],
    ExportFormat.RAW_ONNX: ["--out", "model.onnx", "--raw"],
    ExportFormat.OPENVINO: ["--out", "model.xml"],
}

load_float32_detector = functools.partial(Detector.load, device="cpu", precision="float32")


def read_square_pixels(path, size):
    """At this size nothing is resized, and the raw file's canvas equals the detector's."""
    return cv2.resize(decode_image(path).pixels, (size, size))


def copy_square_model(run_directory, path, **card_values):
    """Copy a model so that the detector pads each input to a square, as the raw file's caller does."""
    network = read_card(run_directory).network.model_copy(update={"square": True})
    return copy_model(run_directory, path, network=network, **card_values)


def assert_detections_agree(expected, actual, min_fraction=0.97):
    assert compute_match_fraction(expected, actual, max_shift=0.1, max_score_error=1e-3) >= min_fraction
    assert compute_match_fraction(actual, expected, max_shift=0.1, max_score_error=1e-3) >= min_fraction


def test_the_raw_file_has_fixed_shapes_and_no_dynamic_operators(tiny_run_directory, detector):
    model = onnx.load_from_string(export_raw_onnx(tiny_run_directory))
    onnx.checker.check_model(model, full_check=True)
    shapes = {
        value.name: [size.dim_value for size in value.type.tensor_type.shape.dim]
        for value in (*model.graph.input, *model.graph.output)
    }
    count = shapes["boxes"][1]
    assert count > 0
    assert shapes == {"image": [1, 3, 128, 128], "boxes": [1, count, 4], "scores": [1, count, len(detector.classes)]}
    assert model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    operators = {node.op_type for node in model.graph.node}
    assert not operators & {"NonMaxSuppression", "NonZero", "TopK", "Shape", "Range", "Loop", "If", "Pad"}


@pytest.mark.parametrize(
    ("kind", "export_format"),
    [
        ("thesis", ExportFormat.RAW_ONNX),
        ("accurate", ExportFormat.RAW_ONNX),
        ("faster-rcnn", ExportFormat.OPENVINO),
    ],
)
def test_other_architectures_give_the_detectors_boxes(request, run_directories, photos, tmp_path, kind, export_format):
    directory = request.getfixturevalue("accurate_run_directory") if kind == "accurate" else run_directories[kind]
    detector = load_float32_detector(directory)
    size = detector.card.image_size
    pixels = read_square_pixels(photos[0], size)
    actual = ExportRunner(directory, export_format, tmp_path, 0.001).detect(Image(pixels, size, size))
    assert_detections_agree(detector.detect(pixels, 0.001).arrays, actual, min_fraction=0.9)


@pytest.mark.parametrize("export_format", [ExportFormat.ONNX, ExportFormat.RAW_ONNX])
def test_a_tiled_model_is_measured_tile_by_tile(tiny_run_directory, photos, tmp_path, export_format):
    model_path = copy_square_model(tiny_run_directory, tmp_path / "model.safetensors", tile=128)
    pixels = np.hstack([read_square_pixels(path, 128) for path in photos[:2]])
    actual = ExportRunner(model_path, export_format, tmp_path, 0.001).detect(Image(pixels, 256, 128))
    assert_detections_agree(load_float32_detector(model_path).detect(pixels, 0.001).arrays, actual, min_fraction=0.9)


@pytest.fixture
def class_threshold_model(tiny_run_directory, photos, tmp_path, monkeypatch):
    """Return a detector whose thresholds drop the best box but keep lower ones, beside photo.jpg."""
    monkeypatch.chdir(tmp_path)
    PIL.Image.fromarray(read_square_pixels(photos[0], 128)).save("photo.jpg", "PNG")
    best_label = load_float32_detector(tiny_run_directory).detect("photo.jpg", LOW_SCORE).detections[0].label
    thresholds = {"min_score": 2 * LOW_SCORE, "class_min_scores": {best_label: 1}}
    detector = load_float32_detector(copy_model(tiny_run_directory, tmp_path / "model.safetensors", **thresholds))
    assert best_label not in {detection.label for detection in detector.detect("photo.jpg")}
    return detector


@pytest.mark.parametrize("export_format", ExportFormat)
def test_each_format_gives_the_detectors_boxes_at_its_class_thresholds(
    class_threshold_model, tmp_path, capsys, monkeypatch, export_format
):
    detector = class_threshold_model
    assert run_cli("export", tmp_path / "model.safetensors", *CLI_OPTIONS[export_format]).returncode == 0
    monkeypatch.setitem(sys.modules, "openvino.tools.ovc", None)  # restores what the program changes
    names, scores, boxes = zip(
        *run_program(build_example_program(detector.card, "model", export_format), capsys), strict=True
    )
    actual = Detections(np.array(boxes), np.array(scores), np.array(list(map(detector.classes.index, names))), None)
    assert_detections_agree(detector.detect("photo.jpg").arrays, actual)
    for path in set(tmp_path.glob("model.*")) - {tmp_path / "model.safetensors"}:
        content = path.read_bytes()
        for directory in (f"{tempfile.gettempdir()}/", sys.prefix, os.environ["IMMLAB_HOME"], "/detector/"):
            assert directory.encode() not in content


def test_opencv_applies_the_class_thresholds(class_threshold_model):
    actual = load_in_opencv(export_onnx("model.safetensors"))(cv2.imread("photo.jpg", cv2.IMREAD_COLOR_RGB))
    assert_detections_agree(class_threshold_model.detect("photo.jpg").arrays, actual)


def test_the_raw_program_handles_levels_and_images_without_detections(class_threshold_model, tmp_path, capsys):
    model_path = copy_model(tmp_path, tmp_path / "thermal.safetensors", black_level=29_000, white_level=31_001)
    samples = 28_900 + 9 * cv2.imread("photo.jpg").astype(np.uint16)
    (tmp_path / "photo.jpg").write_bytes(cv2.imencode(".png", samples)[1])
    detector = load_float32_detector(model_path)
    program = build_example_program(detector.card, "model", ExportFormat.RAW_ONNX)
    (tmp_path / "model.onnx").write_bytes(export_raw_onnx(model_path))
    assert run_program(program, capsys)[0][2] == pytest.approx(detector.detect("photo.jpg").detections[0].box, abs=0.1)
    (tmp_path / "model.onnx").write_bytes(export_raw_onnx(model_path, min_score=1))
    assert run_program(program, capsys) == []


def test_a_raw_openvino_model_has_a_fixed_shape(tiny_run_directory, tmp_path):
    assert run_cli("export", tiny_run_directory, "--out", tmp_path / "raw.xml", "--raw").returncode == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["raw.bin", "raw.xml"]
    assert not import_openvino().Core().read_model(tmp_path / "raw.xml").is_dynamic()


def test_faster_rcnn_has_no_raw_export(run_directories, tmp_path):
    process = run_cli("export", run_directories["faster-rcnn"], "--out", tmp_path / "model.onnx", "--raw")
    assert (process.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "runs NMS between its stages" in process.stderr
