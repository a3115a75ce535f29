"""Compares two models or sets of predictions, given as paths, on one split of a dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detector.data.dataset import Progress
from detector.data.loading import load_dataset
from detector.errors import InputError
from detector.evaluation.comparison import compare_detections
from detector.evaluation.evaluator import evaluate_model, load_dataset_for_model
from detector.evaluation.predictions import read_predictions
from detector.evaluation.report_warnings import list_warnings
from detector.evaluation.results import ImageIdKind
from detector.evaluation.splits import list_scorable_splits, list_split_images
from detector.model_card import read_card
from detector.run_directory import MODEL_FILE, READY_MODELS, RECIPE_FILE


def is_model_path(path: Path) -> bool:
    """Return whether `path` is meant as a model, and not as predictions."""
    is_run_directory = (path / MODEL_FILE).exists() or (path / RECIPE_FILE).exists()
    return str(path) in READY_MODELS or path.suffix == ".safetensors" or is_run_directory


def compare_files(
    data: Path,
    paths: Sequence[Path],
    split: str | None,
    progress: Progress,
    *,
    device: str = "auto",
    keep_learned: bool = False,
    id_kind: ImageIdKind | None = None,
) -> dict[str, Any]:
    """Return `compare_detections` of the two `paths`, with the `split` and each side's `warnings`.

    If `split` is None, it is the one that the predictions are for, or else the dataset's default.
    """
    models = list(filter(is_model_path, paths))
    for model in models:
        read_card(model)  # reports an invalid model before the images are checked
    if models:
        dataset = load_dataset_for_model(data, models[0], progress)
    else:
        dataset = load_dataset(data, need_images=False, for_training=False, progress=progress)
    predictions = {
        path: read_predictions(path, dataset, split, str(data), id_kind) for path in paths if path not in models
    }
    splits = {each.split for each in predictions.values()}
    if len(splits) > 1:
        descriptions = " and ".join(f"{path} is for the {each.split} split" for path, each in predictions.items())
        raise InputError(f"{descriptions}; choose one with --split")
    split = split or next(iter(splits), list_scorable_splits(dataset)[0])
    evalsets = []
    thresholds: list[float | None] = []
    warnings = []
    for side, path in zip("AB", paths, strict=True):
        if path in predictions:
            evalset = predictions[path].evalset
            report: dict[str, Any] = {"only_in_model": predictions[path].unknown_classes}
        else:
            images = list_split_images(dataset, split, str(data))
            evalset, report = evaluate_model(path, dataset, images, progress, device=device, keep_learned=keep_learned)
        evalsets.append(evalset)
        thresholds.append(report["best"]["threshold"] if "best" in report else None)
        warnings += [f"{side}: {warning}" for warning in list_warnings(report)]
    first, second = evalsets
    return compare_detections(first, second, dataset.group_ids, thresholds) | {"split": split, "warnings": warnings}
