import csv
import json
import pickle
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from detector.detections import Detections
from detector.errors import InputError
from detector.inference.options import DetectionOptions
from detector.inference.result import Result
from detector.inference.track_drawing import TrackOverlay
from detector.inference.video import FrameResult, collect_tracks, detect_video
from detector.inference.video_tracking import VideoTracker
from detector.tracking.camera_motion import CameraMotionEstimator
from detector.tracking.lines import Line
from detector.tracking.table import TrackTable
from tests.detection.tools import run_cli

FRAME_RATE = 10
BLANK = np.zeros((200, 400, 3), np.uint8)
OPTIONS = DetectionOptions(0.5, 0, False)
VERTICAL_LINE = Line(100, 0, 100, 100)


def make_result(objects):
    """Return the result for (centre x, centre y, score, label) objects, each 40 pixels wide."""
    rows = np.array(objects, np.float32).reshape(-1, 4)
    labels = rows[:, 3].astype(np.int64)
    detections = Detections(np.hstack([rows[:, :2] - 20, rows[:, :2] + 20]), rows[:, 2], labels, labels * 0)
    return Result("clip", 400, 200, detections, ["fish", "crab"])


def track_frames(frames, options=OPTIONS, images=None):
    tracker = VideoTracker(options, FRAME_RATE)
    results = map(tracker.track_frame, map(make_result, frames), images or [BLANK] * len(frames), strict=True)
    return [FrameResult(index, index / FRAME_RATE, None, result) for index, result in enumerate(results)]


def list_ids(frames):
    return [[detection.track_id for detection in frame.result] for frame in frames]


def make_texture():
    noise = np.random.default_rng(0).integers(0, 256, (25, 200, 3), np.uint8)
    return cv2.resize(noise, (3200, 400), interpolation=cv2.INTER_CUBIC)


def test_ids_follow_objects_whose_order_changes_and_start_at_confirmation():
    frames = [[(50 + 5 * n, 50, 0.9, 0), (300 - 5 * n, 120, 0.8, 1)][:: (-1) ** n] for n in range(5)]
    assert list_ids(track_frames(frames)) == [[None, None], [None, None], [1, 2], [2, 1], [1, 2]]


def test_low_score_boxes_continue_a_track_but_start_none():
    frames = [[(50, 50, score, 0), (200, 50, 0.3, 0)] for score in [0.9] * 3 + [0.2] * 20 + [0.9]]
    assert list_ids(track_frames(frames))[2:] == [[1]] * 22


def test_a_box_that_is_rarely_confident_is_not_confirmed():
    frames = track_frames([[(50, 50, score, 0)] for score in [0.6, 0.4, 0.4] * 10])
    assert collect_tracks(frames).count_objects() == {}


@pytest.mark.parametrize(("gap_frames", "expected_id"), [(FRAME_RATE, 1), (FRAME_RATE + 3, 2)])
def test_an_id_survives_an_occlusion_of_one_second(gap_frames, expected_id):
    visible = [[(50, 50, 0.9, 0)]] * 4
    assert list_ids(track_frames(visible + [[]] * gap_frames + visible))[-1] == [expected_id]


def test_each_class_starts_tracks_at_its_own_threshold():
    frames = track_frames([[(50, 50, 0.6, 0), (200, 50, 0.6, 1)]] * 4, DetectionOptions(0.5, 0, False, (0.7, 0.5)))
    assert collect_tracks(frames).count_objects() == {"crab": 1}


def test_a_misclassified_frame_does_not_add_an_object():
    frames = track_frames([[(50, 50, 0.9, label)] for label in (1, 1, 1, 0, 0, 0, 1)])
    assert collect_tracks(frames).count_objects() == {"fish": 1}


def test_camera_motion_keeps_an_id_when_consecutive_boxes_hardly_overlap():
    texture = make_texture()
    images = [np.ascontiguousarray(texture[:, 32 * n :][:, :960]) for n in range(6)]
    frames = [[(350 - 32 * n, 50, 0.9, 0)] for n in range(6)]
    assert list_ids(track_frames(frames, images=images))[-1] == [1]
    assert list_ids(track_frames(frames))[-1] == [None]


def test_one_moving_object_on_a_plain_background_is_not_camera_motion():
    estimator = CameraMotionEstimator()
    for left in (20, 26):
        pixels = np.zeros((320, 320, 3), np.uint8)
        pixels[50:150, left : left + 100] = make_texture()[:200:2, :200:2]
        motion = estimator.estimate_motion(pixels)
    assert motion is None


@pytest.mark.parametrize(
    ("xs", "y", "expected"),
    [
        (range(60, 150, 10), 50, (1, 0)),
        (range(150, 60, -10), 50, (0, 1)),
        ([*range(60, 130, 10), *range(130, 60, -10)], 50, (1, 1)),
        ([70, 80, 90, *[98, 102] * 5, 110], 50, (1, 0)),
        ([70, 80, 90, *[98, 102] * 5, 90], 50, (0, 0)),
        (range(60, 150, 10), 150, (0, 0)),
    ],
    ids=["forward", "backward", "both", "jitter then forward", "jitter only", "past the end"],
)
def test_line_crossings(xs, y, expected):
    tracks = collect_tracks(track_frames([[(x, y, 0.9, 0)] for x in xs]))
    assert tuple(tracks.count_crossings(VERTICAL_LINE)["fish"].values()) == expected


def test_two_objects_on_opposite_sides_are_not_a_crossing():
    tracks = collect_tracks(track_frames([[(50, 50, 0.9, 0), (150, 50, 0.9, 0)]] * 4))
    assert tracks.count_crossings(VERTICAL_LINE) == {"fish": {"forward": 0, "backward": 0}}


@pytest.mark.parametrize("text", ["", "1,2,3", "1,2,3,4,5", "a,b,c,d", "nan,0,1,1", "0,0,1e9,1", "5,5,5,5"])
def test_an_invalid_line_is_rejected(text):
    with pytest.raises(InputError, match=r"^line: "):
        Line.parse(text)


def test_a_saved_table_gives_the_counts_over_time(tmp_path):
    first = (50, 50, 0.9, 0)
    second = (200, 50, 0.9, 0)
    collect_tracks(track_frames([[first]] + [[first, second]] * 3 + [[second], []])).save(tmp_path / "tracks.npz")
    timeline = TrackTable.load(tmp_path / "tracks.npz").compute_timeline("fish")
    assert timeline.visible.tolist() == [0, 0, 1, 2, 1, 0]
    assert timeline.unique.tolist() == [0, 0, 1, 2, 2, 2]


def test_a_trail_covers_the_last_second():
    overlay = TrackOverlay(None)
    for frame in track_frames([[(10 * n, 50, 0.9, 0)] for n in range(31)]):
        pixels = BLANK.copy()
        overlay.draw_frame(pixels, frame.result, frame.time)
    columns = np.flatnonzero(pixels[50].any(1))
    assert (columns[0], columns[-1]) == pytest.approx((200, 300), abs=2)


def test_a_tracked_detection_unpacks_to_four_values():
    [detection] = track_frames([[(50, 50, 0.75, 1)]] * 3)[-1].result
    label, score, box, predictor = detection
    assert (label, score, box, predictor) == ("crab", 0.75, (30, 30, 70, 70), 0)
    assert pickle.loads(pickle.dumps(detection)).track_id == 1


def test_to_supervision_keeps_boxes_classes_and_track_ids():
    result = make_result([(50, 50, 0.75, 1), (90, 50, 0.5, 0)])
    detections = result.to_supervision()
    assert detections.xyxy.tolist() == [[30, 30, 70, 70], [70, 30, 110, 70]]
    assert (detections.confidence.tolist(), detections.class_id.tolist()) == ([0.75, 0.5], [1, 0])
    assert (detections["class_name"].tolist(), detections.tracker_id) == (["crab", "fish"], None)
    assert replace(result, track_ids=np.array([4, 0])).to_supervision().tracker_id.tolist() == [4, -1]
    assert make_result([]).to_supervision().is_empty()


def test_to_supervision_names_the_package_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(ModuleNotFoundError, match="pip install supervision"):
        make_result([]).to_supervision()


def test_classes_selects_by_name_or_index(detector, photos, clip):
    detections = detector.detect(photos[0], 0.001).detections
    name = detections[0].label
    expected = [detection for detection in detections if detection.label == name]
    assert len(expected) < len(detections)
    for classes in ([name], name, [detector.classes.index(name)]):
        assert detector.detect(photos[0], 0.001, classes=classes).detections == expected
    assert not detector.detect(photos[0], 0.001, classes=[]).detections
    results = [*detector.detect_many(photos[:1], 0.001, classes=[name])]
    results += [frame.result for frame in detect_video(detector, clip, 0.001, classes=[name])]
    assert {detection.label for result in results for detection in result} == {name}
    for classes in (["zebra"], [-1], [len(detector.classes)]):
        with pytest.raises(InputError, match="classes: the model has no class"):
            detector.detect(photos[0], classes=classes)


def test_the_command_writes_the_same_tracks_to_json_and_csv(tiny_run_directory, clip, tmp_path):
    arguments = "--track", "--line", "50,0,50,99", "--min-score", 0.1, "--json", "--out", tmp_path
    process = run_cli("detect", tiny_run_directory, clip, *arguments)
    ids = [[box["track_id"] for box in json.loads(line)["detections"]] for line in process.stdout.splitlines()]
    assert (process.returncode, len(ids), set(ids[0])) == (0, 8, {None})
    assert 1 in set(ids[2]) & set(ids[7])
    with (tmp_path / "clip.detected.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {int(row["track_id"]) for row in rows} == set().union(*ids) - {None}
    assert (rows[0]["first_time"], rows[0]["last_time"], rows[0]["forward"]) == ("0.2", "0.7", "0")
    assert "unique objects: " in process.stderr
    assert "crossings forward (rightward): none" in process.stderr


def test_the_command_rejects_options_that_tracking_cannot_use(tiny_run_directory, clip, photos):
    for arguments, message in [
        ((photos[0], "--track"), "--track needs a video"),
        ((clip, "--line", "0,0,9,9"), "--line needs --track"),
        ((clip, "--track", "--multi-label"), "one box for each object"),
    ]:
        process = run_cli("detect", tiny_run_directory, *arguments)
        assert process.returncode != 0
        assert message in process.stderr


@pytest.mark.slow
def test_detection_imports_no_tracking_code():
    script = "import sys, webapp.cli, detector.inference.file_runner; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not [name for name in modules if name.startswith(("trackforge", "supervision", "detector.tracking"))]
