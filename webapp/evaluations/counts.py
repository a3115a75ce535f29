"""The table of counts on the Evaluate page, and the per-class thresholds that it offers."""

from typing import Any, Literal

import numpy as np

from detector.class_names import match_class_names
from detector.model_card import ModelCard

Criterion = Literal["f1", "count"]
CRITERIA: tuple[Criterion, ...] = ("f1", "count")


def choose_class_thresholds(report: dict[str, Any], card: ModelCard, criterion: Criterion) -> dict[str, float]:
    """Return the best threshold of each class that has one, under the model's name for the class."""
    class_metrics = list(report["classes"].values())
    labels = match_class_names(card.classes, list(report["classes"]))
    thresholds = {
        name: class_metrics[label][f"{criterion}_threshold"]
        for name, label in zip(card.classes, labels, strict=True)
        if label >= 0
    }
    return {name: threshold for name, threshold in thresholds.items() if threshold is not None}


def build_count_rows(report: dict[str, Any], card: ModelCard | None) -> list[dict[str, Any]]:
    """Return each class's counts at three thresholds: the model's current one, and the best for each of CRITERIA.

    The common threshold with the best F1 stands in for any that is missing.
    """
    common_threshold = report["best"]["threshold"]
    scores = np.array(report["thresholds"]["score"])
    current_thresholds = {}
    if card:
        labels = match_class_names(card.classes, list(report["classes"]))
        current_thresholds = dict(zip(labels, card.list_min_scores(), strict=True))

    def describe_counts(name: str, threshold: float | None) -> dict[str, Any]:
        step = int(np.abs(scores - (common_threshold if threshold is None else threshold)).argmin())
        values = {key: curve[step] for key, curve in report["class_curves"][name].items()}
        bias = values["detected"] / report["classes"][name]["objects"] - 1
        return values | {"threshold": float(scores[step]), "bias": f"{bias:+.0%}" if round(bias, 2) else "0%"}

    rows = []
    for label, (name, metrics) in enumerate(report["classes"].items()):
        if metrics["objects"]:
            thresholds = [current_thresholds.get(label), *(metrics[f"{criterion}_threshold"] for criterion in CRITERIA)]
            cells = [describe_counts(name, threshold) for threshold in thresholds]
            rows.append({"name": name, "label": label, "objects": metrics["objects"], "cells": cells})
    return rows
