import json
import re
import threading
from fractions import Fraction

import av
import numpy as np
import pytest

from detector.data.images import decode_image
from detector.detections import Detections
from detector.errors import InputError
from detector.inference.drawing import build_legend, draw_detections
from detector.inference.video import annotate_video, detect_video
from detector.video.reader import read_video
from tests.detection.tools import run_cli, write_test_video

TS_PACKET_BYTES = 188


def make_marked_image(width=96, height=64):
    """Return a grey image with a red square at the top left."""
    pixels = np.full((height, width, 3), 128, np.uint8)
    pixels[:16, :16] = (220, 30, 30)
    return pixels


def read_frames(path):
    with read_video(path) as video:
        return list(video)


def run_annotation(detector, path, output_directory, min_score=1):
    return list(annotate_video(detector, path, output_directory / "out.mp4", output_directory / "out.json", min_score))


def test_each_frame_gets_the_detections_of_its_pixels(detector, photos, tmp_path):
    clip = write_test_video(tmp_path / "in.mp4", [decode_image(photo).pixels[:160, :160] for photo in photos])
    frame_results = list(detect_video(detector, clip, 0.01))
    assert [(frame.frame, round(frame.time, 3)) for frame in frame_results] == [(n, n / 10) for n in range(len(photos))]
    assert [frame.result.detections for frame in frame_results] == [
        result.detections for result in detector.detect_many((frame.pixels for frame in read_frames(clip)), 0.01)
    ]


def test_the_annotated_file_is_h264_with_boxes_drawn_and_a_list_beside_it(detector, clip, tmp_path):
    frame_results = run_annotation(detector, clip, tmp_path, 0.01)
    assert json.loads((tmp_path / "out.json").read_text()) == [frame.as_dict() for frame in frame_results]
    with av.open(tmp_path / "out.mp4") as container:
        assert (container.streams.video[0].cctx.name, container.streams.video[0].cctx.pix_fmt) == ("h264", "yuv420p")
    before = read_frames(clip)
    after = read_frames(tmp_path / "out.mp4")
    assert len(after) == len(before)
    height, width = before[0].pixels.shape[:2]
    assert (np.abs(after[0].pixels[:height, :width] - before[0].pixels.astype(int)).max(2) > 60).mean() > 0.005


def test_colours_times_and_odd_sizes_survive(detector, tmp_path):
    clip = write_test_video(
        tmp_path / "in.webm", [make_marked_image(97, 65)] * 4, times=[500, 540, 800, 2000], codec="libvpx"
    )
    run_annotation(detector, clip, tmp_path)
    frames = read_frames(tmp_path / "out.mp4")
    assert [frame.time for frame in frames] == pytest.approx([0, 0.04, 0.3, 1.5], abs=0.002)
    assert frames[0].pixels.shape == (66, 98, 3)
    assert frames[0].pixels[8, 8].tolist() == pytest.approx([220, 30, 30], abs=8)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, -90, 90, 180])
def test_a_phone_video_is_turned_upright_and_mirrored_as_players_show_it(tmp_path, rotation, mirrored):
    [frame] = read_frames(
        write_test_video(tmp_path / "in.mov", [make_marked_image()], rotation=rotation, mirrored=mirrored)
    )
    expected = np.rot90(make_marked_image(), rotation // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(frame.pixels.astype(int) - expected).mean() < 3


@pytest.mark.parametrize(("size", "colorspace"), [((1280, 720), "itu709"), ((640, 480), "itu601")])
def test_untagged_video_has_the_colours_that_its_size_implies(tmp_path, size, colorspace):
    green = av.VideoFrame.from_ndarray(np.full((*size[::-1], 3), (30, 200, 40), np.uint8), "rgb24")
    planes = green.reformat(format="yuv420p", dst_colorspace=colorspace, dst_color_range="MPEG").to_ndarray()
    with av.open(str(tmp_path / "in.avi"), "w") as container:
        stream = container.add_stream("mpeg4", rate=10)
        stream.cctx.width, stream.cctx.height = size
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")), *stream.encode()])
    assert read_frames(tmp_path / "in.avi")[0].pixels[100, 100].tolist() == pytest.approx([30, 200, 40], abs=4)


def test_hidden_classes_are_omitted(detector, clip, tmp_path):
    unfiltered = run_annotation(detector, clip, tmp_path, 0.01)[0].result
    hidden = unfiltered.detections[0].label
    frame, *_ = annotate_video(detector, clip, tmp_path / "b.mp4", tmp_path / "b.json", 0.01, hidden=[hidden])
    assert frame.result.detections == [detection for detection in unfiltered if detection.label != hidden] != []


def test_a_class_name_that_no_font_has_is_drawn_as_its_number():
    unrenderable = "\U00050000"  # an unassigned code point
    classes = ["кошка", unrenderable, "#1", "?"]

    def draw_caption(label):
        detections = Detections(np.float32([[5, 40, 90, 60]]), np.float32([0.5]), np.array([1]), np.array([0]))
        pixels = make_marked_image()
        draw_detections(pixels, detections, [classes[label]] * 2)
        return pixels

    assert build_legend(classes, classes) == {"#1": unrenderable}
    assert np.array_equal(draw_caption(1), draw_caption(2))
    assert not np.array_equal(draw_caption(1), draw_caption(3))


def test_wide_pixels_are_made_square(tmp_path):
    [frame] = read_frames(write_test_video(tmp_path / "in.mp4", [make_marked_image()], pixel_shape=Fraction(4, 3)))
    assert frame.pixels.shape == (64, 128, 3)


@pytest.mark.parametrize("name", ["in.mp4", "in.avi", "in.mkv"])
def test_a_truncated_video_is_rejected_and_leaves_no_files(detector, tmp_path, name):
    noise = np.random.default_rng(0).integers(0, 255, (30, 64, 96, 3), np.uint8)
    clip = write_test_video(tmp_path / name, noise, **({"movflags": "+faststart"} if name == "in.mp4" else {}))
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    with pytest.raises(InputError, match=f"{name}: the video is cut off"):
        run_annotation(detector, clip, tmp_path)
    assert list(tmp_path.iterdir()) == [clip]


def test_a_video_continues_after_a_damaged_packet_and_the_damage_is_reported(detector, tiny_run_directory, tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (40, 64, 96, 3), np.uint8)
    clip = write_test_video(tmp_path / "in.ts", noise, codec="h264")
    with av.open(clip) as container:
        offset = [packet.pos for packet in container.demux()][20] + 2 * TS_PACKET_BYTES
    content = clip.read_bytes()
    clip.write_bytes(content[:offset] + content[offset + 3 * TS_PACKET_BYTES :])
    process = run_cli("detect", tiny_run_directory, clip, "--out", tmp_path / "out", "--min-score", 1)
    assert process.returncode == 0
    [seconds] = re.findall(r"in\.ts is damaged near (\S+) s", process.stderr)
    assert float(seconds) == pytest.approx(2, abs=0.4)
    results = json.loads((tmp_path / "out/in.detected.json").read_text())
    assert len(results) == len(read_frames(tmp_path / "out/in.detected.mp4")) >= 39
    assert 1 <= sum("damaged" in result for result in results) <= 3


def test_each_frame_keeps_its_own_size_and_is_letterboxed_in_the_annotated_video(detector, tmp_path):
    sizes = [(96, 64), (64, 96)]
    parts = [
        write_test_video(tmp_path / f"{size[0]}.ts", [make_marked_image(*size)] * 3, codec="h264") for size in sizes
    ]
    (tmp_path / "in.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frame_results = run_annotation(detector, tmp_path / "in.ts", tmp_path)
    assert [(frame.result.width, frame.result.height) for frame in frame_results] == [sizes[0]] * 3 + [sizes[1]] * 3
    middle_row = read_frames(tmp_path / "out.mp4")[-1].pixels[32, :, 1]
    assert (len(middle_row), np.count_nonzero(middle_row > 64)) == (96, 43)


@pytest.mark.parametrize("content", ["", "some text", "ffconcat version 1.0\nfile real.mp4\n"])
def test_a_file_that_is_no_video_is_rejected_even_if_it_names_one(tmp_path, content):
    write_test_video(tmp_path / "real.mp4", [make_marked_image()])
    (tmp_path / "in.mp4").write_text(content)
    with pytest.raises(InputError, match=r"in\.mp4: not a whole MP4"):
        read_frames(tmp_path / "in.mp4")


def test_audio_alone_is_rejected(tmp_path):
    with av.open(str(tmp_path / "in.mkv"), "w") as container:
        stream = container.add_stream("pcm_s16le", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        frame.sample_rate = 8000
        container.mux(stream.encode(frame))
    with pytest.raises(InputError, match="holds no video"):
        read_frames(tmp_path / "in.mkv")


def test_stopping_early_leaves_no_file_and_no_thread(detector, clip, tmp_path):
    threads = set(threading.enumerate())
    frames = annotate_video(detector, clip, tmp_path / "out.mp4", tmp_path / "out.json")
    next(frames)
    frames.close()
    assert list(tmp_path.iterdir()) == []
    assert set(threading.enumerate()) <= threads
