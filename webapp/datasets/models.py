from functools import lru_cache
from pathlib import Path

import numpy as np
from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from detector.data import dataset as data
from detector.data.files import changes
from detector.data.index import SUFFIX, load_index
from detector.errors import InputError
from webapp.core.errors import Conflict
from webapp.datasets import content
from webapp.jobs.models import Job, Status

MAX_NAME_LENGTH = 200
FIRST_INDEX_NAME = f"index{SUFFIX}"


class Source(models.TextChoices):
    UPLOAD = "upload"
    PATH = "path"
    DOWNLOAD = "download"
    SYNTHETIC = "synthetic"


class ImportJob(Job):
    """A job that reads images and labels from a source."""

    source = models.CharField(max_length=16, choices=Source, default=Source.PATH)
    location = models.TextField(blank=True)  # the server path, the upload's name, or the catalogue key
    frame_seconds = models.FloatField(default=1)  # the interval between the frames extracted from a video

    class Meta:
        abstract = True

    @property
    def workspace(self) -> Path:
        """The directory for the files that this job receives, downloads or unpacks."""
        return self.directory

    @property
    def upload_path(self) -> Path:
        """The uploaded archive or label file, or the directory of the uploaded files."""
        return self.workspace / "upload" / self.location

    @property
    def state(self) -> str:
        """The status as the API reports it: importing, ready or failed."""
        if self.is_active:
            return "importing"
        return "ready" if self.status == Status.FINISHED else "failed"


class Dataset(ImportJob):
    """A dataset, and the job that imports it. Files on a server path are read in place, and only indexed here."""

    parent_directory_name = "datasets"

    name = models.CharField(max_length=MAX_NAME_LENGTH)
    format = models.CharField(max_length=100, blank=True)
    image_count = models.IntegerField(default=0, db_column="images")
    box_count = models.IntegerField(default=0, db_column="boxes")
    class_count = models.IntegerField(default=0, db_column="classes")
    problem_count = models.IntegerField(default=0, db_column="problems")
    unlabelled_count = models.IntegerField(default=0, db_column="unlabelled")
    excluded_count = models.IntegerField(default=0, db_column="excluded")

    # The index of the source files' content, without edits.
    base_index_name = models.CharField(max_length=40, default=FIRST_INDEX_NAME, db_column="base")
    # [key, name] of each class that was added, renamed or deleted in the app. A deleted class has an empty name.
    class_renames = models.JSONField(default=list, db_column="renamed")
    # The images that were not found when the source directory was last read.
    missing_image_indices = models.JSONField(default=list, db_column="gone")
    read_count = models.IntegerField(default=1, db_column="readings")
    revision = models.IntegerField(default=0)  # incremented by every change

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("datasets:detail", args=[self.pk])

    @property
    def labelled_count(self) -> int:
        return self.image_count - self.unlabelled_count - self.excluded_count

    @property
    def image_cache_tag(self) -> str:
        """A cache-busting value that changes whenever an image index may refer to different pixels."""
        return f"{self.key}-{self.read_count}"

    @property
    def is_on_server(self) -> bool:
        """Whether the files are outside the home directory, where they can change or move."""
        return self.source == Source.PATH and bool(self.location)

    @property
    def index_path(self) -> Path:
        """The index file of the import, which is version 1."""
        return self.get_index_path(1)

    @property
    def has_moved(self) -> bool:
        return self.is_on_server and self.state == "ready" and not Path(self.location).exists()

    def get_index_path(self, version: int) -> Path:
        return self.directory / (FIRST_INDEX_NAME if version == 1 else f"index-{version}{SUFFIX}")

    def get_version(self, number: int) -> Version:
        if version := self.versions.filter(number=number).first():
            return version
        raise InputError(f"{self.name} has no version {number}.")

    def require_ready(self) -> None:
        if self.is_active:
            raise Conflict(f"{self.name} is still being imported.")
        if self.status != Status.FINISHED:
            raise Conflict(f"{self.name} was not imported.")

    def load(self, version: int | None = None) -> data.Dataset:
        """Return a version, or by default the current labels. Requests share the result, so do not modify it."""
        if version is not None:
            self.require_ready()
            return read_index(self.get_index_path(version))
        return _load_current_content(self, self.key, self.revision) if self.revision else self.load_base()

    def load_base(self) -> data.Dataset:
        """Return the content without edits. It is enough to locate an image, and stays cached after an edit."""
        self.require_ready()
        return read_index(self.directory / self.base_index_name)

    def get_class_names(self) -> dict[str, str]:
        """Return each class's current name by its key, which is its original name. Merged classes share a name."""
        names = {key: key for key in self.load_base().classes} | dict(self.class_renames)
        return {key: name for key, name in names.items() if name}

    def get_assigned_splits(self) -> dict[int, int]:
        """Return the split of each image that was first labelled in the app, by image index."""
        return dict(self.edits.filter(split__isnull=False).values_list("image", "split"))  # type: ignore[arg-type]

    def get_excluded_images(self) -> set[int]:
        excluded = self.edits.filter(is_deleted=False, excluded=True).values_list("image", flat=True)
        return {*excluded, *self.missing_image_indices}

    def is_added_file(self, file: str) -> bool:
        return file.startswith(f"{self.directory}/added/")

    def get_file_name(self, image_index: int) -> str:
        """Return the name to show for an image. An added image's storage path is omitted."""
        file = self.load_base().files[image_index]
        return Path(file).name if self.is_added_file(file) else file

    def describe_changed_files(self, version: int | None = None, sample_size: int | None = None) -> str:
        """Describe the labelled images that changed on disk since they were read, or return an empty string."""
        if not self.is_on_server:
            return ""
        labels = self.load(version)
        image_indices = np.flatnonzero(labels.labelled)
        if sample_size:
            image_indices = image_indices[:: len(image_indices) // sample_size + 1]
        changed = changes.find_changed_files(labels, image_indices)
        return changes.describe_changes(labels, changed) if changed or not labels.root.is_dir() else ""

    def require_unchanged(self, version: int | None = None) -> None:
        if description := self.describe_changed_files(version):
            raise InputError(f"{description} Open {self.name} under Datasets, and read the directory again.")

    def get_verified_index_path(self, version: int) -> Path:
        """Return a version's index file, after checking that its images have not changed on disk."""
        self.require_unchanged(version)
        return self.get_index_path(version)


class Edit(models.Model):
    """The labels of one image, which override those in the base index."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="edits", db_index=False)
    image = models.IntegerField()
    labelled = models.BooleanField(default=False)  # if false, the rows are unconfirmed and not ground truth
    excluded = models.BooleanField(default=False)
    rows = models.JSONField(default=list)  # of content.BoxRow
    # Assigned when the image is first labelled. Edits are soft-deleted so that the split persists.
    split = models.SmallIntegerField(null=True, blank=True)
    is_deleted = models.BooleanField(default=False, db_column="withdrawn")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["dataset", "image"], name="edited_once")]


class Version(models.Model):
    """A snapshot of the labels, stored as an ordinary index file that training and evaluation read."""

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="versions", db_index=False)
    number = models.IntegerField()
    revision = models.IntegerField(default=0)  # the dataset's revision when the version was created
    author = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, blank=True, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    changes = models.TextField()
    labelled_count = models.IntegerField(db_column="labelled")
    box_count = models.IntegerField(db_column="boxes")
    class_count = models.IntegerField(db_column="classes")

    class Meta:
        ordering = ["-number"]
        constraints = [models.UniqueConstraint(fields=["dataset", "number"], name="version_once")]

    @property
    def val_digest(self) -> str:
        """Validation scores of two versions are comparable only if this is equal."""
        return content.compute_split_digest(self.dataset.load(self.number), "val")


class DatasetUpdateJob(ImportJob):
    """Adds uploaded images, videos and labels to a dataset, or reads its directory on the server again."""

    parent_directory_name = "intakes"

    dataset = models.ForeignKey(Dataset, models.CASCADE, related_name="update_jobs")
    applied = models.BooleanField(default=False)  # keeps a retry after a crash from applying the update twice

    class Meta:
        db_table = "datasets_intake"
        verbose_name = "dataset update"

    @property
    def workspace(self) -> Path:
        return self.dataset.directory / "added" / self.key


def read_index(path: Path) -> data.Dataset:
    """Load an index through a cache. The key includes the modification time, as a relocation rewrites the file."""
    return _load_index_cached(path, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=8)
def _load_index_cached(path: Path, modified_ns: int) -> data.Dataset:
    return load_index(path)


@lru_cache(maxsize=4)
def _load_current_content(dataset: Dataset, key: str, revision: int) -> data.Dataset:
    """`key` is in the cache key because rows compare by id, and a restored database may reuse an id."""
    return build_current_content(dataset)


def build_current_content(dataset: Dataset) -> data.Dataset:
    """Apply the stored edits to the base index, without caching."""
    edits = dataset.edits.filter(is_deleted=False).values_list("image", "labelled", "excluded", "rows")
    overrides = {image: rows if labelled and not excluded else None for image, labelled, excluded, rows in edits}
    overrides |= dict.fromkeys(dataset.missing_image_indices)
    return content.apply_edits(dataset.load_base(), dataset.get_class_names(), overrides, dataset.get_assigned_splits())
