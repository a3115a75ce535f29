"""A scalar measure of predictor specialisation. This module does not import torch."""

import numpy as np
from numpy.typing import ArrayLike


def compute_max_spread(values: ArrayLike, predictors_per_level: int) -> float:
    """Return the largest ratio of maximum to minimum within one level.

    Levels are not compared with each other, because they differ by stride and not by specialisation.
    """
    values = np.asarray(values)
    levels = np.split(values, range(predictors_per_level, len(values), predictors_per_level))
    with np.errstate(all="ignore"):
        return float(np.max([level.max() / level.min() for level in levels]))
