"""Estimates the motion of the camera between consecutive frames."""

import cv2
import numpy as np
from numpy.typing import NDArray

from detector.data.preprocess import Pixels

THUMBNAIL_SIDE = 320
MAX_CORNER_COUNT = 100
MIN_INLIER_COUNT = 10
MAX_ERROR_PX = 1.0  # in thumbnail pixels
# Corners that are confined to a smaller fraction of the frame may all be on one moving object.
MIN_INLIER_EXTENT = 0.4


class CameraMotionEstimator:
    """Fits a similarity transform to sparse optical flow, on grey thumbnails of the frames."""

    def __init__(self) -> None:
        self._previous: NDArray[np.uint8] | None = None

    def estimate_motion(self, pixels: Pixels) -> NDArray[np.float64] | None:
        """Return the (2, 3) affine matrix from the previous frame's pixels to those of this RGB frame.

        Return None for the first frame, and if no single transform explains most of the flow.
        """
        scale = min(1, THUMBNAIL_SIDE / max(pixels.shape[:2]))
        size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
        thumbnail = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), size, interpolation=cv2.INTER_AREA)
        previous = self._previous
        self._previous = current = np.asarray(thumbnail, np.uint8)
        if previous is None or previous.shape != current.shape:
            return None
        matrix = _fit_transform(previous, current)
        if matrix is not None:
            matrix[:, 2] /= scale
        return matrix


def _fit_transform(previous: NDArray[np.uint8], current: NDArray[np.uint8]) -> NDArray[np.float64] | None:
    corners = cv2.goodFeaturesToTrack(previous, MAX_CORNER_COUNT, qualityLevel=0.01, minDistance=12)
    if corners is None or len(corners) < MIN_INLIER_COUNT:
        return None
    moved, status, _ = cv2.calcOpticalFlowPyrLK(previous, current, corners, corners.copy(), winSize=(15, 15))
    has_flow = status.ravel() == 1
    if has_flow.sum() < MIN_INLIER_COUNT:
        return None
    sources = corners[has_flow].reshape(-1, 2)
    matrix, inlier_mask = cv2.estimateAffinePartial2D(sources, moved[has_flow], ransacReprojThreshold=MAX_ERROR_PX)
    if matrix is None:
        return None
    inliers = sources[inlier_mask.ravel() == 1]
    if len(inliers) < max(MIN_INLIER_COUNT, len(sources) / 2):
        return None
    if (np.ptp(inliers, axis=0) < MIN_INLIER_EXTENT * np.array(current.shape[::-1])).any():
        return None
    return np.asarray(matrix, np.float64)
