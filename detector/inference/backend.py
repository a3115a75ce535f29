"""The interface between the inference pipeline and the library that runs the network."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from detector.detections import Detections
from detector.device import Precision
from detector.tiling.windows import Window

type Features = NDArray[np.float16]
"""A frozen encoder's (h, w, C) output, which spans the full canvas."""


class Batch(NamedTuple):
    """Windows of one shape, which may come from different images."""

    windows: Sequence[Window]
    features: Sequence[Features] | None = None  # for each window, if a frozen encoder has computed them
    job_size: int | None = 1  # the number of images in the caller's job, or None for a stream of unknown length


class Backend(Protocol):
    """Runs a network and NMS. All methods are thread-safe."""

    name: str
    device: str
    precision: Precision
    batch_size: int  # the maximum number of windows in a batch
    concurrency: int  # the number of simultaneous `detect` calls that keeps the device busy

    def warm_up(self) -> None:
        """Do the one-time work that would otherwise delay the first images."""

    def detect(self, batch: Batch, min_score: float) -> list[Detections]:
        """Return the detections of each window, as `postprocess.suppress_candidates` defines them."""
