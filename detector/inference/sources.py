"""Finds the images and videos that a command line names, and gives each a unique output path."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from detector.data.images import IMAGE_SUFFIXES
from detector.errors import InputError
from detector.video.reader import is_video
from detector.video.suffixes import AMBIGUOUS_SUFFIXES, VIDEO_SUFFIXES

# Ends the stem of each annotated copy, so that a copy never replaces an input and is never read as one.
OUTPUT_MARKER = ".detected"


class MediaFile(NamedTuple):
    path: Path
    is_video: bool
    output_path: Path  # of the annotated copy, relative to the output directory


def find_media(sources: Iterable[Path]) -> list[MediaFile]:
    media_files = []
    used_names = set()
    for source in sources:
        if not source.exists():
            raise InputError(f"{source}: no such file or directory")
        files = list(_walk_directory(source)) if source.is_dir() else [(source, _is_video_file(source))]
        if not files:
            raise InputError(f"{source}: holds no images or videos")
        for path, is_video_file in files:
            directory = path.parent.relative_to(source) if source.is_dir() else Path()
            stem = path.stem
            number = 1
            # Some file systems ignore case.
            while (key := (directory, stem.casefold())) in used_names:
                number += 1
                stem = f"{path.stem}-{number}"
            used_names.add(key)
            output_name = f"{stem}{OUTPUT_MARKER}{'.mp4' if is_video_file else '.jpg'}"
            media_files.append(MediaFile(path, is_video_file, directory / output_name))
    return media_files


def _is_video_file(path: Path) -> bool:
    """A video suffix is enough, so that a damaged video is reported instead of skipped."""
    return path.suffix.lower() in VIDEO_SUFFIXES - AMBIGUOUS_SUFFIXES or (path.is_file() and is_video(path))


def _walk_directory(root: Path) -> Iterator[tuple[Path, bool]]:
    """Yield each image or video below `root`, and whether it is a video."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(f"{error.filename}: the directory cannot be read ({error.strerror})")

    for directory, subdirectories, file_names in os.walk(root, onerror=raise_input_error):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith(".") and name != "__MACOSX")
        for path in (Path(directory, name) for name in sorted(file_names) if not name.startswith(".")):
            if path.stem.endswith(OUTPUT_MARKER):
                continue
            is_video_file = _is_video_file(path)
            if is_video_file or path.suffix.lower() in IMAGE_SUFFIXES:
                yield path, is_video_file
