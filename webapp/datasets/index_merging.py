"""Merges newly read files into a dataset's base index, so that every existing image keeps its index."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.data import duplicates, health, image_signatures
from detector.data.concat import append_dataset, concatenate_datasets, fill_missing_ids
from detector.data.dataset import BOX_COLUMNS, Dataset, Kind, Problem, Progress
from detector.data.related_images import compute_group_ids
from webapp.datasets import content, splits
from webapp.datasets.content import BoxRow


def merge_upload(
    base: Dataset, upload: Dataset, assigned_splits: Mapping[int, int], progress: Progress
) -> tuple[Dataset, dict[int, list[BoxRow]]]:
    """Return `base` with the upload's new images, and the uploaded boxes of existing images by image index.

    The new images stay in the upload's directory, so the index has their absolute paths.
    """
    matches = _match_existing_images(base, upload)
    problems = content.list_file_problems(upload) + [
        Problem(upload.files[image], "The dataset has this image already. Left out.", Kind.DUPLICATE)
        for image in matches
        if not upload.labelled[image]
    ]
    paths = [str(upload.path(image)) for image in range(len(upload))]
    combined = append_dataset(base, replace(upload, files=paths, problems=problems))
    uploaded_boxes = {
        existing_image: content.get_box_rows(combined, len(base) + image)
        for image, existing_images in matches.items()
        if upload.labelled[image]
        for existing_image in existing_images
    }
    merged = combined.subset(np.delete(np.arange(len(combined)), [len(base) + image for image in matches]))
    if len(merged) > len(base):
        merged = _regroup_images(merged, progress)
        is_incoming = np.arange(len(merged)) >= len(base)
        merged = replace(merged, splits=splits.inherit_splits(merged, is_incoming, base, assigned_splits))
        merged = report_copies(merged, progress)
    return content.update_problems(merged), uploaded_boxes


def merge_reread(
    base: Dataset, reread: Dataset, assigned_splits: Mapping[int, int], progress: Progress
) -> tuple[Dataset, list[int]]:
    """Return the new base index after the directory was read again, and the images of `base` that it lacks."""
    base, reread = _widen_root(base, reread.root), _widen_root(reread, base.root)
    reread_rows = {file: len(base) + image for image, file in enumerate(reread.files)}
    source_rows = [reread_rows.pop(file, image) for image, file in enumerate(base.files)] + list(reread_rows.values())
    is_incoming = np.array(source_rows) >= len(base)
    merged = concatenate_datasets(base, reread).subset(np.array(source_rows))
    image_ids = fill_missing_ids(
        [id_ if is_read else None for is_read, id_ in zip(is_incoming, merged.image_ids, strict=True)]
    )
    merged = replace(merged, root=reread.root, format=reread.format, problems=reread.problems, image_ids=image_ids)
    merged = _regroup_images(merged, progress)
    merged = replace(merged, splits=splits.inherit_splits(merged, is_incoming, base, assigned_splits))
    return content.update_problems(report_copies(merged, progress)), np.flatnonzero(~is_incoming).tolist()


def restore_index(old: Dataset, base: Dataset) -> Dataset:
    """Return the earlier base index `old`, with the images that `base` has gained since as unlabelled ones."""
    later = base.subset(np.arange(len(old), len(base)))
    later = replace(later, labelled=np.zeros(len(later), bool), classes=[], class_ids=[])
    empty_columns = {name: getattr(later, name)[:0] for name in BOX_COLUMNS}
    merged = concatenate_datasets(old, content.replace_boxes(later, np.empty(0, np.intp), **empty_columns))
    kept_columns = {name: getattr(base, name) for name in ("root", "files", "splits", "image_ids", "group_ids")}
    return replace(merged, **kept_columns)


def report_copies(dataset: Dataset, progress: Progress) -> Dataset:
    """Add findings for the copies that `load_dataset` does not report: unlabelled ones, and those across uploads."""
    one_split = replace(dataset, labelled=np.ones(len(dataset), bool), splits=np.zeros_like(dataset.splits))
    copies = duplicates.list_kept_copies(one_split, duplicates.compute_copy_ids(dataset, progress), progress)
    reported_files = {problem.file for problem in dataset.problems if problem.kind in (Kind.DUPLICATE, Kind.SHARED)}
    copies = [copy for copy in content.shorten_paths(dataset, copies) if copy.file not in reported_files]
    return replace(dataset, problems=health.sort_problems(dataset.problems + copies))


def _regroup_images(dataset: Dataset, progress: Progress) -> Dataset:
    """Recompute the groups. Added images count by file name, so that a clip's frames connect across uploads."""
    names = [file.rpartition("/")[2] if file.startswith("/") else file for file in dataset.files]
    group_ids = compute_group_ids(replace(dataset, files=names), duplicates.compute_copy_ids(dataset, progress))
    return replace(
        dataset,
        group_ids=group_ids,
        image_signatures=image_signatures.flag_similar_signatures(dataset.image_signatures),
    )


def _match_existing_images(base: Dataset, upload: Dataset) -> dict[int, list[int]]:
    """Map each uploaded image that `base` has to the images with its pixels, preferring those with its file name."""
    images_by_hash = defaultdict(list)
    for image, pixel_hash in enumerate(image_signatures.get_pixel_hashes(base.image_signatures).tolist()):
        images_by_hash[pixel_hash].append(image)
    matches = {}
    for image, pixel_hash in enumerate(image_signatures.get_pixel_hashes(upload.image_signatures).tolist()):
        if copies := images_by_hash.get(pixel_hash):
            matches[image] = [copy for copy in copies if base.path(copy).name == upload.path(image).name] or copies
    return matches


def _widen_root(dataset: Dataset, root: Path) -> Dataset:
    """Make the paths relative to `root` if that is a parent. A dataset's root moves up when it gains a sibling."""
    if dataset.root == root or not dataset.root.is_relative_to(root):
        return dataset
    prefix = dataset.root.relative_to(root)
    return replace(dataset, root=root, files=[(prefix / file).as_posix() for file in dataset.files])
