"""Lists the files of a dataset. Readers open only listed files, so a label file cannot refer to one outside."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from detector.data.dataset import Kind, Problem, Progress, ignore_progress
from detector.data.files import names
from detector.data.limits import MAX_FILES, MAX_LABEL_BYTES
from detector.errors import InputError

type PathFilter = Callable[[Path], bool]  # returns whether a path outside the dataset may be read

CONVERSION_MANIFEST = ".immlab-converted"
_SYSTEM_FILES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini", "node_modules"}
# These directories hold masks under the same names as the images.
_MASK_DIRECTORIES = ("segmentationclass", "segmentationobject", "panoptic_train", "panoptic_val")


@dataclass
class FileTree:
    """The files of a dataset. Paths are relative to `root`, with forward slashes."""

    root: Path
    images: list[str] = field(default_factory=list)
    other_files: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    selected_file: str | None = None  # the file that the user gave, if it was not a directory or an archive
    unpacked_paths: dict[str, str] = field(default_factory=dict)  # the real path of each file that came from a zip

    def read_bytes(self, file: str) -> bytes:
        """Return the content of a label file. Raises OSError, or InputError if it exceeds MAX_LABEL_BYTES."""
        path = self.unpacked_paths.get(file) or f"{self.root}/{file}"
        with open(path, "rb") as stream:  # noqa: PTH123 (a Path for each of 100,000 files is slow)
            if os.fstat(stream.fileno()).st_size > MAX_LABEL_BYTES:
                raise InputError(f"{file}: larger than the limit of {MAX_LABEL_BYTES // 2**30} GB for a label file.")
            return stream.read()

    def list_by_suffix(self, *suffixes: str) -> list[str]:
        return [file for file in self.other_files if names.get_suffix(file) in suffixes]


def is_system_file(name: str) -> bool:
    """Return whether an operating system or editor created the file. An image may start with ".", but not "._"."""
    is_hidden = name.startswith("._") or (name.startswith(".") and not names.has_image_suffix(name))
    return is_hidden or name.lower() in _SYSTEM_FILES


def find_content_root(directory: Path) -> Path:
    """Descend through directories that only wrap one other, so that their names are not parsed as splits."""
    while True:
        children = [child for child in directory.iterdir() if not is_system_file(child.name)]
        if len(children) != 1 or not children[0].is_dir() or children[0].is_symlink():
            return directory
        directory = children[0]


def scan_directory(root: Path, is_allowed: PathFilter, progress: Progress = ignore_progress) -> FileTree:
    tree = FileTree(root)
    _scan_recursively(tree, root, is_allowed, progress)
    return tree


def add_sibling_images(tree: FileTree, is_allowed: PathFilter, progress: Progress) -> FileTree:
    """Return a tree that includes the image directories beside a label directory, as "images/" is to "labels/"."""
    parent = tree.root.parent
    try:
        siblings = [path for path in sorted(parent.iterdir()) if path != tree.root and _is_image_directory(path)]
    except OSError:
        return tree
    sibling_tree = FileTree(parent)
    for directory in siblings:
        if is_allowed(directory.resolve()):
            _scan_recursively(sibling_tree, directory, is_allowed, progress)
    if not sibling_tree.images:
        return tree
    label_files = [f"{tree.root.name}/{file}" for file in tree.other_files]
    split_lists = [file for file in sibling_tree.other_files if file.lower().startswith("imagesets/")]
    return FileTree(parent, sibling_tree.images, label_files + split_lists, tree.problems)


def _is_image_directory(path: Path) -> bool:
    name = path.name.lower()
    has_known_name = name in names.IMAGE_DIRECTORIES or name == "imagesets" or bool(names.parse_split_name(name))
    return has_known_name and path.is_dir()


def _scan_recursively(tree: FileTree, top: Path, is_allowed: PathFilter, progress: Progress) -> None:
    prefix_length = len(os.fspath(tree.root).rstrip("/")) + 1
    real_top = top.resolve()
    pending = [os.fspath(top)]
    pending_links: list[str] = []
    visited: set[str] = set()
    while pending or pending_links:
        # Links are visited last, so that a directory that is reachable both ways is listed under its real name.
        directory = (pending or pending_links).pop()
        if (real_path := os.path.realpath(directory)) in visited:
            continue
        visited.add(real_path)
        for entry in _list_entries(tree, directory, directory[prefix_length:]):
            file = entry.path[prefix_length:]
            if reason := _find_skip_reason(entry, real_top, is_allowed):
                display_name = os.fsencode(file).decode(errors="replace")
                tree.problems.append(Problem(display_name, f"Skipped: {reason}.", Kind.UNUSED))
            elif entry.is_file():
                (tree.images if names.has_image_suffix(entry.name) else tree.other_files).append(file)
            elif entry.is_dir() and not entry.name.lower().startswith(_MASK_DIRECTORIES):
                (pending_links if entry.is_symlink() else pending).append(entry.path)
        if (file_count := len(tree.images) + len(tree.other_files) + len(visited)) > MAX_FILES:
            raise InputError(f"{top}: holds more than the limit of {MAX_FILES:,} files.")
        progress("Listing files", file_count, None)
    tree.images.sort()
    tree.other_files.sort()


def _list_entries(tree: FileTree, directory: str, relative_path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as listing:
            entries = list(listing)
    except OSError as error:
        tree.problems.append(Problem(relative_path, f"The directory cannot be read ({error.strerror}).", Kind.UNUSED))
        return []
    if relative_path and any(entry.name == CONVERSION_MANIFEST for entry in entries):
        tree.problems.append(Problem(relative_path, "Skipped: a copy written by immlab convert.", Kind.UNUSED))
        return []
    return [entry for entry in entries if not is_system_file(entry.name)]


def _find_skip_reason(entry: os.DirEntry[str], top: Path, is_allowed: PathFilter) -> str | None:
    if not entry.name.isascii() and any("\ud800" <= character <= "\udfff" for character in entry.name):
        return "its name is not UTF-8. Rename it"
    if not entry.is_symlink():
        return None
    if not os.path.exists(entry.path):  # noqa: PTH110
        return "a link whose target does not exist"
    target = Path(entry.path).resolve()
    if top.is_relative_to(target):
        return "a link to a directory that contains the dataset"
    return None if target.is_relative_to(top) or is_allowed(target) else "a link that leads outside the dataset"
