"""Runs that hold another model's predictions in place of weights."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from django.contrib.auth.models import User
from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.utils import timezone

from detector.class_names import match_class_names
from detector.data import dataset as data
from detector.data.files import archives
from detector.errors import InputError
from detector.evaluation.evalset import EvalSet, Ints
from detector.evaluation.predictions import Predictions, read_predictions
from detector.evaluation.report import build_report
from detector.evaluation.results import ImageIdKind
from detector.evaluation.splits import list_scorable_splits, list_split_images
from detector.evaluation.store import load_evalset, save_evalset
from detector.storage import remove
from webapp.core.errors import Conflict, TooLarge
from webapp.datasets import versions
from webapp.datasets.models import Dataset
from webapp.evaluations.models import Evaluation
from webapp.evaluations.storage import write_results
from webapp.jobs.models import Status
from webapp.runs.models import Run
from webapp.runs.services import MAX_NAME_LENGTH, clean_name

MAX_UPLOAD_BYTES = 500 << 20  # also after unpacking, because the web process parses the files
PREDICTIONS_FILE = "predictions.npz"


class PredictionsInfo(TypedDict):
    """The content of `Run.predictions`."""

    format: str
    splits: list[str]  # those that the predictions cover
    class_keys: list[str]  # of the stored classes, which identify them after a rename
    unknown_classes: list[str]  # those that the dataset lacks


def add_predictions(
    user: User, dataset: Dataset, uploads: Sequence[UploadedFile], name: str = "", id_kind: ImageIdKind | None = None
) -> Run:
    """Create a finished run of the uploaded predictions, with its evaluation. Any user may, as with training."""
    if not uploads:
        raise InputError("Choose a COCO results file, a CSV file, or YOLO or KITTI text files or an archive of them.")
    _check_size(sum(upload.size or 0 for upload in uploads))
    default_name = Path(str(uploads[0].name)).stem if len(uploads) == 1 else "Predictions"
    name = clean_name(name.strip() or default_name[:MAX_NAME_LENGTH])
    version = versions.ensure_current_version(user, dataset).number
    content = dataset.load(version)
    now = timezone.now()
    finished: dict[str, Any] = {"status": Status.FINISHED, "progress": 1, "started_at": now, "ended_at": now}
    shared = finished | {"owner": user, "dataset": dataset, "dataset_version": version}
    run = Run(name=name, dataset_name=dataset.name, recipe_name="predictions", imported=True, **shared)
    evaluation = Evaluation(run=run, step=0, **shared)
    try:
        predictions = _read_uploads(uploads, run.directory / "upload", content, dataset.name, id_kind)
        run.predictions = _store_predictions(run, predictions, dataset, content)
        evaluation.split = run.predictions["splits"][0]
        images = list_split_images(content, evaluation.split, dataset.name)
        evalset, report = evaluate_predictions(run, content, images)
        vars(evaluation).update(write_results(evaluation, evalset, report))
        if evaluation.split == list_scorable_splits(content)[0]:  # lists of runs show scores on val
            run.ap50 = report["ap50"]
            run.summary = {"ap": report["ap"], "ap50": report["ap50"]}
        with transaction.atomic():
            run.save()
            evaluation.save()
    except BaseException:
        remove(run.directory)
        remove(evaluation.directory)
        raise
    return run


def list_covered_splits(run: Run, dataset: Dataset, content: data.Dataset) -> list[str]:
    """Return the splits of `content`, a version of `dataset`, on which `run` can be scored, the default first."""
    splits = list_scorable_splits(content)
    if run.predictions is None:
        return splits
    covered_splits = run.predictions["splits"] if dataset == run.dataset else []
    return [split for split in splits if split in covered_splits or "all" in covered_splits]


def validate_covered_split(run: Run, dataset: Dataset, content: data.Dataset, split: str | None) -> str:
    """Return `split`, or the default one. Raise Conflict unless the predictions of `run` cover it."""
    if not (splits := list_covered_splits(run, dataset, content)):
        raise Conflict(f"{run.name} holds predictions for other images, and no model that could be run on these.")
    if split and split not in splits and "all" not in splits:
        raise Conflict(f"{run.name} holds predictions for {' and '.join(splits)} only, not for {split}.")
    return split or splits[0]


def load_predictions(run: Run, content: data.Dataset, images: Ints) -> EvalSet:
    """Return the predictions for those of `images` that they cover, with the ground truth of `content`."""
    assert run.predictions
    stored = load_evalset(run.directory / PREDICTIONS_FILE)
    images = images[np.isin(images, stored.images)]
    if not len(images) or not run.dataset:
        raise InputError(f"{run.name} holds no predictions for these images.")
    positions = np.full(stored.images.max() + 1, -1)
    positions[images] = np.arange(len(images))
    # A class has its name at the upload in earlier versions of the dataset, and its current name in later ones.
    current_names = run.dataset.get_class_names()
    labels_by_key = [
        match_class_names([current_names.get(key, "")], content.classes)[0] for key in run.predictions["class_keys"]
    ]
    labels_by_name = match_class_names(stored.classes, content.classes)
    is_renamed = (np.array(labels_by_key) >= 0) & (list(content.classes) != list(stored.classes))
    labels = np.where(is_renamed, labels_by_key, labels_by_name)
    table = stored.detections
    table = replace(table, images=positions[stored.images][table.images], labels=labels[table.labels])
    return EvalSet.from_dataset(content, images, table.take((table.images >= 0) & (table.labels >= 0)).sort_rows())


def evaluate_predictions(run: Run, content: data.Dataset, images: Ints) -> tuple[EvalSet, dict[str, Any]]:
    """Return the detections and their report, as `evaluate_model` does for a model."""
    assert run.predictions
    evalset = load_predictions(run, content, images)
    notes = {"only_in_model": run.predictions["unknown_classes"], "uncovered_images": len(images) - len(evalset.images)}
    return evalset, build_report(evalset) | notes


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_UPLOAD_BYTES:
        raise TooLarge(f"Predictions may hold {MAX_UPLOAD_BYTES >> 20} MB. Score larger files with immlab evaluate.")


def _read_uploads(
    uploads: Sequence[UploadedFile],
    directory: Path,
    content: data.Dataset,
    dataset_name: str,
    id_kind: ImageIdKind | None,
) -> Predictions:
    """Read `uploads` through `directory`, which is removed afterwards."""
    directory.mkdir(parents=True)
    directory = directory.resolve()
    title = str(uploads[0].name) if len(uploads) == 1 else "The upload"
    path = directory
    try:
        for upload in uploads:
            file_path = directory / Path(str(upload.name)).name
            if file_path.exists():
                raise InputError(f"Two files are called {file_path.name}. Upload an archive, which keeps directories.")
            with file_path.open("wb") as file:
                shutil.copyfileobj(upload, file)
        if len(uploads) == 1:
            path = file_path
            if archives.is_archive(file_path):
                path = directory.with_name("unpacked")
                archives.unpack_archives([file_path], path, data.ignore_progress)
                _check_size(sum(file.stat().st_size for file in path.rglob("*") if file.is_file()))
        return read_predictions(path, content, None, dataset_name, id_kind)
    except InputError as error:
        # The user knows the upload by its name, not by its path on the server.
        raise InputError(str(error).replace(str(path), title).replace(f"{directory}/", "")) from None
    finally:
        remove(directory)
        remove(directory.with_name("unpacked"))


def _store_predictions(run: Run, predictions: Predictions, dataset: Dataset, content: data.Dataset) -> PredictionsInfo:
    """Write the predictions. They cover every labelled image of each split in which they have a detection."""
    evalset = predictions.evalset
    image_splits = content.splits[evalset.images]
    is_covered = np.isin(image_splits, image_splits[evalset.detections.images]) | (not len(evalset.detections))
    save_evalset(evalset.with_current_labels(content, np.flatnonzero(is_covered)), run.directory / PREDICTIONS_FILE)
    covered_splits = {data.SPLITS[split] for split in image_splits[is_covered].tolist()}
    if covered_splits == content.count_images_per_split().keys():
        covered_splits.add("all")
    keys_by_name = {name: key for key, name in dataset.get_class_names().items()}
    return PredictionsInfo(
        format=predictions.format,
        splits=[split for split in list_scorable_splits(content) if split in covered_splits],
        class_keys=[keys_by_name.get(name, name) for name in evalset.classes],
        unknown_classes=predictions.unknown_classes,
    )
