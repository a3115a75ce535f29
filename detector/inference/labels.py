"""Converts detection results to a labelled dataset, which the user can correct and train on."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detector.data.dataset import Dataset
from detector.inference.result import Result


def build_dataset(results: Sequence[Result]) -> Dataset:
    """Return a dataset of one or more results of image files, all in the train split.

    An image without detections is unlabelled: the model may have missed its objects, so it is not background.
    """
    paths = [(path := Path(str(result.image))).parent.resolve() / path.name for result in results]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    labels = np.concatenate([result.arrays.labels for result in results]).astype(np.int32)
    box_counts = np.array([len(result) for result in results])
    return Dataset(
        root=root,
        classes=list(results[0].classes),
        files=[path.relative_to(root).as_posix() for path in paths],
        sizes=np.array([(result.width, result.height) for result in results], np.int32),
        splits=np.zeros(len(results), np.uint8),
        offsets=np.cumsum([0, *box_counts]),
        boxes=np.concatenate([result.arrays.boxes for result in results]),
        labels=labels,
        flags=np.zeros(len(labels), np.uint8),
        labelled=box_counts > 0,
    )
