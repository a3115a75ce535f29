"""Enforces the invariant that an image is background only if a label file says so.

An image whose labels were lost, broken, dropped, unmatched or never made is unlabelled. It stays in the dataset
without boxes, and is neither trained on nor scored.
"""

import re
from collections import Counter, defaultdict

import numpy as np

from detector.data.dataset import Flag, Kind, Problem
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.labels.builder import DatasetBuilder
from detector.data.labels.raw import Entry, RawLabels, SplitLists, Status

# Words in the name of a directory whose images are derived from those with the same names elsewhere.
_DERIVED_IMAGE_WORDS = frozenset(
    {
        "mask",
        "seg",
        "segmentation",
        "semantic",
        "instance",
        "depth",
        "scribble",
        "gt",
        "label",
        "annotation",
        "annotated",
    }
    | {"preview", "thumb", "thumbnail", "vis", "viz", "visualization", "visualisation", "overlay"}
    | {"run", "result", "output", "pred", "predict", "prediction"}
)


def mark_unfinished_files(labels: RawLabels) -> None:
    """Mark as unlabelled the images without boxes of each label file that lists mostly such images.

    VIA, CVAT and COCO exporters list every image of a project, whether or not it was annotated. The same applies to a
    file with a box that matches no image, since that box may belong to any of them.
    """
    box_counts = np.bincount(labels.rows["entry"].astype(np.intp), minlength=len(labels.entries)).tolist()
    image_counts = Counter(entry.source for entry in labels.entries)
    for source, count in Counter(entry.source for entry in labels.entries if not entry.is_labelled).items():
        message = f"Has no usable annotation for {count:,} of its {image_counts[source]:,} images. Kept as unlabelled."
        labels.problems.append(Problem(source, message, Kind.UNLABELLED))
    empty_entries = defaultdict(list)
    for entry, box_count in zip(labels.entries, box_counts, strict=True):
        if not box_count and entry.status is Status.LISTED:
            empty_entries[entry.source].append(entry)
    for source, entries in empty_entries.items():
        if 2 * len(entries) > image_counts[source]:
            cause = "so the file counts as unfinished"
        elif source in labels.orphan_sources:
            cause = "and some of its boxes match no image"
        else:
            continue
        for entry in entries:
            entry.status = Status.UNLABELLED
        message = (
            f"{len(entries):,} of its {image_counts[source]:,} images have no boxes, such as {entries[0].name}, "
            f"{cause}. They are kept as unlabelled."
        )
        labels.problems.append(Problem(source, message, Kind.UNLABELLED))


def add_unmentioned_images(builder: DatasetBuilder, images: list[str], split_lists: SplitLists) -> None:
    """Add an unlabelled entry for each of `images` that has no entry, except masks and previews of other images."""
    mentioned_images = {entry.image for entry in builder.entries if entry.image}
    if not (unmentioned_images := [image for image in images if image not in mentioned_images]):
        return
    stems = set(map(names.compute_stem_key, mentioned_images))
    stem_paths = set(map(names.strip_suffix, mentioned_images))
    label_words = {
        word for directory in set(map(names.get_directory, mentioned_images)) for word in _list_words(directory)
    }
    by_directory = defaultdict(list)
    for image in unmentioned_images:
        directory = names.get_directory(image)
        is_in_derived_directory = (_list_words(directory) - label_words) & _DERIVED_IMAGE_WORDS
        if names.strip_suffix(image) in stem_paths or (is_in_derived_directory and _has_stem_prefix(image, stems)):
            message = "Has no labels, and is named like an image that has, as a mask or a preview is. Left out."
            builder.problems.append(Problem(image, message, Kind.UNUSED))
            continue
        builder.entries.append(make_unlabelled_entry(image))
        if directory not in split_lists.exhaustive_lists or image in split_lists.splits:
            by_directory[directory].append(image)
    for first_image, *other_images in by_directory.values():
        subject = f"It and {len(other_images):,} more in its directory have" if other_images else "It has"
        message = f"{subject} no usable labels. Kept as unlabelled. Only an empty label file makes an image background."
        builder.problems.append(Problem(first_image, message, Kind.UNLABELLED))


def make_unlabelled_entry(image: str) -> Entry:
    return Entry(image, names.get_file_name(image), image, status=Status.UNLABELLED)


def mark_unreadable_sidecars(builder: DatasetBuilder, finder: ImageFinder) -> None:
    """Mark as incomplete each image whose own label file cannot be parsed, in case another file lists it as empty."""
    files = {problem.file for problem in builder.problems if problem.kind == Kind.LABEL}
    images = {image for file in files for image in finder.list_best_matches(names.get_stem(file), file)}
    for entry in builder.entries:
        if entry.image in images:
            entry.mark_incomplete()


def mark_images_without_usable_boxes(builder: DatasetBuilder) -> None:
    """Mark as unlabelled each incomplete entry with no object left. Call this after the last step that drops boxes."""
    entry_indices = builder.get_entry_indices()
    is_object = builder.rows["flag"] != Flag.CROWD
    object_counts = np.bincount(entry_indices[is_object], minlength=len(builder.entries)).tolist()
    for entry, object_count in zip(builder.entries, object_counts, strict=True):
        if entry.status is Status.INCOMPLETE and not object_count:
            entry.status = Status.UNLABELLED
            message = "None of its annotations could be used. Kept as unlabelled."
            builder.problems.append(Problem(entry.image or entry.name, message, Kind.UNLABELLED))
    is_labelled = np.array([entry.is_labelled for entry in builder.entries], bool)[entry_indices]
    if not is_labelled.all():
        builder.rows = builder.rows[is_labelled]


def _has_stem_prefix(image: str, stems: set[str]) -> bool:
    """Return whether the stem of `image` is one of `stems`, perhaps with a suffix, as "a_mask" is for "a"."""
    stem = names.compute_stem_key(image)
    return any(stem[: match.start()] in stems for match in re.finditer("[_. -]|$", stem))


def _list_words(directory: str) -> set[str]:
    """Return the words of a directory's path in the singular."""
    return {word if word in _DERIVED_IMAGE_WORDS else word.removesuffix("s") for word in names.list_words(directory)}
