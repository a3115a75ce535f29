"""Reads splits that are given apart from the labels: VOC's ImageSets, Darknet's train.txt and data.yaml's paths."""

from collections import defaultdict
from collections.abc import Container

from detector.data.dataset import Kind, Problem
from detector.data.files import names
from detector.data.files.finder import ImageFinder
from detector.data.files.tree import FileTree
from detector.data.formats.parsing import LabelFileError, decode_lines
from detector.data.formats.yolo_classes import ClassList
from detector.data.labels.raw import SplitLists
from detector.errors import InputError


def read_split_lists(tree: FileTree, finder: ImageFinder, configs: list[ClassList]) -> SplitLists:
    split_lists = SplitLists()
    list_files: dict[str, str] = {}  # the split of each
    images_by_directory = _group_by_ancestor(tree.images) if any(config.splits for config in configs) else {}
    text_files = set(tree.list_by_suffix(".txt"))
    # Only the first configuration of each directory is used.
    for config in {names.get_directory(item.file): item for item in reversed(configs) if item.splits}.values():
        for split, paths in config.splits.items():
            for path in paths:
                if names.get_suffix(path) == ".txt":
                    if file := _resolve_path(path, config.file, text_files):
                        list_files.setdefault(file, split)
                elif (directory := _resolve_path(path, config.file, images_by_directory)) is not None:
                    for image in images_by_directory[directory]:
                        split_lists.splits[image].add(split)
    for file, split in (_find_conventional_lists(tree, finder) | list_files).items():
        _read_list_file(file, split, tree, finder, split_lists)
    return split_lists


def _find_conventional_lists(tree: FileTree, finder: ImageFinder) -> dict[str, str]:
    """Return the text files that are named after a split, each with that split."""
    list_files = {}
    for file in tree.list_by_suffix(".txt"):
        split = names.parse_split_name(names.get_stem(file))
        if split and ("imagesets/" in file.lower() or not finder.is_sidecar(file)):
            list_files[file] = split
    # The lists beside VOC's Main directory (Segmentation, Layout, Action) are subsets for other tasks.
    main_files = {file for file in list_files if names.get_directory(file).lower().endswith("main")}
    main_parents = {names.get_directory(names.get_directory(file)) for file in main_files}
    return {
        file: split
        for file, split in list_files.items()
        if file in main_files or names.get_directory(names.get_directory(file)) not in main_parents
    }


def _group_by_ancestor(images: list[str]) -> dict[str, list[str]]:
    images_by_directory = defaultdict(list)
    for image in images:
        for directory in names.list_ancestors(names.get_directory(image)):
            images_by_directory[directory].append(image)
    return dict(images_by_directory)


def _resolve_path(path: str, config_file: str, existing_paths: Container[str]) -> str | None:
    """Resolve a path from any machine to its longest suffix that exists beside or above `config_file`."""
    parts = [part for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    for start in range(len(parts)):
        suffix = "/".join(parts[start:])
        if start and suffix.lower() in names.IMAGE_DIRECTORIES and names.find_split_in_path("/".join(parts[-2:])):
            break  # a missing "valid/images" must not resolve to "images"
        for base in names.list_ancestors(names.get_directory(config_file)):
            if (candidate := f"{base}/{suffix}".lstrip("/")) in existing_paths:
                return candidate
    return None


def _read_list_file(file: str, split: str, tree: FileTree, finder: ImageFinder, split_lists: SplitLists) -> None:
    try:
        lines = decode_lines(tree.read_bytes(file))
    except (LabelFileError, OSError) as error:
        raise InputError(f"{file}: {error}.") from None
    for line_number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            continue
        # A flag or the path of a label file may follow the image's name.
        image = finder.find_image(line.strip().strip('"'), file, split) or finder.find_image(
            line.split()[0], file, split
        )
        if image is None:
            message = f"line {line_number}: the image {line.strip()[:200]} was not found."
            split_lists.problems.append(Problem(file, message, Kind.IMAGE))
            continue
        split_lists.splits[image].add(split)
        if split.startswith("train"):
            split_lists.exhaustive_lists[names.get_directory(image)] = file
