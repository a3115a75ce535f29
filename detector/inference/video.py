"""Detection in every frame of a video. Decoding, inference and encoding run on separate threads."""

import itertools
from collections import deque
from collections.abc import Collection, Generator, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from detector.data.preprocess import Pixels
from detector.errors import InputError
from detector.inference.detector import Detector
from detector.inference.drawing import draw_detections
from detector.inference.options import DetectionOptions, resolve_options
from detector.inference.result import Result
from detector.prefetch import prefetch
from detector.storage import replace_atomically
from detector.video.reader import Frame, VideoReader, read_video
from detector.video.writer import write_video

# Detection without tracking imports no tracking code.
if TYPE_CHECKING:
    from detector.tracking.lines import Line
    from detector.tracking.table import TrackTable


class FrameResult(NamedTuple):
    frame: int  # the index of the frame
    time: float  # seconds since the first frame
    progress: float | None  # from 0 to 1, if the file states its duration
    result: Result
    damaged: bool = False  # whether data was corrupt or missing at this frame

    def as_dict(self) -> dict[str, Any]:
        fields = self.result.as_dict() | {"frame": self.frame, "time": round(self.time, 4)}
        return fields | {"damaged": True} if self.damaged else fields


def detect_video(
    detector: Detector,
    path: Path | str,
    min_score: float | None = None,
    *,
    tile: int | None = None,
    multi_label: bool | None = None,
    classes: Iterable[str | int] | str | int | None = None,
    track: bool = False,
) -> Generator[FrameResult]:
    """Yield a result for each frame. `track` adds track ids; the other options are those of `Detector.detect`."""
    options = resolve_options(detector.card, min_score, tile, multi_label)
    excluded_classes = detector.list_excluded_classes(classes)
    with (
        read_video(Path(path)) as video,
        closing(_detect_frames(detector, video, options, excluded_classes, track)) as frames,
    ):
        yield from (frame_result for _, frame_result in frames)


def collect_tracks(frames: Iterable[FrameResult]) -> TrackTable:
    """Consume the tracked frames of one video, and return the table that counts its objects and line crossings."""
    from detector.tracking.table import TrackRecorder

    recorder = TrackRecorder()
    for frame in frames:
        recorder.add_frame(frame)
    return recorder.build_table()


def annotate_video(
    detector: Detector,
    path: Path,
    mp4_path: Path,
    json_path: Path,
    min_score: float | None = None,
    name: str | None = None,
    *,
    tile: int | None = None,
    multi_label: bool | None = None,
    hidden: Collection[str] = (),
    track: bool = False,
    line: Line | None = None,
) -> Generator[FrameResult]:
    """Yield a result for each frame, while writing an MP4 with the boxes drawn and a JSON list of the results.

    `name` replaces the path in errors, and the classes in `hidden` are omitted. `track` adds track ids and trails, and
    draws `line`. Both files appear only after the last result has been consumed.
    """
    options = resolve_options(detector.card, min_score, tile, multi_label)
    overlay = None
    if track:
        from detector.inference.track_drawing import TrackOverlay

        overlay = TrackOverlay(line)
    with (
        read_video(path, name) as video,
        replace_atomically(mp4_path) as partial_mp4_path,
        replace_atomically(json_path) as partial_json_path,
        write_video(partial_mp4_path, video.rate) as writer,
        partial_json_path.open("wb") as json_file,
        # This closes first, so that no thread reads the video after it is closed.
        closing(_detect_frames(detector, video, options, hidden, track)) as frames,
    ):
        for frame, frame_result in frames:
            pixels = frame.pixels.copy()  # the decoder may still use its buffer
            result = frame_result.result
            if overlay:
                overlay.draw_frame(pixels, result, frame.time)
            draw_detections(pixels, result.arrays, detector.classes, result.track_ids)
            writer.write(Frame(frame.time, pixels))
            json_file.write((b",\n" if frame_result.frame else b"[\n") + msgspec.json.encode(frame_result.as_dict()))
            yield frame_result
        json_file.write(b"\n]\n")


def _detect_frames(
    detector: Detector, video: VideoReader, options: DetectionOptions, hidden_classes: Collection[str], track: bool
) -> Generator[tuple[Frame, FrameResult]]:
    tracker = None
    if track:
        from detector.inference.video_tracking import VideoTracker

        tracker = VideoTracker(options, float(video.rate))
        options = tracker.detection_options
    pending_frames = deque[Frame]()

    def decode_frames() -> Generator[Pixels]:
        with closing(prefetch(lambda frames: next(frames, None), itertools.repeat(iter(video)))) as futures:
            while frame := next(futures).result():
                pending_frames.append(frame)
                yield frame.pixels

    with (
        closing(decode_frames()) as sources,
        closing(detector.pipeline.run_stream(sources, options, None, video.name)) as outcomes,
    ):
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, InputError):
                raise outcome
            frame = pending_frames.popleft()
            progress = min(1, frame.time / video.seconds) if video.seconds else None
            result = outcome.drop_classes(hidden_classes)
            if tracker:
                result = tracker.track_frame(result, frame.pixels)
            yield frame, FrameResult(index, frame.time, progress, result, frame.damaged)
