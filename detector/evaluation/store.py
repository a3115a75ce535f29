"""Stores detections and ground truth, so that they can be matched at other thresholds without running the model."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from detector.errors import InputError
from detector.evaluation.evalset import DetectionTable, EvalSet, GroundTruthTable
from detector.storage import replace_atomically

EVALSET_VERSION = 1


def save_evalset(evalset: EvalSet, file: Path) -> None:
    columns = {f"truth_{name}": column for name, column in vars(evalset.truth).items()}
    columns |= {f"found_{name}": column for name, column in vars(evalset.detections).items()}
    with replace_atomically(file) as temporary_file:
        classes = np.array(evalset.classes, str)
        np.savez(temporary_file, version=EVALSET_VERSION, classes=classes, images=evalset.images, **columns)


def load_evalset(file: Path) -> EvalSet:
    with np.load(file) as archive:
        if archive["version"] != EVALSET_VERSION:
            raise InputError(f"{file}: these detections come from a newer immlab; upgrade to read them")
        truth = GroundTruthTable(*(archive[f"truth_{column.name}"] for column in fields(GroundTruthTable)))
        detections = DetectionTable(*(archive[f"found_{column.name}"] for column in fields(DetectionTable)))
        return EvalSet(archive["classes"].tolist(), archive["images"], truth, detections)
