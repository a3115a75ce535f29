"""Assigns track ids to the detections of consecutive frames. trackforge's BoT-SORT does the association."""

from dataclasses import dataclass

import numpy as np
import trackforge
from numpy.typing import NDArray

from detector.detections import Detections

NO_TRACK = 0  # track ids start at 1
# A track is confirmed after it has had confident boxes for this long, and in at least this many frames.
CONFIRMATION_SECONDS = 0.2
MIN_CONFIRMATION_FRAMES = 3
# A track without a box is continued if its object reappears within this time.
LOST_TRACK_TIMEOUT_SECONDS = 1.0
MAX_LOW_SCORE = 0.1
# Classes may have different thresholds, so BoT-SORT is given 1 for a confident box and this for any other.
LOW_SCORE_PLACEHOLDER = 0.25


def get_tracking_min_score(min_score: float) -> float:
    """Return the threshold to detect with, so that the tracker also gets boxes that score below `min_score`."""
    return min(MAX_LOW_SCORE, min_score / 2)


@dataclass
class _TrackState:
    last_frame: int
    evidence: int = 0  # confident boxes minus low-score boxes, and never negative
    track_id: int = NO_TRACK


class Tracker:
    """Tracks the objects of one video. Association ignores classes, so an id survives a misclassified frame."""

    def __init__(self, frame_rate: float) -> None:
        self._confirmation_frames = max(MIN_CONFIRMATION_FRAMES, round(CONFIRMATION_SECONDS * frame_rate))
        self._timeout_frames = max(1, round(LOST_TRACK_TIMEOUT_SECONDS * frame_rate))
        self._associator = trackforge.BOTSORT(track_thresh=0.5, det_thresh=0.5, track_buffer=self._timeout_frames)
        self._states: dict[int, _TrackState] = {}  # keyed by BoT-SORT's id, which unconfirmed tracks have too
        self._frame = 0
        self._track_count = 0

    def assign_ids(
        self, detections: Detections, is_confident: NDArray[np.bool_], camera_motion: NDArray[np.float64] | None = None
    ) -> NDArray[np.int64]:
        """Return (n,) the track id of each detection of the next frame, or NO_TRACK if it has no confirmed track.

        Only a box with `is_confident` starts a track; the others can continue one. `camera_motion` is the (2, 3)
        affine matrix from the previous frame to this one.
        """
        self._frame += 1
        rectangles = np.hstack([detections.boxes[:, :2], detections.boxes[:, 2:] - detections.boxes[:, :2]])
        scores = np.where(is_confident, 1.0, LOW_SCORE_PLACEHOLDER)
        inputs = list(zip(rectangles.tolist(), scores.tolist(), detections.labels.tolist(), strict=True))
        motion = None if camera_motion is None else camera_motion.ravel().tolist()
        rows_by_key = {key: row for key, *_, row in self._associator.update(inputs, [], motion)}
        track_ids = np.full(len(scores), NO_TRACK, np.int64)
        for key, row in sorted(rows_by_key.items()):
            if row is not None:
                track_ids[row] = self._update_state(key, bool(is_confident[row]))
        oldest_frame = self._frame - self._timeout_frames - 1
        self._states = {key: state for key, state in self._states.items() if state.last_frame >= oldest_frame}
        return track_ids

    def _update_state(self, key: int, is_confident: bool) -> int:
        state = self._states.setdefault(key, _TrackState(self._frame))
        state.last_frame = self._frame
        # Without the decrement, a persistent low-score box would be confirmed by its rare peaks above the threshold.
        state.evidence = max(0, state.evidence + (1 if is_confident else -1))
        if state.track_id == NO_TRACK and state.evidence >= self._confirmation_frames:
            self._track_count += 1
            state.track_id = self._track_count
        return state.track_id
