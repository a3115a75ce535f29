"""The confirmed tracks of one video, and the counts that derive from them."""

import io
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from detector.errors import InputError
from detector.storage import write_atomically
from detector.tracking.lines import Line

if TYPE_CHECKING:
    from detector.inference.video import FrameResult

OBSERVATION_DTYPE = np.dtype(
    [("track_id", "i4"), ("frame", "i4"), ("label", "i4"), ("score", "f4"), ("center", "f4", 2), ("size", "f4")]
)
# A box has crossed a line once its centre is past it by this fraction of the box's size.
CROSSING_MARGIN = 0.1
TRACK_COLUMNS = ("track_id", "label", "first_time", "last_time", "frames", "mean_score")
CROSSING_COLUMNS = ("forward", "backward")


class Timeline(NamedTuple):
    """The counts of one class. Each is (frame_count,)."""

    visible: NDArray[np.int64]  # tracks that have a box in the frame
    unique: NDArray[np.int64]  # tracks confirmed up to and including the frame


@dataclass(frozen=True, eq=False)
class TrackTable:
    classes: Sequence[str]
    width: int
    height: int
    times: NDArray[np.float64]  # (frame_count,) in seconds
    observations: NDArray[np.void]  # one OBSERVATION_DTYPE row for each tracked box, sorted by track id, then frame

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()
        header = json.dumps([list(self.classes), self.width, self.height])
        np.savez(buffer, header=header, times=self.times, observations=self.observations)
        write_atomically(path, buffer.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            classes, width, height = json.loads(arrays["header"].item())
            return cls(classes, width, height, arrays["times"], arrays["observations"])

    @cached_property
    def _track_slices(self) -> list[slice]:
        _, starts, lengths = np.unique(self.observations["track_id"], return_index=True, return_counts=True)
        return [slice(start, start + length) for start, length in zip(starts.tolist(), lengths.tolist(), strict=True)]

    @cached_property
    def _track_labels(self) -> list[int]:
        """The class of each track, which is the one with the highest sum of scores over its boxes."""
        labels = self.observations["label"]
        scores = self.observations["score"]
        return [int(np.bincount(labels[rows], scores[rows]).argmax()) for rows in self._track_slices]

    def count_objects(self) -> dict[str, int]:
        """Return the number of tracks of each class that has any, highest first."""
        return dict(Counter(self.classes[label] for label in self._track_labels).most_common())

    def count_crossings(self, line: Line) -> dict[str, dict[str, int]]:
        """Return the `forward` and `backward` crossings of `line`, for each class of `count_objects`."""
        crossings = {name: dict.fromkeys(CROSSING_COLUMNS, 0) for name in self.count_objects()}
        for track in self.list_tracks(line):
            for direction in CROSSING_COLUMNS:
                crossings[track["label"]][direction] += track[direction]
        return crossings

    def find_crossings(self, line: Line) -> NDArray[np.int8]:
        """Return 1 for each observation that completes a forward crossing, -1 for a backward one, and otherwise 0."""
        margins = CROSSING_MARGIN * self.observations["size"]
        return line.find_crossings(self.observations["track_id"], self.observations["center"], margins)

    def list_tracks(self, line: Line | None = None) -> list[dict[str, Any]]:
        """Return the TRACK_COLUMNS of each track, and its CROSSING_COLUMNS if `line` is given."""
        directions = None if line is None else self.find_crossings(line)
        tracks = []
        for rows, label in zip(self._track_slices, self._track_labels, strict=True):
            observations = self.observations[rows]
            track = {
                "track_id": int(observations["track_id"][0]),
                "label": self.classes[label],
                "first_time": round(float(self.times[observations["frame"][0]]), 4),
                "last_time": round(float(self.times[observations["frame"][-1]]), 4),
                "frames": len(observations),
                "mean_score": round(float(observations["score"].mean()), 4),
            }
            if directions is not None:
                track["forward"] = int((directions[rows] > 0).sum())
                track["backward"] = int((directions[rows] < 0).sum())
            tracks.append(track)
        return tracks

    def tabulate_tracks(self, line: Line | None = None) -> tuple[Sequence[str], list[list[Any]]]:
        """Return `list_tracks` as the header and the rows of a CSV file."""
        header = TRACK_COLUMNS if line is None else TRACK_COLUMNS + CROSSING_COLUMNS
        return header, [[track[column] for column in header] for track in self.list_tracks(line)]

    def compute_timeline(self, class_name: str) -> Timeline:
        visible = np.zeros(len(self.times), np.int64)
        started = np.zeros(len(self.times), np.int64)
        for rows, label in zip(self._track_slices, self._track_labels, strict=True):
            if self.classes[label] == class_name:
                frames = self.observations["frame"][rows]
                visible[frames] += 1
                started[frames[0]] += 1
        return Timeline(visible, started.cumsum())


class TrackRecorder:
    """Collects the tracked frames of one video into a `TrackTable`."""

    def __init__(self) -> None:
        self._classes: Sequence[str] = ()
        self._size = (0, 0)
        self._times: list[float] = []
        self._chunks = [np.empty(0, OBSERVATION_DTYPE)]

    def add_frame(self, frame: FrameResult) -> None:
        result = frame.result
        if result.track_ids is None:
            raise InputError("the frames have no track ids; pass track=True to detect_video()")
        if not self._times:
            self._classes = result.classes
            self._size = result.width, result.height
        is_tracked = result.track_ids > 0
        detections = result.arrays.take(is_tracked)
        # Positions are those of the annotated video, which letterboxes every frame to the size of the first.
        frame_size = np.array([result.width, result.height])
        scale = (self._size / frame_size).min()
        boxes = scale * detections.boxes + np.tile((self._size - scale * frame_size) / 2, 2)
        chunk = np.empty(len(boxes), OBSERVATION_DTYPE)
        chunk["track_id"] = result.track_ids[is_tracked]
        chunk["frame"] = len(self._times)
        chunk["label"] = detections.labels
        chunk["score"] = detections.scores
        chunk["center"] = (boxes[:, :2] + boxes[:, 2:]) / 2
        chunk["size"] = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))
        self._chunks.append(chunk)
        self._times.append(frame.time)

    def build_table(self) -> TrackTable:
        observations = np.concatenate(self._chunks)
        order = np.argsort(observations["track_id"], kind="stable")
        return TrackTable(self._classes, *self._size, np.array(self._times), observations[order])
