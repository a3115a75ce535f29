"""Loads and validates a dataset. The pages, the API and every command use this one entry point."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from detector import paths
from detector.data import colours, groups, health, image_signatures, index
from detector.data.dataset import Dataset, Kind, Problem, Progress, ignore_progress
from detector.data.files import changes, names
from detector.data.files.finder import ImageFinder
from detector.data.files.image_validation import ImageCheck, check_images
from detector.data.files.sources import open_source
from detector.data.files.tree import FileTree, PathFilter
from detector.data.formats import coco
from detector.data.formats.registry import FORMAT_NAMES, ReadResult, is_annotation_file, read_labels
from detector.data.formats.split_lists import read_split_lists
from detector.data.labels import box_validation, merging
from detector.data.labels import unlabelled as unlabelled_images
from detector.data.labels.builder import DatasetBuilder
from detector.data.labels.raw import SplitLists
from detector.data.labels.split_assignment import assign_declared_splits
from detector.errors import InputError


def load_dataset(
    path: Path | str,
    *,
    need_images: bool = True,
    for_training: bool = True,
    unlabelled: bool = False,
    progress: Progress | None = None,
    workspace: Path | None = None,
    allowed: PathFilter = lambda _: True,
    trust_index: bool = True,
) -> Dataset:
    """Read a directory, an archive, an annotation file or a saved index. Raises InputError if it has no usable box.

    Images without usable labels are in the result, with `labelled` False.

    need_images: if False, an annotation file, or a dataset with no images, is taken exactly as written. Nothing is
        clipped and no split is made, so that scores equal those of the benchmark's own tools.
    for_training: if False, a dataset that is all val or test stays so.
    unlabelled: if True, a dataset without any box is accepted, unless its label files are broken.
    workspace: the directory that archives are unpacked into. If None, the cache is used.
    allowed: returns whether a path outside `path` may be read, through a link or as an image directory beside it.
    trust_index: if False, a saved index is not read, because it can name any file on the machine.
    """
    path = Path(path).expanduser().absolute()
    progress = progress or ignore_progress
    if path.suffix == index.SUFFIX and trust_index:
        dataset = index.load_index(path)
        return _verify_images(dataset, progress) if need_images else dataset
    try:
        scan_siblings = need_images or not is_annotation_file(path.name)
        tree = open_source(path, workspace, allowed, progress, scan_siblings=scan_siblings)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    finder = ImageFinder(tree.images)
    result = read_labels(tree, finder, (workspace or paths.get_cache_directory("archives")) / "embedded", progress)
    is_single_file = is_annotation_file(tree.selected_file)
    require_boxes = not unlabelled or is_single_file or not tree.images
    for labels in result.formats:
        # pycocotools scores every image that a COCO file lists.
        if need_images or tree.images or labels.format != coco.FORMAT:
            unlabelled_images.mark_unfinished_files(labels)
    builder = _merge_labels(path, tree, result, require_boxes)
    if not builder.entries:
        builder.problems += result.unsupported_files
        return _build_unlabelled_dataset(path, builder, tree, progress)
    split_lists = SplitLists() if is_single_file else read_split_lists(tree, finder, result.class_lists)
    default_split = names.parse_split_name(tree.root.name)
    if not need_images and not any(entry.image or entry.is_normalized for entry in builder.entries):
        assign_declared_splits(builder, split_lists, default_split)
        return _build_without_images(builder, tree.root)

    _require_some_image(path, builder)
    merging.drop_missing_images(builder, finder)
    unlabelled_images.mark_unreadable_sidecars(builder, finder)
    if not is_single_file:
        unlabelled_images.add_unmentioned_images(builder, tree.images, split_lists)
    builder.problems += split_lists.problems
    assign_declared_splits(builder, split_lists, default_split)
    merging.deduplicate_entries(builder)
    checks = _drop_unreadable_images(builder, tree.root, progress)
    box_validation.validate_boxes(builder, checks)
    unlabelled_images.mark_images_without_usable_boxes(builder)
    if not all(entry.is_labelled for entry in builder.entries):
        builder.problems += result.unsupported_files  # they may hold the missing labels
    _require_some_box(path, builder, require_boxes)

    dataset = _build_with_images(builder, tree.root, checks)
    digests = [check.digest for check in checks]
    dataset = groups.prepare_splits(dataset, digests, for_training=for_training, progress=progress)
    return replace(dataset, problems=health.sort_problems(dataset.problems + health.list_class_problems(dataset)))


def load_unlabelled_images(path: Path | str, progress: Progress = ignore_progress) -> Dataset:
    """Read the images of a directory or an archive as unlabelled, and ignore any label files among them."""
    path = Path(path).expanduser().absolute()
    tree = open_source(path, None, lambda _: True, progress)
    if not tree.images:
        raise InputError(f"{path}: holds no images.")
    return _build_unlabelled_dataset(path, DatasetBuilder(), tree, progress)


def _verify_images(dataset: Dataset, progress: Progress) -> Dataset:
    """Return a stored dataset with all its signatures. Raises InputError if a labelled image has changed."""
    if changed := changes.find_changed_files(dataset, np.flatnonzero(dataset.labelled), progress):
        raise InputError(
            f"{changes.describe_changes(dataset, changed)} Put the images back, or read the directory again."
        )
    unsigned_images = np.flatnonzero(
        dataset.labelled & (image_signatures.get_pixel_hashes(dataset.image_signatures) == 0)
    )
    if not len(unsigned_images):
        return dataset
    signatures = dataset.image_signatures.copy()
    checks = check_images(dataset.root, [dataset.files[image] for image in unsigned_images], progress)
    signatures[unsigned_images] = image_signatures.stack_signatures([check.signature for check in checks])
    return groups.assign_groups(replace(dataset, image_signatures=signatures), progress)


def _merge_labels(path: Path, tree: FileTree, result: ReadResult, require_boxes: bool) -> DatasetBuilder:
    builder = merging.merge_formats(result.formats)
    for labels, problem in result.fatal_problems:
        if not builder.entries or labels.format in builder.format.split(" + "):
            raise _make_error(path, "", [problem])
    builder.problems += tree.problems + result.problems + [problem for _, problem in result.fatal_problems]
    if not builder.entries and (require_boxes or any(problem.kind == Kind.LABEL for problem in builder.problems)):
        causes = sorted(builder.problems, key=lambda problem: problem.kind == Kind.CLASS) + result.unsupported_files
        raise _make_error(path, f"no boxes in {FORMAT_NAMES} format were found.", causes)
    return builder


def _require_some_image(path: Path, builder: DatasetBuilder) -> None:
    if not any(entry.image for entry in builder.entries):
        raise InputError(
            f"{path}: none of the {len(builder.entries):,} images that the {builder.format} labels name was found, "
            f"such as {builder.entries[0].name}. Put them in the same directory or archive, or in a directory called "
            '"images" beside the labels.'
        )


def _require_some_box(path: Path, builder: DatasetBuilder, require_boxes: bool) -> None:
    """Raise InputError if no box is left. Without `require_boxes`, only if labels or images were lost."""
    were_lost = any(problem.kind in (Kind.IMAGE, Kind.LABEL, Kind.DROPPED) for problem in builder.problems)
    if not len(builder.rows) and (require_boxes or were_lost):
        causes = [item for item in health.sort_problems(builder.problems) if item.kind not in (Kind.SHARED, Kind.CLASS)]
        raise _make_error(path, f"the {builder.format} labels hold no usable box.", causes)


def _make_error(path: Path, summary: str, causes: list[Problem]) -> InputError:
    """Return an error with the path, `summary` and the first of `causes`."""
    parts = [summary] if summary else []
    for cause in causes[:1]:
        parts.append(
            cause.message if names.get_file_name(cause.file) == path.name else f"{cause.file}: {cause.message}"
        )
    return InputError(f"{path}: {' '.join(parts)}")


def _drop_unreadable_images(builder: DatasetBuilder, root: Path, progress: Progress) -> list[ImageCheck]:
    """Remove and report the entries whose image cannot be decoded. Return the ImageCheck of each remaining entry."""
    checks = check_images(root, [entry.image or "" for entry in builder.entries], progress)
    for entry, check in zip(builder.entries, checks, strict=True):
        if check.error:
            outcome = "Left out with its boxes" if entry.is_labelled else "Left out"
            message = f"{check.error[0].upper()}{check.error[1:]}. {outcome}."
            builder.problems.append(Problem(entry.image or "", message, Kind.IMAGE))
    builder.filter_entries([not check.error for check in checks])
    return [check for check in checks if not check.error]


def _build_unlabelled_dataset(path: Path, builder: DatasetBuilder, tree: FileTree, progress: Progress) -> Dataset:
    """Return all images of `tree` as unlabelled. `builder` has problems but no entries."""
    builder.entries = list(map(unlabelled_images.make_unlabelled_entry, tree.images))
    assign_declared_splits(builder, SplitLists(), None)
    checks = _drop_unreadable_images(builder, tree.root, progress)
    if not checks:
        raise _make_error(path, "none of the images can be read.", health.sort_problems(builder.problems))
    dataset = groups.assign_groups(_build_with_images(builder, tree.root, checks), progress)
    return replace(dataset, problems=health.sort_problems(dataset.problems))


def _build_without_images(builder: DatasetBuilder, root: Path) -> Dataset:
    box_validation.drop_non_finite_boxes(builder)
    box_validation.resolve_box_convention(builder, box_validation.get_declared_sizes(builder))
    unlabelled_images.mark_images_without_usable_boxes(builder)
    builder.problems = health.sort_problems(builder.problems)
    return builder.build_dataset(root, [(entry.width, entry.height) for entry in builder.entries])


def _build_with_images(builder: DatasetBuilder, root: Path, checks: list[ImageCheck]) -> Dataset:
    dataset = builder.build_dataset(root, [(check.width, check.height) for check in checks])
    dataset = replace(
        dataset,
        image_signatures=image_signatures.stack_signatures([check.signature for check in checks]),
        stamps=np.array([check.stamp[:2] for check in checks], np.int64),
    )
    peaks = {file: check.peak for file, check in zip(dataset.files, checks, strict=True) if check.peak is not None}
    if not peaks:
        return dataset
    floor = min((check.floor for check in checks if check.floor is not None), default=0.0)
    black_level, white_level = colours.choose_levels(floor, max(peaks.values()))
    problems = dataset.problems + health.list_dark_image_problems(peaks, white_level, black_level)
    return replace(dataset, black_level=black_level, white_level=white_level, problems=problems)
