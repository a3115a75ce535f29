"""Handles archives beside the images. A zip that holds only labels is read as if it had been unpacked there."""

import zipfile

from detector.data.dataset import Kind, Problem, Progress
from detector.data.files import archives, names
from detector.data.files.tree import FileTree, is_system_file, scan_directory
from detector.data.images import IMAGE_SUFFIXES

_LABEL_SUFFIXES = {".xml", ".json", ".jsonl", ".ndjson", ".txt", ".csv"}


def add_label_archives(tree: FileTree, progress: Progress) -> None:
    """Add the files of each zip of labels to `tree`, and report every other archive."""
    archive_files = [file for file in tree.other_files if file.lower().endswith(archives.SUFFIXES)]
    existing_names = set(map(names.get_file_name, tree.other_files)) if archive_files else set()
    for archive in archive_files:
        member_names = _list_member_names(tree, archive)
        suffixes = set(map(names.get_suffix, member_names))
        if member_names and member_names <= existing_names:
            tree.problems.append(Problem(archive, "Not opened, as its files are here already.", Kind.UNUSED))
        elif suffixes & IMAGE_SUFFIXES or not suffixes & _LABEL_SUFFIXES:
            message = "Not opened: only a zip of labels is read beside images. Unpack it if it is part of the dataset."
            tree.problems.append(Problem(archive, message, Kind.UNUSED))
        else:
            directory, problems = archives.unpack_cached([tree.root / archive], progress)
            members = scan_directory(directory, lambda _: False).other_files
            real_paths = {f"{names.strip_suffix(archive)}/{file}": f"{directory}/{file}" for file in members}
            existing_files = set(tree.other_files)
            tree.unpacked_paths |= {file: path for file, path in real_paths.items() if file not in existing_files}
            tree.other_files = sorted(existing_files | real_paths.keys())
            tree.problems += problems


def _list_member_names(tree: FileTree, archive: str) -> set[str]:
    try:
        with zipfile.ZipFile(tree.root / archive) as zip_file:
            return {name for name in map(names.get_file_name, zip_file.namelist()) if name and not is_system_file(name)}
    except OSError, ValueError, NotImplementedError, zipfile.BadZipFile:
        return set()
