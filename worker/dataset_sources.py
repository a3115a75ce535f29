"""Reads the source of an import job: a server path, an upload, a download or the synthetic dataset."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from detector.data import health, synthetic
from detector.data.dataset import Dataset, Kind, Problem, Progress
from detector.data.files import archives, download
from detector.data.images import IMAGE_SUFFIXES, encode_jpeg
from detector.data.loading import load_dataset
from detector.errors import InputError
from detector.video.suffixes import VIDEO_SUFFIXES
from webapp.core.access import resolve_server_path
from webapp.datasets.models import ImportJob, Source

MAX_FRAME_COUNT = 20_000  # for each video
_TIME_TOLERANCE = 1e-6  # seconds


def read_source(job: ImportJob, workspace: Path, progress: Progress, existing: Dataset | None = None) -> Dataset:
    """Load the job's source. If an upload has only label files, they are matched to the images of `existing`."""
    if job.source == Source.UPLOAD:
        return _read_upload(job, progress, existing)
    return load_dataset(
        _resolve_path(job, progress),
        unlabelled=True,
        progress=progress,
        workspace=workspace,
        allowed=partial(_is_path_allowed, job),
        trust_index=False,
    )


def remove_uploaded_archives(job: ImportJob, content: Dataset) -> None:
    """Free the space of an upload's archives, once `content` has been read from their unpacked files."""
    if job.source != Source.UPLOAD:
        return
    if not content.root.is_relative_to(job.upload_path.parent.resolve()):
        shutil.rmtree(job.upload_path.parent, ignore_errors=True)
    elif job.upload_path.is_dir():
        for archive in _list_archives(job.upload_path):
            archive.unlink()


def _resolve_path(job: ImportJob, progress: Progress) -> Path:
    if job.source == Source.DOWNLOAD:
        return download.download(job.location, job.directory / job.location, progress)
    if job.source == Source.SYNTHETIC:
        progress("Drawing shapes", 0, None)
        return synthetic.generate_dataset(job.directory / "shapes")
    path = Path(job.location)
    if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file():
        _extract_frames(path, job.workspace / "frames", job.frame_seconds, progress)
        return job.workspace / "frames"
    return path


def _is_path_allowed(job: ImportJob, path: Path) -> bool:
    """Follow a link, or a neighbouring image directory, only to a path that the user could have imported."""
    try:
        return job.source == Source.PATH and job.owner is not None and bool(resolve_server_path(job.owner, str(path)))
    except InputError:
        return False


def _read_upload(job: ImportJob, progress: Progress, existing: Dataset | None) -> Dataset:
    directory, archive_problems = _unpack_upload(job, progress)
    video_problems = _replace_videos_with_frames(directory, job.frame_seconds, progress)
    linked_paths = _link_existing_images(directory, existing) if existing else set()
    is_single_file = job.upload_path.parent == directory and not linked_paths
    try:
        content = load_dataset(
            job.upload_path if is_single_file else directory,
            unlabelled=True,
            progress=progress,
            workspace=job.workspace,
            allowed=linked_paths.__contains__,
            trust_index=False,
        )
    except InputError as error:
        if video_problems:
            raise InputError(f"{video_problems[0].file}: {video_problems[0].message}") from None
        # Name the upload, and not the path at which it is stored.
        message = str(error).replace(f"{job.workspace}/upload/", "").replace(str(directory), job.location)
        raise InputError(message) from None
    if linked_paths and not content.labelled.any():
        raise InputError(f"{job.location}: the upload has neither images nor labels.")
    return replace(content, problems=health.sort_problems(content.problems + archive_problems + video_problems))


def _list_archives(upload_path: Path) -> list[Path]:
    if upload_path.is_file():
        return [upload_path] if archives.is_archive(upload_path) else []
    return sorted(path for path in upload_path.iterdir() if path.name.lower().endswith(archives.SUFFIXES))


def _unpack_upload(job: ImportJob, progress: Progress) -> tuple[Path, list[Problem]]:
    """Return the directory that has all the uploaded and unpacked files, and the findings of unpacking."""
    upload_path = job.upload_path
    archive_paths = _list_archives(upload_path)
    if not archive_paths:
        return upload_path if upload_path.is_dir() else upload_path.parent, []
    if upload_path.is_dir() and len(archive_paths) < len(list(upload_path.iterdir())):
        return upload_path, archives.unpack_archives(archive_paths, upload_path / "unpacked", progress)
    return job.workspace / "files", archives.unpack_archives(archive_paths, job.workspace / "files", progress)


def _replace_videos_with_frames(directory: Path, interval_seconds: float, progress: Progress) -> list[Problem]:
    """Return a finding for each video that cannot be read to its end. The frames before the error are kept."""
    problems = []
    for video in sorted(path for path in directory.rglob("*") if path.suffix.lower() in VIDEO_SUFFIXES):
        if video.is_file():
            try:
                _extract_frames(video, video.parent, interval_seconds, progress)
            except InputError as error:
                message = str(error).removeprefix(f"{video.name}: ")
                problems.append(Problem(video.relative_to(directory).as_posix(), message, Kind.IMAGE))
            video.unlink()
    return problems


def _extract_frames(video: Path, output_directory: Path, interval_seconds: float, progress: Progress) -> None:
    """Write a JPEG for every `interval_seconds` of the video, named by its frame number."""
    from detector.video.reader import read_video  # PyAV is slow to import

    output_directory.mkdir(exist_ok=True)
    with read_video(video, video.name) as reader:
        expected_count = (reader.seconds or 0) * min(1 / interval_seconds, float(reader.rate))
        written_count = 0
        next_time = 0.0
        for frame_index, frame in enumerate(reader):
            progress(f"Extracting frames from {video.name}", int(frame.time), int(reader.seconds or 0))
            if max(written_count, expected_count) > MAX_FRAME_COUNT:
                raise InputError(
                    f"{video.name}: frame_seconds={interval_seconds:g} would give over {MAX_FRAME_COUNT:,} frames. "
                    "Choose a longer interval."
                )
            if frame.time >= next_time - _TIME_TOLERANCE:
                path = output_directory / f"{video.name}-{frame_index:06}.jpg"
                path.write_bytes(encode_jpeg(frame.pixels, quality=95))
                written_count += 1
                next_time = ((frame.time + _TIME_TOLERANCE) // interval_seconds + 1) * interval_seconds


def _link_existing_images(directory: Path, existing: Dataset) -> set[Path]:
    """If `directory` has files but no images, link the images of `existing` into it, and return the links' targets.

    Where label files are named after images, only those images are linked, so no other can be taken for background.
    """
    files = [path for path in directory.rglob("[!.]*") if path.is_file() and not path.is_symlink()]
    if not files or any(path.suffix.lower() in IMAGE_SUFFIXES for path in files):
        return set()
    label_stems = {path.stem for path in files}
    image_paths = [path for path in map(existing.path, range(len(existing))) if path.is_file()]
    image_paths = [path for path in image_paths if path.stem in label_stems] or image_paths
    for path in image_paths:
        link = directory / "images" / path.relative_to(existing.root if path.is_relative_to(existing.root) else "/")
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(path)
    return {path.resolve() for path in image_paths}
