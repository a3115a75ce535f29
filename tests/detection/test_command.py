import json
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from detector.data.dataset import ignore_progress
from detector.data.images import decode_image
from detector.data.loading import load_dataset
from detector.errors import InputError
from detector.inference.file_runner import FileRunner
from detector.inference.options import resolve_options
from detector.inference.sources import find_media
from tests.detection.tools import run_cli, write_test_video


@pytest.fixture
def image_directory(photos, tmp_path):
    (tmp_path / "album/trip").mkdir(parents=True)
    for name in ("a.jpg", "A.PNG", "trip/a.jpg", "._a.jpg"):
        shutil.copy(photos[0], tmp_path / "album" / name)
    (tmp_path / "album/notes.txt").write_text("not an image")
    return tmp_path / "album"


def test_json_is_one_line_for_each_image_and_frame(detector, tiny_run_directory, image_directory, clip):
    arguments = (
        "detect",
        tiny_run_directory,
        image_directory,
        clip,
        "--json",
        "--min-score",
        "0.01",
        "--out",
        image_directory / "out",
    )
    process = subprocess.run([sys.executable, "-m", "webapp.cli", *arguments], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    lines = [json.loads(line) for line in process.stdout.splitlines()]
    files = [image_directory / name for name in ("A.PNG", "a.jpg", "trip/a.jpg")]
    assert lines[:3] == [result.as_dict() for result in detector.detect_many(files, 0.01)]
    assert list(lines[0]) == ["image", "width", "height", "detections"]
    assert list(lines[0]["detections"][0]) == ["label", "score", "box", "predictor"]
    assert [line["frame"] for line in lines[3:]] == list(range(8))

    annotated_names = {"A.detected.jpg", "a-2.detected.jpg", "trip/a.detected.jpg", "clip.detected.mp4"}
    output_names = {str(file.relative_to(image_directory / "out")) for file in (image_directory / "out").rglob("*.*")}
    assert output_names == annotated_names | {f"{name[:-4]}.json" for name in annotated_names}
    assert PIL.Image.open(image_directory / "out/A.detected.jpg").size == (lines[0]["width"], lines[0]["height"])
    assert len(find_media([image_directory])) == 3, "a second run must skip the annotated annotated_names"


def test_content_decides_what_is_a_video(detector, photos, tmp_path):
    stream = write_test_video(tmp_path / "clip.ts", [decode_image(photos[0]).pixels[:64, :64]] * 3, codec="h264")
    for name in ("no suffix", "misnamed.jpg"):
        shutil.copy(stream, tmp_path / name)
    (tmp_path / "script.ts").write_text("let count: number = 3;")
    PIL.Image.open(photos[0]).save(tmp_path / "photo.avif")
    is_video_by_name = {item.path.name: item.is_video for item in find_media([tmp_path])}
    assert is_video_by_name == {"clip.ts": True, "no suffix": True, "misnamed.jpg": True, "photo.avif": False}
    runner = FileRunner(detector, resolve_options(detector.card), None, ignore_progress)
    assert len(list(runner.run(find_media([stream])))) == 3
    with pytest.raises(InputError, match="a video, not an image"):
        detector.detect(stream.read_bytes())


@pytest.mark.parametrize("label_format", ["coco", "yolo", "voc"])
def test_detections_are_written_as_labels_that_import(detector, tiny_run_directory, photos, tmp_path, label_format):
    process = run_cli("detect", tiny_run_directory, *photos, "--labels", label_format, "--out", tmp_path / "labelled")
    assert (process.returncode, process.stderr) == (0, "")
    dataset = load_dataset(tmp_path / "labelled")
    names = [Path(file).name for file in dataset.files]
    for photo, result in zip(photos, detector.detect_many(photos), strict=True):
        boxes, labels, _ = dataset.truth(names.index(photo.name))
        assert [dataset.classes[label] for label in labels] == [detection.label for detection in result]
        assert boxes == pytest.approx(result.arrays.boxes, abs=0.01)
    assert len(dataset.boxes)


@pytest.mark.parametrize("label_format", ["coco", "yolo", "voc"])
def test_an_image_without_detections_is_written_as_unlabelled(
    detector, tiny_run_directory, photos, tmp_path, label_format
):
    best_scores = {photo: detector.detect(photo, 0.001).arrays.scores[0] for photo in photos}
    ranked = sorted(photos, key=best_scores.get)
    min_score = (best_scores[ranked[1]] + best_scores[ranked[2]]) / 2
    options = "--labels", label_format, "--out", tmp_path / "out", "--min-score", min_score
    assert run_cli("detect", tiny_run_directory, *photos, *options).returncode == 0
    dataset = load_dataset(tmp_path / "out")
    is_labelled = {Path(file).name: labelled for file, labelled in zip(dataset.files, dataset.labelled, strict=True)}
    assert [is_labelled[photo.name] for photo in ranked] == [False] * 2 + [True] * 4


def test_a_large_image_is_in_memory_once_when_it_is_tiled_and_annotated(detector, tmp_path, monkeypatch):
    monkeypatch.setattr("detector.tiling.windows.MAX_LEVEL_PIXELS", 1 << 20)
    pixels = np.zeros((3000, 4000, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(tmp_path / "large.jpg")
    tracemalloc.start()
    try:
        for window in detector.preprocess(tmp_path / "large.jpg", tile=140).windows:
            assert window.canvas.shape[:2] == window.shape
        runner = FileRunner(detector, resolve_options(detector.card), tmp_path / "out", ignore_progress)
        assert len(list(runner.run(find_media([tmp_path / "large.jpg"])))) == 1
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 < peak_bytes / pixels.nbytes < 1.5
    assert PIL.Image.open(tmp_path / "out/large.detected.jpg").size == (4000, 3000)


def test_an_unreadable_file_is_reported_and_the_others_are_processed(detector, tiny_run_directory, image_directory):
    (image_directory / "[red]\x1b[2J.jpg").write_bytes((image_directory / "a.jpg").read_bytes()[:2000])
    process = run_cli("detect", tiny_run_directory, image_directory)
    assert process.returncode == 1
    [message] = process.stderr.splitlines()
    assert "[red]\\x1b[2J.jpg: the image is truncated" in message
    assert len(process.stdout.splitlines()) == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (lambda run, image_directory: [run, image_directory / "missing"], "missing: no such file"),
        (lambda run, image_directory: [run, run], "holds no images or videos"),
        (lambda run, image_directory: [image_directory, image_directory], "album: holds no model.safetensors"),
        (
            lambda run, image_directory: [image_directory / "a.jpg", image_directory],
            "a.jpg: not a whole safetensors file",
        ),
        (lambda run, image_directory: [run, image_directory, "--min-score", "50"], "between 0 and 1"),
        (lambda run, image_directory: [run, image_directory, "--labels", "coco"], "--labels needs --out"),
        (
            lambda run, image_directory: [run, image_directory, "--out", image_directory / "a.jpg"],
            "a.jpg: --out must be a directory",
        ),
    ],
)
def test_invalid_input_gets_one_message(detector, tiny_run_directory, image_directory, arguments, cause):
    process = run_cli("detect", *arguments(tiny_run_directory, image_directory), "--json")
    assert (process.returncode, process.stdout) == (1, "")
    [message] = process.stderr.splitlines()
    assert cause in message
