"""The jobs that import a dataset and that update one. They read and check the files, and write an index."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from detector import storage
from detector.data.files import changes
from detector.data.index import load_index, save_index
from detector.errors import InputError
from webapp.datasets import editing, index_merging, versions
from webapp.datasets.figures import write_overview
from webapp.datasets.models import Dataset, DatasetUpdateJob, ImportJob, Source
from webapp.jobs.attempts import Attempt
from worker.dataset_sources import read_source, remove_uploaded_archives
from worker.registry import register_job_task


@register_job_task(Dataset)
def import_dataset(attempt: Attempt[Dataset]) -> None:
    dataset = attempt.job
    progress = partial(_report_progress, attempt)
    try:
        _prepare_workspace(dataset)
        # An attempt that crashed after this step may already have removed the upload.
        if not dataset.index_path.exists():
            content = read_source(dataset, dataset.workspace, progress)
            if not content.labelled.all():
                content = index_merging.report_copies(content, progress)
            save_index(content, dataset.index_path)
        content = load_index(dataset.index_path)
        write_overview(dataset, content)
    except Exception:
        if not attempt.lost:
            shutil.rmtree(dataset.directory, ignore_errors=True)
        raise
    remove_uploaded_archives(dataset, content)
    with attempt.open_transaction():
        attempt.save(
            format=content.format,
            image_count=len(content),
            unlabelled_count=int((~content.labelled).sum()),
            box_count=len(content.boxes),
            class_count=len(content.classes),
            problem_count=len(content.problems),
        )
        versions.create_first_version(dataset)


@register_job_task(DatasetUpdateJob)
def update_dataset(attempt: Attempt[DatasetUpdateJob]) -> None:
    job = attempt.job
    if job.applied:
        return
    try:
        _prepare_workspace(job)
        if job.source == Source.UPLOAD:
            _apply_upload(attempt)
        else:
            _apply_reread(attempt)
    except Exception:
        if not attempt.lost and not job.applied:
            shutil.rmtree(job.workspace, ignore_errors=True)
        raise


def _prepare_workspace(job: ImportJob) -> None:
    """Create the workspace, and remove the partial files that a killed attempt left in it."""
    job.workspace.mkdir(parents=True, exist_ok=True)
    for directory in (job.workspace, job.upload_path):
        if directory.is_relative_to(job.workspace):  # for a server path, upload_path is the user's directory
            for path in directory.glob(".*.partial*"):
                storage.remove(path)


def _apply_upload(attempt: Attempt[DatasetUpdateJob]) -> None:
    job = attempt.job
    dataset = job.dataset
    progress = partial(_report_progress, attempt)
    base = dataset.load_base()
    upload = read_source(job, job.workspace, progress, existing=base)
    merged, uploaded_boxes = index_merging.merge_upload(base, upload, dataset.get_assigned_splits(), progress)
    has_new_images = len(merged) > len(base)
    with versions.supersede_edits(job.owner, dataset):
        changed_count = editing.store_uploaded_boxes(dataset, uploaded_boxes)
        if not has_new_images and not changed_count:
            raise InputError(
                f"{job.location}: {dataset.name} has all of these images already, and the upload has no new labels "
                "for them. To undo edits, go back to an earlier version."
            )
        versions.set_base_index(dataset, merged)
        editing.assign_missing_splits(dataset, list(uploaded_boxes))
        versions.create_version(job.owner, dataset, f"Uploaded {job.location}")
        attempt.save(applied=True)
    if has_new_images:
        remove_uploaded_archives(job, upload)
    else:
        shutil.rmtree(job.workspace, ignore_errors=True)


def _apply_reread(attempt: Attempt[DatasetUpdateJob]) -> None:
    job = attempt.job
    dataset = job.dataset
    progress = partial(_report_progress, attempt)
    # Images embedded in a directory's label files are extracted to the same paths as before, and so are recognised.
    workspace = dataset.directory if Path(job.location).is_dir() else job.workspace
    base = dataset.load_base()
    reread = read_source(job, workspace, progress)
    merged, missing_indices = index_merging.merge_reread(base, reread, dataset.get_assigned_splits(), progress)
    if len(missing_indices) == len(base):
        raise InputError(f"{job.location} has none of the images of {dataset.name}. Add it as a new dataset.")
    edited_indices = np.array(dataset.edits.values_list("image", flat=True), np.intp)
    relocated_base = replace(base, root=merged.root, files=merged.files[: len(base)])
    changed = changes.find_changed_files(relocated_base, edited_indices, progress)
    if not base.root.is_dir():
        versions.relocate_versions(dataset, base.root, merged.root)
    with versions.supersede_edits(job.owner, dataset):
        versions.set_base_index(dataset, merged)
        dataset.missing_image_indices = [
            image_index for image_index in missing_indices if not dataset.is_added_file(merged.files[image_index])
        ]
        dataset.location = job.location
        dataset.read_count += 1
        for image_index, change in changed.items():
            if change == changes.REPLACED:  # its boxes were drawn on different pixels
                dataset.edits.filter(image=image_index).update(is_deleted=True)
        versions.create_version(job.owner, dataset, "Read the directory again")
        attempt.save(applied=True)


def _report_progress(attempt: Attempt[Any], description: str, completed: int, total: int | None) -> None:
    attempt.report_progress(completed / total if total else None, description)
