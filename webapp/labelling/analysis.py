"""Keeps a review's label issues up to date with the dataset's labels.

A full analysis calibrates the baselines, and stores the issues with the labels that they were computed from. After an
edit, only the changed images are judged again, against the stored baselines, from their shards of the detections.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from detector.data import dataset as data
from detector.data.dataset import Progress, ignore_progress
from detector.data.index import load_index, save_index
from detector.evaluation.evalset import EvalSet
from detector.evaluation.label_errors import (
    Calibration,
    LabelIssue,
    Partition,
    calibrate_baselines,
    collect_evidence,
    rank_issues,
)
from detector.evaluation.label_evidence import split_evalset
from detector.evaluation.store import load_evalset, save_evalset
from detector.storage import replace_atomically, write_atomically
from webapp.datasets.content import find_changed_images
from webapp.datasets.models import Dataset
from webapp.labelling.models import Review

MAX_INLINE_IMAGES = 1000  # the most that the web process judges in one request; a worker does more


class Analysis(msgspec.Struct):
    labels_file: str  # the index of the labels that were analysed
    class_names: dict[str, str]  # the name at that time of each class key in the shards
    shard_images: dict[str, list[int]]  # the image indices by shard, whose path is relative to the review's directory
    calibrations: dict[Partition, Calibration]
    issues: list[LabelIssue]


@dataclass
class _CacheEntry:
    analysis: Analysis
    # The latest labels seen, and their issues. They are one attribute so that threads replace both at once.
    latest: tuple[data.Dataset, list[LabelIssue]]


def save_detections(review: Review, evalsets: Iterable[EvalSet]) -> None:
    """Store detections in shards. Their classes are stored by key, so that they survive a rename."""
    keys_by_name = {name: key for key, name in review.dataset.get_class_names().items()}
    review.directory.mkdir(parents=True, exist_ok=True)
    with replace_atomically(review.detections_directory) as directory:
        directory.mkdir()
        for index, shard in enumerate(shard for evalset in evalsets for shard in split_evalset(evalset)):
            class_keys = [keys_by_name.get(name, name) for name in shard.classes]
            save_evalset(replace(shard, classes=class_keys), directory / f"{index:06}.npz")


def analyse_detections(review: Review, progress: Progress = ignore_progress) -> None:
    """Judge all the current labels against the stored detections, and store the result."""
    dataset = review.dataset
    content = dataset.load()
    paths = review.list_detection_files()
    analysis = Analysis(f"labels-{dataset.revision}.npz", {}, {}, {}, [])

    def read_shards() -> Iterator[EvalSet]:
        for index, path in enumerate(paths):
            progress("Comparing detections with labels", index, len(paths))
            shard = load_evalset(path)
            analysis.class_names = analysis.class_names or _resolve_class_keys(dataset, shard.classes)
            analysis.shard_images[path.relative_to(review.directory).as_posix()] = shard.images.tolist()
            yield _rename_classes(shard, analysis)

    evidence = collect_evidence(content, read_shards())
    analysis.calibrations = calibrate_baselines(evidence, content.classes)
    analysis.issues = rank_issues(evidence, analysis.calibrations, content.classes)
    save_index(replace(content, problems=[]), review.directory / analysis.labels_file)
    write_atomically(_get_analysis_path(review), msgspec.json.encode(analysis))
    for path in review.directory.glob("labels-*.npz"):
        if path.name != analysis.labels_file:
            path.unlink(missing_ok=True)


def get_current_issues(review: Review) -> list[LabelIssue] | None:
    """Return the issues of the current labels, likeliest first, or None if a worker must analyse them first."""
    dataset = review.dataset
    content = dataset.load()
    entry = _get_cache_entry(review)
    if not entry or entry.analysis.class_names != _resolve_class_keys(dataset, entry.analysis.class_names):
        if dataset.labelled_count > MAX_INLINE_IMAGES:
            return None
        analyse_detections(review)
        return get_current_issues(review)

    old_content, issues = entry.latest
    if old_content is content or len(old_content) > len(content):  # a later request has seen added images already
        return issues
    is_changed = find_changed_images(old_content, content)[: len(old_content)]
    is_changed |= old_content.labelled != content.labelled[: len(old_content)]
    is_changed |= old_content.splits != content.splits[: len(old_content)]
    changed_images = np.flatnonzero(is_changed)
    if len(changed_images) > MAX_INLINE_IMAGES:
        return None
    evidence = collect_evidence(content, _read_detections(review, entry.analysis, content, changed_images))
    changed_set = set(changed_images.tolist())
    issues = [issue for issue in issues if issue.image not in changed_set]
    issues += rank_issues(evidence, entry.analysis.calibrations, content.classes)
    issues.sort(key=lambda issue: -issue.score)
    entry.latest = (content, issues)
    return issues


def _get_analysis_path(review: Review) -> Path:
    return review.directory / "analysis-v1.json"


def _get_cache_entry(review: Review) -> _CacheEntry | None:
    path = _get_analysis_path(review)
    if not path.exists():
        return None
    status = path.stat()
    return _load_cache_entry(path, status.st_mtime_ns, status.st_ino)


@lru_cache(maxsize=4)
def _load_cache_entry(path: Path, modified_ns: int, inode: int) -> _CacheEntry:
    analysis = msgspec.json.decode(path.read_bytes(), type=Analysis)
    return _CacheEntry(analysis, (load_index(path.with_name(analysis.labels_file)), analysis.issues))


def _resolve_class_keys(dataset: Dataset, keys: Iterable[str]) -> dict[str, str]:
    """Return each key's current class name, or an empty string if the class no longer exists."""
    class_names = dataset.get_class_names()
    # Releases before 0.4.0 stored names instead of keys.
    class_names = {name: name for name in class_names.values()} | class_names
    return {key: class_names.get(key, "") for key in keys}


def _rename_classes(shard: EvalSet, analysis: Analysis) -> EvalSet:
    return replace(shard, classes=[analysis.class_names[key] for key in shard.classes])


def _read_detections(
    review: Review, analysis: Analysis, content: data.Dataset, image_indices: NDArray[np.intp]
) -> Iterator[EvalSet]:
    """Yield the detections in these images, reading only the shards that have them."""
    requested = set(image_indices.tolist())
    for name, shard_images in analysis.shard_images.items():
        if not requested.isdisjoint(shard_images):
            shard = _rename_classes(load_evalset(review.directory / name), analysis)
            yield shard.with_current_labels(content, np.flatnonzero(np.isin(shard.images, image_indices)))
