"""COCO's greedy matching, without a Python loop over the detections."""

import numpy as np

from detector.evaluation.evalset import Ints


def select_greedy_matches(detections: Ints, targets: Ints) -> Ints:
    """Return the rows of the pairs that result when each detection in turn takes its first free target.

    The (n,) pairs must be sorted by detection, then by preference. Each round accepts every first choice that no
    earlier detection can still take, so a few rounds replace a loop over the pairs.
    """
    rows = np.arange(len(detections))
    is_accepted = np.zeros(len(rows), bool)
    is_matched = np.zeros(detections.max(initial=-1) + 1, bool)
    is_taken = np.zeros(targets.max(initial=-1) + 1, bool)
    earliest_rows = np.zeros(len(is_taken), np.int64)
    while len(rows):
        earliest_rows[targets[rows]] = len(detections)
        np.minimum.at(earliest_rows, targets[rows], rows)
        first_choices = rows[np.diff(detections[rows], prepend=-1) > 0]
        accepted_rows = first_choices[earliest_rows[targets[first_choices]] == first_choices]
        is_accepted[accepted_rows] = True
        is_matched[detections[accepted_rows]] = True
        is_taken[targets[accepted_rows]] = True
        rows = rows[~(is_matched[detections[rows]] | is_taken[targets[rows]])]
    return np.flatnonzero(is_accepted)
