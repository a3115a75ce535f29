"""Immutable snapshots of a dataset's labels. One is created whenever changed labels are about to be used."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
from django.contrib.auth.models import User
from django.db import transaction
from django.template.defaultfilters import pluralize

from detector.data import dataset as data
from detector.data.index import SUFFIX, load_index, save_index
from detector.errors import InputError
from detector.storage import write_atomically
from webapp.core.access import require_modify_permission
from webapp.core.errors import Conflict
from webapp.datasets import editing, index_merging
from webapp.datasets.content import BoxRow, find_changed_images
from webapp.datasets.models import FIRST_INDEX_NAME, Dataset, Edit, Version, build_current_content, read_index
from webapp.jobs.models import ACTIVE_STATUSES, new_key

MAX_LISTED_CLASSES = 5


class Snapshot(msgspec.Struct):
    """The inputs that a version was built from, which restoring it needs. The defaults describe version 1."""

    version: int = 2  # of this format; 1 has neither deleted classes nor unconfirmed boxes, and reads the same
    base_index_name: str = msgspec.field(default=FIRST_INDEX_NAME, name="base")
    class_renames: list[list[str]] = msgspec.field(default_factory=list, name="renamed")
    edits: list[tuple[int, bool, bool, list[BoxRow]]] = []  # image index, labelled, excluded, boxes


def ensure_current_version(user: User | None, dataset: Dataset) -> Version:
    """Return the latest version, after creating one if the labels have changed."""
    dataset.require_ready()
    with transaction.atomic():
        editing.lock_dataset(dataset)
        latest = get_latest_version(dataset)
        return create_version(user, dataset) if describe_pending_changes(dataset, latest) else latest


def get_latest_version(dataset: Dataset) -> Version:
    return dataset.versions.first() or create_first_version(dataset)


@contextmanager
def supersede_edits(user: User | None, dataset: Dataset) -> Iterator[None]:
    """Like `editing.change_dataset`, for a change that may overwrite edits: they are saved in a version first."""
    with transaction.atomic():
        ensure_current_version(user, dataset)
        with editing.change_dataset(dataset):
            yield


def prepare_training_version(user: User, dataset: Dataset) -> int:
    """Return the number of the version that a run launched now trains on."""
    if dataset.state != "ready":
        return 1
    number = ensure_current_version(user, dataset).number
    if dataset.image_count and not dataset.box_count:
        raise InputError(f"{dataset.name} has no boxes yet. Label and confirm a few images first.")
    dataset.require_unchanged(number)
    return number


def restore_version(user: User, dataset: Dataset, number: int) -> Version:
    """Create a new version with the labels of version `number`. Images that were added later become unlabelled."""
    require_modify_permission(user, dataset)
    snapshot = _read_snapshot(dataset, dataset.get_version(number).number)
    with supersede_edits(user, dataset):
        require_no_active_update(dataset)
        if snapshot.base_index_name != dataset.base_index_name:
            old_base = read_index(dataset.directory / snapshot.base_index_name)
            set_base_index(dataset, index_merging.restore_index(old_base, dataset.load_base()))
        dataset.class_renames = snapshot.class_renames
        dataset.edits.update(is_deleted=True)
        editing.upsert_edits(
            [
                Edit(dataset=dataset, image=image_index, labelled=labelled, excluded=excluded, rows=rows)
                for image_index, labelled, excluded, rows in snapshot.edits
            ]
        )
        return create_version(user, dataset, f"Went back to version {number}")


def relocate_versions(dataset: Dataset, old_root: Path, new_root: Path) -> None:
    """Point every version at the moved directory, so that its runs can still be resumed and evaluated."""
    for path in dataset.directory.glob(f"index*{SUFFIX}"):
        content = load_index(path)
        if content.root.is_relative_to(old_root):
            save_index(replace(content, root=new_root / content.root.relative_to(old_root)), path)


def require_no_active_update(dataset: Dataset) -> None:
    if dataset.update_jobs.filter(status__in=ACTIVE_STATUSES).exists():
        raise Conflict(f"Images are being read into {dataset.name}. Try again when that has finished.")


def set_base_index(dataset: Dataset, content: data.Dataset) -> None:
    """Save `content` under a new file name, because the snapshots of earlier versions refer to the old file."""
    dataset.base_index_name = f"source-{new_key()}{SUFFIX}"
    save_index(content, dataset.directory / dataset.base_index_name)


def create_first_version(dataset: Dataset) -> Version:
    values = {"author": dataset.owner, "created_at": dataset.created_at, "changes": "Imported", **_get_counts(dataset)}
    return Version.objects.update_or_create(values, dataset=dataset, number=1)[0]


def create_version(user: User | None, dataset: Dataset, reason: str = "") -> Version:
    """Create a version of `dataset`, which the caller has locked, and update the dataset's counts."""
    content = build_current_content(dataset)
    number = dataset.versions.count() + 1
    changes = ". ".join(filter(None, [reason, _describe_changes(dataset.load(number - 1), content)]))
    # A deleted class returns if new files have boxes of it.
    dataset.class_renames = [[key, name] for key, name in dataset.class_renames if name or key not in content.classes]
    edits = dataset.edits.filter(is_deleted=False).values_list("image", "labelled", "excluded", "rows")
    snapshot = Snapshot(base_index_name=dataset.base_index_name, class_renames=dataset.class_renames, edits=list(edits))
    save_index(content, dataset.get_index_path(number))
    write_atomically(_get_snapshot_path(dataset, number), msgspec.json.encode(snapshot))

    dataset.image_count = len(content)
    dataset.excluded_count = len(dataset.get_excluded_images())
    dataset.unlabelled_count = int((~content.labelled).sum()) - dataset.excluded_count
    dataset.box_count = len(content.boxes)
    dataset.class_count = len(content.classes)
    dataset.problem_count = len(content.problems)
    dataset.format = content.format
    dataset.save()
    return dataset.versions.create(
        number=number, revision=dataset.revision, author=user, changes=changes, **_get_counts(dataset)
    )


def describe_pending_changes(dataset: Dataset, version: Version) -> str:
    """Describe how the current labels differ from `version`, or return an empty string if they do not."""
    if not dataset.revision:
        return ""
    return _describe_changes(dataset.load(version.number), dataset.load())


def _get_counts(dataset: Dataset) -> dict[str, int]:
    return {name: getattr(dataset, name) for name in ("labelled_count", "box_count", "class_count")}


def _get_snapshot_path(dataset: Dataset, number: int) -> Path:
    return dataset.directory / f"edits-{number}.json"


def _read_snapshot(dataset: Dataset, number: int) -> Snapshot:
    if number == 1:
        return Snapshot()
    return msgspec.json.decode(_get_snapshot_path(dataset, number).read_bytes(), type=Snapshot)


def _describe_changes(old: data.Dataset, new: data.Dataset) -> str:
    padding = (0, len(new) - len(old))
    was_labelled = np.pad(old.labelled, padding)
    stays_labelled = was_labelled & new.labelled
    image_counts = {
        "added": len(new) - len(old),
        "labelled": int((new.labelled & ~was_labelled).sum()),
        "with changed labels": int((stays_labelled & find_changed_images(old, new)).sum()),
        "moved to another split": int((stays_labelled & (np.pad(old.splits, padding) != new.splits)).sum()),
        "left out": int((was_labelled & ~new.labelled).sum()),
    }
    parts = [f"{count:,} image{pluralize(count)} {change}" for change, count in image_counts.items() if count]
    class_changes = {"new": set(new.classes) - set(old.classes), "dropped": set(old.classes) - set(new.classes)}
    for change, names in class_changes.items():
        if names:
            listing = ", ".join(sorted(names)[:MAX_LISTED_CLASSES])
            if len(names) > MAX_LISTED_CLASSES:
                listing += f" and {len(names) - MAX_LISTED_CLASSES:,} more"
            parts.append(f"{change} class name{pluralize(len(names))}: {listing}")
    description = "; ".join(parts)
    return description[:1].upper() + description[1:]
