"""Turns the path that a user gives (a directory, an archive or an annotation file) into a FileTree."""

from pathlib import Path

from detector.data.dataset import Progress
from detector.data.files import archives
from detector.data.files.tree import FileTree, PathFilter, add_sibling_images, find_content_root, scan_directory
from detector.data.images import IMAGE_SUFFIXES
from detector.errors import InputError


def open_source(
    path: Path, workspace: Path | None, is_allowed: PathFilter, progress: Progress, *, scan_siblings: bool = True
) -> FileTree:
    """List the files of the dataset at `path`. Raises InputError or OSError.

    workspace: the directory that archives are unpacked into. If None, the cache is used.
    scan_siblings: if False and `path` is an annotation file, the tree holds that file only.
    """
    if not path.exists():
        raise InputError(f"{path}: no such file or directory.")
    if path.is_file() and archives.is_archive(path):
        return _open_archives([path], workspace, progress)
    if not path.is_dir() and (not path.is_file() or path.suffix.lower() in (*IMAGE_SUFFIXES, ".rar", ".7z")):
        raise InputError(f"{path}: not a directory, a zip or tar archive, or an annotation file.")
    if path.is_file() and not scan_siblings:
        return FileTree(path.parent, other_files=[path.name], selected_file=path.name)

    directory = find_content_root(path.resolve()) if path.is_dir() else path.parent.resolve()
    tree = scan_directory(directory, is_allowed, progress)
    archive_paths = [directory / file for file in tree.other_files if file.lower().endswith(archives.SUFFIXES)]
    if path.is_dir() and archive_paths and not tree.images and not tree.list_by_suffix(".json", ".xml"):
        return _open_archives(archive_paths, workspace, progress)
    if not tree.images:
        tree = add_sibling_images(tree, is_allowed, progress)
    if path.is_file():
        tree.selected_file = (directory / path.name).relative_to(tree.root).as_posix()
    return tree


def _open_archives(archive_paths: list[Path], workspace: Path | None, progress: Progress) -> FileTree:
    if workspace:
        directory = workspace / "files"
        problems = archives.unpack_archives(archive_paths, directory, progress)
    else:
        directory, problems = archives.unpack_cached(archive_paths, progress)
    tree = scan_directory(find_content_root(directory), lambda _: False, progress)
    tree.problems += problems
    return tree
