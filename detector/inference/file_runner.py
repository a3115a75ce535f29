"""Runs detection on the files of a command line, and writes their annotated copies."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from detector.cpu import get_cpu_count
from detector.data.images import encode_jpeg
from detector.errors import InputError
from detector.inference.detector import Detector
from detector.inference.drawing import draw_detections
from detector.inference.options import DetectionOptions
from detector.inference.pipeline import MAX_DECODER_THREADS, Outcome
from detector.inference.preprocess import open_source
from detector.inference.result import Result
from detector.inference.sources import MediaFile
from detector.inference.video import FrameResult, annotate_video, detect_video
from detector.prefetch import prefetch

if TYPE_CHECKING:
    from detector.tracking.lines import Line
    from detector.tracking.table import TrackTable

JPEG_QUALITY = 92
MAX_JPEG_SIDE = 65_500


class TrackedVideo(NamedTuple):
    path: Path
    tracks: TrackTable
    output_path: Path | None  # the annotated copy


class FileRunner:
    def __init__(
        self,
        detector: Detector,
        options: DetectionOptions,
        output_directory: Path | None,
        report_progress: Callable[[str, int, int | None], None],
        *,
        track: bool = False,
        line: Line | None = None,
    ) -> None:
        self.detector = detector
        self.options = options
        self.output_directory = output_directory
        self.report_progress = report_progress
        self.track = track
        self.line = line

    def run(self, files: list[MediaFile]) -> Iterator[Result | FrameResult | TrackedVideo | InputError]:
        """Yield, in order, the result of each image and frame, or the error of each unreadable file.

        With `track`, the frames of each video are followed by its tracks.
        """
        for is_video, group in itertools.groupby(files, lambda file: file.is_video):
            if is_video:
                yield from itertools.chain.from_iterable(map(self._run_video, group))
            else:
                yield from self._run_images(list(group))

    def _run_images(self, files: list[MediaFile]) -> Iterator[Outcome]:
        outcomes = self.detector.pipeline.run_stream((file.path for file in files), self.options, len(files))
        threads = min(MAX_DECODER_THREADS, get_cpu_count()) if self.output_directory else 1
        futures = prefetch(lambda pair: self._write_annotated_image(*pair), zip(files, outcomes, strict=True), threads)
        with closing(outcomes), closing(futures):
            for image_count, future in enumerate(futures, 1):
                self.report_progress("Images", image_count, len(files))
                yield future.result()

    def _write_annotated_image(self, file: MediaFile, outcome: Outcome) -> Outcome:
        if isinstance(outcome, InputError) or not (output_path := self._prepare_output_path(file)):
            return outcome
        try:
            # Drawing in place, within the decoder's memory limit, keeps one copy of a large image in memory.
            with open_source(file.path, self.detector.card) as image:
                pixels = image.pixels if image.pixels.flags.writeable else image.pixels.copy()
                draw_detections(pixels, outcome.arrays, outcome.classes)
                output_path.write_bytes(encode_jpeg(pixels, longer_side=MAX_JPEG_SIDE, quality=JPEG_QUALITY))
        except InputError as error:
            return error
        output_path.with_suffix(".json").write_bytes(msgspec.json.encode(outcome.as_dict()))
        return outcome

    def _run_video(self, file: MediaFile) -> Iterator[FrameResult | TrackedVideo | InputError]:
        min_score = self.options.requested_min_score
        tile = self.options.tile
        multi_label = self.options.multi_label
        if output_path := self._prepare_output_path(file):
            paths = file.path, output_path, output_path.with_suffix(".json")
            frames = annotate_video(
                self.detector, *paths, min_score, tile=tile, multi_label=multi_label, track=self.track, line=self.line
            )
        else:
            frames = detect_video(
                self.detector, file.path, min_score, tile=tile, multi_label=multi_label, track=self.track
            )
        recorder = None
        if self.track:
            from detector.tracking.table import TrackRecorder

            recorder = TrackRecorder()
        try:
            with closing(frames):
                for frame in frames:
                    estimated_frame_count = round(frame.frame / frame.progress) if frame.progress else None
                    self.report_progress(file.path.name, frame.frame + 1, estimated_frame_count)
                    if recorder:
                        recorder.add_frame(frame)
                    yield frame
            if recorder:
                yield TrackedVideo(file.path, recorder.build_table(), output_path)
        except InputError as error:
            yield error

    def _prepare_output_path(self, file: MediaFile) -> Path | None:
        """Return the path of the annotated copy, after creating its directory, or None if no copy is requested."""
        if self.output_directory is None:
            return None
        output_path = self.output_directory / file.output_path
        output_path.parent.mkdir(parents=True, exist_ok=True)
        return output_path
