"""Independent random streams. Each depends only on the seed and a position, so a resumed run needs only its step."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    WEIGHTS = 0
    ORDER = 1
    CANVAS = 2
    AUGMENTATION = 3
    MATCHING = 4
    NEGATIVES = 5
    VALIDATION = 6
    TEACHER = 7
    ASSIGNMENT_REPLAY = 8


def create_rng(seed: int, stream: Stream, *position: int) -> np.random.Generator:
    return np.random.default_rng([seed, stream, *position])


def derive_torch_seed(seed: int, stream: Stream, *position: int) -> int:
    return int(create_rng(seed, stream, *position).integers(2**63))
