"""Rate limiting for progress reports."""

import math
import time


class Throttle:
    """Allows one report per `interval_seconds`, and one more whenever the phase changes."""

    def __init__(self, interval_seconds: float) -> None:
        self.interval_seconds = interval_seconds
        self._last_report_time = -math.inf
        self._last_phase: object = None

    def should_report(self, phase: object = None) -> bool:
        """Return whether to report now. A result of True starts the next interval."""
        now = time.monotonic()
        if phase == self._last_phase and now - self._last_report_time <= self.interval_seconds:
            return False
        self._last_report_time = now
        self._last_phase = phase
        return True
