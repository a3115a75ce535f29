"""Curves of any length in a bounded number of points. Each point keeps its minimum and maximum, so spikes survive."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

MAX_POINTS = 400
# The statistics of a point, along axis 1 of a series.
MIN, MAX, SUM, COUNT = range(4)
EMPTY_POINT = np.array([np.nan, np.nan, 0, 0], np.float32)[:, None]


class Row(NamedTuple):
    """The values of one event."""

    seq: int
    step: int
    values: Mapping[str, Any]  # by series: a number, a list of numbers, or None


@dataclass
class Track:
    """Series that share their steps. A point aggregates the steps in (stride * (b - 1), stride * b] for some b.

    Step 0 therefore always has a point of its own.
    """

    stride: int = 1
    steps: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))  # (n,) each point's last step
    seqs: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))  # (n,) each point's last event
    series: dict[str, NDArray[np.float32]] = field(default_factory=dict)  # each (n, 4, columns)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def last_seq(self) -> int:
        return int(self.seqs[-1]) if len(self) else 0

    def extend(self, rows: Sequence[Row]) -> None:
        """Add the rows that are newer than the last point."""
        last_seq = self.last_seq
        rows = [row for row in rows if row[0] > last_seq]
        if not rows:
            return
        seqs, steps, values = zip(*rows, strict=True)
        first_changed = max(len(self) - 1, 0)
        for name in dict.fromkeys([*self.series, *(name for row in values for name in row)]):
            self._append_values(name, [row.get(name) for row in values])
        self.steps = np.append(self.steps, steps)
        self.seqs = np.append(self.seqs, seqs)
        while len(self._find_bucket_starts(0)) > MAX_POINTS:
            self.stride *= 2
            first_changed = 0
        self._merge_points(first_changed)

    def truncate(self, point_count: int) -> None:
        self.steps = self.steps[:point_count]
        self.seqs = self.seqs[:point_count]
        self.series = {name: points[:point_count] for name, points in self.series.items()}

    def compute_means(self, name: str) -> NDArray[np.float32]:
        """Return each point's mean, as (columns, n), with NaN where a point has no value."""
        points = self.series[name]
        with np.errstate(invalid="ignore"):
            return np.ascontiguousarray((points[:, SUM] / points[:, COUNT]).T)

    def get_extremes(self, name: str) -> NDArray[np.float32]:
        """Return each point's minimum and maximum, as (columns, 2, n)."""
        return np.ascontiguousarray(self.series[name][:, [MIN, MAX]].T)

    def compute_recent_mean(self, name: str, fraction: float = 0.1) -> NDArray[np.float32]:
        """Return the (columns,) mean over the last `fraction` of the points, and over at least one."""
        sums = self.series[name][-max(1, round(len(self) * fraction)) :].sum(0)
        with np.errstate(invalid="ignore"):
            return np.asarray(sums[SUM] / sums[COUNT])

    def pack(self) -> dict[str, Any]:
        series = {name: (points.shape, points.tobytes()) for name, points in self.series.items()}
        return {"stride": self.stride, "steps": self.steps.tolist(), "seqs": self.seqs.tolist(), "series": series}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        series = {
            name: np.frombuffer(raw, np.float32).reshape(shape) for name, (shape, raw) in packed["series"].items()
        }
        return cls(packed["stride"], np.array(packed["steps"], np.int64), np.array(packed["seqs"], np.int64), series)

    def _append_values(self, name: str, values: list[Any]) -> None:
        """Add one point to the series `name` for each of `values`."""
        present = [index for index, value in enumerate(values) if value is not None]
        old_points = self.series.get(name)
        if old_points is None:
            if not present:
                return
            old_points = np.broadcast_to(EMPTY_POINT, (len(self), 4, np.size(values[present[0]])))
        column_count = old_points.shape[2]
        numbers = np.full((len(values), column_count), np.nan, np.float32)
        numbers[present] = np.array([values[index] for index in present], np.float32).reshape(-1, column_count)
        is_number = ~np.isnan(numbers)
        new_points = np.stack([numbers, numbers, np.where(is_number, numbers, 0), is_number], 1)
        self.series[name] = np.concatenate([old_points, new_points])

    def _find_bucket_starts(self, first: int) -> NDArray[np.intp]:
        """Return the indices, relative to point `first`, at which a bucket of `stride` steps begins."""
        return np.flatnonzero(np.diff(-(-self.steps[first:] // self.stride), prepend=-1))

    def _merge_points(self, first: int) -> None:
        """From point `first` on, merge the points that fall into one bucket."""
        starts = self._find_bucket_starts(first)
        if first + len(starts) == len(self):
            return
        ends = np.append(np.arange(first), first + np.append(starts[1:], len(self) - first) - 1)
        self.steps = self.steps[ends]
        self.seqs = self.seqs[ends]
        reducers = {MIN: np.fmin, MAX: np.fmax, SUM: np.add, COUNT: np.add}
        for name, points in self.series.items():
            merged = [reducer.reduceat(points[first:, statistic], starts) for statistic, reducer in reducers.items()]
            self.series[name] = np.concatenate([points[:first], np.stack(merged, 1)])
