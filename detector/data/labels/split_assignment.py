"""Assigns each entry the split that the dataset's files give it. `splitting` creates the splits that they do not."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable

from detector.data.dataset import Kind, Problem
from detector.data.files import names
from detector.data.labels.builder import DatasetBuilder
from detector.data.labels.raw import Entry, SplitLists

# An image that is assigned to two splits stays in the held-out one, so that no score includes a training image.
SPLIT_PRECEDENCE = ("val", "test", "train", "trainval", None)


def assign_declared_splits(builder: DatasetBuilder, split_lists: SplitLists, default_split: str | None) -> None:
    """Set each entry's split from its label file, a list, its directory or `default_split`, in that order.

    Entries that an exhaustive list omits are removed and reported.
    """
    train_images = {image for image, splits in split_lists.splits.items() if "train" in splits}
    val_images = {image for image, splits in split_lists.splits.items() if "val" in splits}
    # "val: images/train" in data.yaml means that there is no validation set.
    ignored_splits = {"val"} if val_images and val_images == train_images else set()
    # A directory that contains everything, such as "my test photos", is a split only if that is its entire name.
    files = (file for entry in builder.entries for file in (entry.source, entry.image) if file)
    common_directory = posixpath.commonpath([path for path in set(map(names.get_directory, files)) if path[:1] != "/"])
    default_split = names.parse_split_name(names.get_file_name(common_directory)) or default_split
    is_kept = []
    unassigned_entries = []
    for entry in builder.entries:
        directory = names.get_directory(entry.image or "")
        splits = split_lists.splits.get(entry.image or "", set()) - ignored_splits
        is_unlisted = not entry.split and not splits and directory in split_lists.exhaustive_lists
        is_kept.append(not is_unlisted)
        if is_unlisted:
            message = f"Not in {split_lists.exhaustive_lists[directory]} or any other split list. Left out."
            builder.problems.append(Problem(entry.image or entry.source, message, Kind.UNUSED))
        elif splits and not entry.split:
            entry.split = min(splits, key=SPLIT_PRECEDENCE.index)
            if len(conflicting_splits := sorted(splits - {"trainval"})) > 1:
                message = f"Listed in {' and '.join(conflicting_splits)}. Kept in {entry.split} only."
                builder.problems.append(Problem(entry.image or entry.source, message, Kind.SHARED))
        elif not entry.split:
            unassigned_entries.append(entry)
    builder.problems += _assign_splits_by_path(unassigned_entries, common_directory, default_split)
    builder.filter_entries(is_kept)


def _assign_splits_by_path(entries: list[Entry], common_directory: str, default_split: str | None) -> list[Problem]:
    # A label file's name counts only if the file covers several images: "test_001.xml" is named after its image.
    label_paths = {
        file: (names.strip_suffix(file) if count > 1 else names.get_directory(file)).removeprefix(common_directory)
        for file, count in Counter(entry.source for entry in entries).items()
    }
    image_paths = [names.get_directory(entry.image or "").removeprefix(common_directory) for entry in entries]
    splits, problems = _infer_splits({*label_paths.values(), *image_paths})
    for entry, image_path in zip(entries, image_paths, strict=True):
        entry.split = splits[label_paths[entry.source]] or splits[image_path] or default_split
    return problems


def _infer_splits(paths: Iterable[str]) -> tuple[dict[str, str | None], list[Problem]]:
    """Return the split of each path, from its innermost part that names one, and a problem for each ambiguous name.

    A name with a subject is a split only beside another split of that subject: "pets_val" beside "pets_train" is one,
    and "test tubes" is not.
    """
    parts_by_path = {path: path.split("/") for path in paths}
    all_parts = {part for parts in parts_by_path.values() for part in parts}
    mentions = {part: mention for part in all_parts if (mention := names.parse_split_and_subject(part))}
    splits_by_subject = defaultdict(set)
    for split, subject in mentions.values():
        splits_by_subject[subject].add(split)
    split_parts = {
        part: split for part, (split, subject) in mentions.items() if not subject or len(splits_by_subject[subject]) > 1
    }
    splits = {
        path: next((split_parts[part] for part in reversed(parts) if part in split_parts), None)
        for path, parts in parts_by_path.items()
    }
    ambiguous_parts = {part for path, parts in parts_by_path.items() if not splits[path] for part in parts}
    problems = [
        Problem(part, f'Not taken for a split. If it is one, call it "{mentions[part][0]}".', Kind.SPLIT)
        for part in sorted(ambiguous_parts & mentions.keys())
        if mentions[part][0] != "train"
    ]
    return splits, problems
