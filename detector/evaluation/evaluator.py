"""Runs a model over a dataset's images, with its classes matched to the dataset's by name."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from detector.class_names import match_class_names
from detector.data.dataset import SPLITS, Dataset, Progress
from detector.data.image_signatures import find_learned_images
from detector.data.loading import load_dataset
from detector.errors import InputError
from detector.evaluation.coco import MIN_SCORE
from detector.evaluation.evalset import DetectionTable, EvalSet, Ints
from detector.evaluation.report import build_report
from detector.model_card import read_card, read_train_signatures

_MAX_LISTED_CLASSES = 5


def match_classes(model_classes: list[str], dataset_classes: list[str], model_name: str = "the model") -> Ints:
    """Return the dataset's class index for each class of the model, or -1. Raise InputError if none matches."""
    labels = np.array(match_class_names(model_classes, dataset_classes), np.int64)
    if labels.max(initial=-1) < 0:
        raise InputError(
            f"{model_name}: its classes ({_format_names(model_classes)}) share no name with the dataset's "
            f"({_format_names(dataset_classes)})"
        )
    return labels


def list_unmatched_classes(
    model_classes: list[str], dataset_classes: list[str], model_name: str = "the model"
) -> dict[str, list[str]]:
    labels = match_classes(model_classes, dataset_classes, model_name).tolist()
    matched_labels = set(labels)
    return {
        "only_in_model": [name for name, label in zip(model_classes, labels, strict=True) if label < 0],
        "only_in_dataset": [name for label, name in enumerate(dataset_classes) if label not in matched_labels],
    }


def load_dataset_for_model(data: Path, model: Path, progress: Progress) -> Dataset:
    """Load with the splits of the files, or with those that training made if the model has no image signatures."""
    card = read_card(model)
    dataset = load_dataset(data, for_training=False, progress=progress)
    if read_train_signatures(model) is not None or "train" in dataset.count_images_per_split():
        return dataset
    training_dataset = load_dataset(data, progress=progress)
    return training_dataset if training_dataset.compute_fingerprint() == card.dataset else dataset


def run_model(model: Path, dataset: Dataset, images: Ints, progress: Progress, device: str = "auto") -> EvalSet:
    """Detect objects in `images`. Detections of classes that the dataset lacks are left out."""
    return _detect(model, dataset, images, progress, device)[0]


def evaluate_model(
    model: Path,
    dataset: Dataset,
    images: Ints,
    progress: Progress,
    *,
    device: str = "auto",
    iou: float = 0.5,
    keep_learned: bool = False,
) -> tuple[EvalSet, dict[str, Any]]:
    """Return the detections and their report.

    A val or test image that the model was trained on is left out, unless `keep_learned` is set.
    """
    unmatched_classes = list_unmatched_classes(read_card(model).classes, dataset.classes, str(model))
    train_signatures = read_train_signatures(model)
    is_learned = np.zeros(len(dataset), bool)
    if train_signatures is not None:
        is_learned = find_learned_images(dataset, train_signatures)
    is_held_out = dataset.splits != SPLITS.index("train")
    scored_images = images if keep_learned else images[~(is_learned & is_held_out)[images]]
    if not len(scored_images):
        raise InputError(
            f"All {len(images):,} images are in the model's training set, so they cannot measure its accuracy. "
            "Choose other images, or pass --keep-learned to immlab evaluate."
        )
    evalset, cutoff_scores = _detect(model, dataset, scored_images, progress, device)
    is_related = np.isin(dataset.group_ids, dataset.group_ids[is_learned]) & ~is_learned
    report: dict[str, Any] = build_report(evalset, iou) | unmatched_classes
    report["learned"] = {"left_out": len(images) - len(scored_images), "scored": int(is_learned[scored_images].sum())}
    report["related_images"] = int(is_related[scored_images].sum())
    report["images_at_limit"] = sum(score >= report["best"]["threshold"] for score in cutoff_scores)
    return evalset, report


def _detect(
    model: Path, dataset: Dataset, images: Ints, progress: Progress, device: str
) -> tuple[EvalSet, list[float]]:
    """Return the detections, and the lowest score kept in each image that reached the limit on detections."""
    from detector import Detector

    label_map = match_classes(read_card(model).classes, dataset.classes, str(model))
    detections = []
    cutoff_scores = []
    # Only the score threshold differs from the defaults of detection.
    detector = Detector.load(model, device=device).with_feature_cache()
    for result in detector.detect_many(list(map(dataset.path, images)), min_score=MIN_SCORE):
        detections.append(result.arrays)
        if result.limit_reached:
            cutoff_scores.append(float(result.arrays.scores[-1]))
        progress("Detecting", len(detections), len(images))
    table = DetectionTable.gather(detections)
    table = replace(table, labels=label_map[table.labels])
    return EvalSet.from_dataset(dataset, images, table.take(table.labels >= 0)), cutoff_scores


def _format_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_LISTED_CLASSES]) + (", ..." if len(names) > _MAX_LISTED_CLASSES else "")
