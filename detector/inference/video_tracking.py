"""Turns the results of consecutive video frames into tracked results. Only tracking imports this module."""

from dataclasses import replace

from detector.data.preprocess import Pixels
from detector.errors import InputError
from detector.inference.options import DetectionOptions
from detector.inference.result import Result
from detector.tracking.camera_motion import CameraMotionEstimator
from detector.tracking.tracker import NO_TRACK, Tracker, get_tracking_min_score


class VideoTracker:
    """Tracks one video. Its frames must be detected with `detection_options`, which also pass low-score boxes."""

    def __init__(self, options: DetectionOptions, frame_rate: float) -> None:
        if options.multi_label:
            raise InputError("track: needs one box for each object, so turn multi_label off or raise min_score to 0.01")
        self._options = options
        self._tracker = Tracker(frame_rate)
        self._camera = CameraMotionEstimator()
        min_score = get_tracking_min_score(options.min_score)
        self.detection_options = options._replace(min_score=min_score, class_min_scores=None)

    def track_frame(self, result: Result, pixels: Pixels) -> Result:
        """Return the boxes that reach the threshold or continue a confirmed track, with their track ids."""
        is_confident = self._options.filter_mask(result.arrays.scores, result.arrays.labels)
        track_ids = self._tracker.assign_ids(result.arrays, is_confident, self._camera.estimate_motion(pixels))
        limit_score = result.limit_score if (result.limit_score or 0) >= self._options.min_score else None
        result = replace(result, track_ids=track_ids, limit_score=limit_score)
        return result.filter_rows(is_confident | (track_ids != NO_TRACK))
