"""Merges the labels of all formats and files into one entry for each image."""

from collections import defaultdict

import numpy as np

from detector.data.dataset import Kind, Problem
from detector.data.files import names
from detector.data.files.finder import ImageFinder, compute_match_score
from detector.data.labels.builder import DatasetBuilder
from detector.data.labels.raw import ROW, Entry, RawLabels, Status
from detector.data.labels.split_assignment import SPLIT_PRECEDENCE


def merge_formats(formats: list[RawLabels]) -> DatasetBuilder:
    """Concatenate formats that label different images. A format that labels no further image is left out."""
    used_formats: list[RawLabels] = []
    problems: list[Problem] = []
    covered_images: set[str] = set()
    disputed_images: set[str | None] = set()
    for labels in sorted(formats, key=lambda labels: (not len(labels.rows), -len(_list_labelled_images(labels)))):
        if not labels.entries:
            continue
        images = _list_labelled_images(labels)
        if used_formats and images <= covered_images:
            message = f"{labels.format} labels that add no image to those in {used_formats[0].format}. Left out."
            problems.append(Problem(labels.entries[0].source, message, Kind.UNUSED))
            disputed_images |= {labels.entries[int(index)].image for index in np.unique(labels.rows["entry"])}
        else:
            used_formats.append(labels)
            covered_images |= images
    # Text files beside another format's labels are captions or notes more often than they are broken YOLO labels.
    empty_formats = [
        labels for labels in formats if not labels.entries and (labels.format != "YOLO" or not used_formats)
    ]
    problems += [problem for labels in used_formats + empty_formats for problem in labels.problems]
    builder = _concatenate_formats(used_formats, problems)
    for entry in builder.entries:
        if entry.image and entry.image in disputed_images:
            entry.mark_incomplete()  # a format that was left out has boxes for it, so it is not background
    return builder


def _list_labelled_images(labels: RawLabels) -> set[str]:
    return {entry.image for entry in labels.entries if entry.image and entry.is_labelled}


def _concatenate_formats(formats: list[RawLabels], problems: list[Problem]) -> DatasetBuilder:
    classes: dict[str, int] = {}
    entries: list[Entry] = []
    row_blocks = [np.empty(0, ROW)]
    for labels in formats:
        for name in labels.classes if labels.has_class_order else sorted(labels.classes, key=_compute_sort_key):
            classes.setdefault(name, len(classes))
        rows = labels.rows
        rows["label"] = np.array([classes[name] for name in labels.classes])[rows["label"].astype(np.intp)]
        rows["entry"] += len(entries)
        entries += labels.entries
        row_blocks.append(rows)
    class_ids = {name: class_id for labels in formats for name, class_id in labels.class_ids.items()}
    return DatasetBuilder(
        format=" + ".join(labels.format for labels in formats),
        classes=list(classes),
        class_ids=[class_ids[name] for name in classes] if len(set(class_ids.values())) == len(classes) else [],
        supercategories={name: parent for labels in formats for name, parent in labels.supercategories.items()},
        entries=entries,
        rows=row_blocks[1] if len(formats) == 1 else np.hstack(row_blocks),
        problems=problems,
    )


def _compute_sort_key(class_name: str) -> tuple[int, str]:
    """Sort numbers by value, and before words."""
    return (len(class_name), class_name) if class_name.isdigit() else (2**31, class_name)


def drop_missing_images(builder: DatasetBuilder, finder: ImageFinder) -> None:
    """Remove and report the entries for which no image file was found."""
    for entry in builder.entries:
        if entry.image is None:
            is_ambiguous = finder.has_name(entry.name)
            cause = (
                "is not where the labels are, or several images have that name"
                if is_ambiguous
                else "was not found in the dataset"
            )
            message = f"The image {entry.name} {cause}. Left out{' with its boxes' if entry.is_labelled else ''}."
            builder.problems.append(Problem(entry.source, message, Kind.IMAGE))
    builder.filter_entries([entry.image is not None for entry in builder.entries])


def deduplicate_entries(builder: DatasetBuilder) -> None:
    """Keep one entry for each image. Boxes are joined only where one file lists an image twice under one name."""
    entries = builder.entries
    indices_by_image = defaultdict(list)
    for index, entry in enumerate(entries):
        indices_by_image[entry.image].append(index)
    has_boxes = np.bincount(builder.get_entry_indices(), minlength=len(entries)) > 0
    new_indices = np.arange(len(entries))
    is_kept = [True] * len(entries)
    for indices in (indices for indices in indices_by_image.values() if len(indices) > 1):
        kept_index = max(indices, key=lambda index: _rank_entry(entries[index], bool(has_boxes[index])))
        kept_entry = entries[kept_index]
        for index in (index for index in indices if index != kept_index):
            is_kept[index] = False
            entry = entries[index]
            if (kept_entry.source, kept_entry.name) == (entry.source, entry.name):
                new_indices[index] = kept_index
            if has_boxes[index] or entry.status is Status.INCOMPLETE:
                kept_entry.mark_incomplete()
            if entry.is_labelled:
                builder.problems += _describe_conflict(kept_entry, entry)
    builder.rows["entry"] = new_indices[builder.get_entry_indices()]
    builder.filter_entries(is_kept)


def _rank_entry(entry: Entry, has_boxes: bool) -> tuple[object, ...]:
    """Rank the entries of one image. The highest is kept."""
    image = entry.image or ""
    match_score = compute_match_score(image, entry.name, entry.source)
    is_sidecar = names.compute_stem_key(names.strip_suffix(entry.source)) == names.compute_stem_key(image)
    return entry.is_labelled, match_score[0], is_sidecar, has_boxes, -SPLIT_PRECEDENCE.index(entry.split), match_score


def _describe_conflict(kept: Entry, removed: Entry) -> list[Problem]:
    if (kept.source, kept.name) == (removed.source, removed.name):
        return [Problem(removed.source, f"{removed.name} is listed twice. Its boxes were joined.", Kind.DUPLICATE)]
    if removed.split == "trainval" and kept.split in ("train", "val"):
        return []
    if kept.split and removed.split and kept.split != removed.split:
        message = f"{kept.image} is in {removed.split} here and in {kept.split} in {kept.source}."
        return [Problem(removed.source, f"{message} Kept in {kept.split} only.", Kind.SHARED)]
    message = f"{removed.name} can only be {kept.image}, which has labels in {kept.source}. These were left out."
    return [Problem(removed.source, message, Kind.UNUSED)]
