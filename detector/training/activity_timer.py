"""Divides a run's wall-clock time among its activities."""

import contextlib
import time
from collections.abc import Iterator

from detector.events import Activity


class ActivityTimer:
    """Time outside every `measure` block counts as `Activity.STEP`, which includes waiting for the device."""

    def __init__(self) -> None:
        self._seconds = dict.fromkeys(Activity, 0.0)
        self._activity = Activity.STEP
        self._switch_time = time.monotonic()

    @contextlib.contextmanager
    def measure(self, activity: Activity) -> Iterator[None]:
        """Count the time in the block as `activity`, except for that of nested blocks."""
        outer_activity = self._activity
        self._switch_activity(activity)
        try:
            yield
        finally:
            self._switch_activity(outer_activity)

    def collect_seconds(self) -> dict[Activity, float]:
        """Return the seconds of each activity since the last call."""
        self._switch_activity(self._activity)
        seconds = self._seconds
        self._seconds = dict.fromkeys(Activity, 0.0)
        return seconds

    def _switch_activity(self, activity: Activity) -> None:
        now = time.monotonic()
        self._seconds[self._activity] += now - self._switch_time
        self._activity = activity
        self._switch_time = now
