"""Finds images that a dataset contains more than once, and removes the copies that distort training or scores.

Thumbnails only select candidate pairs, since photos from a fixed camera have equal ones. Each pair is then decoded and
compared.
"""

import posixpath
from collections import defaultdict
from dataclasses import replace

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from detector.data import image_signatures
from detector.data.dataset import SPLITS, Dataset, Kind, Problem, Progress
from detector.data.files.image_validation import ResultCache, map_in_threads
from detector.data.images import UnreadableImageError
from detector.data.neighbours import find_close_pairs, label_components, link_equal_keys
from detector.data.preprocess import compute_resized_size
from detector.data.related_images import parse_sequence_names

CopyIds = NDArray[np.int32]  # (N,) equal for the copies of one image

_TRAIN = SPLITS.index("train")
_CANDIDATE_TOLERANCE = 8  # grey levels between the thumbnails of two images with the same boxes
_BOX_TOLERANCE = 0.005  # as a fraction of a side; at least 1.5 pixels are allowed
# The largest luma difference between two copies at a quarter of their size. Two photos of one chess position differ by
# 16, copies at JPEG quality 30 by 10, and copies that were resized without smoothing by 40. Two photos are labelled
# separately, so equal boxes are evidence of a copy, and raise the tolerance.
_TOLERANCE_DIFFERENT_BOXES = 6
_TOLERANCE_SAME_BOXES = 12
_TOLERANCE_SAME_BOXES_RESIZED = 40
_MIN_CHROMA_TOLERANCE = 24  # lossy formats store chroma at half resolution, and quantize it more coarsely
_FULL_CONTRAST = 96  # luma levels between an image's extremes, below which the tolerances shrink in proportion
_MAX_COMPARISON_SIDE = 512
_PRECHECK_SIDE = 64  # rejects most candidates at a fraction of the cost


def compute_copy_ids(dataset: Dataset, progress: Progress) -> CopyIds:
    """Return ids that are equal for images that are connected by verified copies."""
    pixel_hashes = image_signatures.get_pixel_hashes(dataset.image_signatures)
    is_known = pixel_hashes != 0
    first_indices = np.unique(pixel_hashes, return_index=True)[1]
    pairs = _find_candidate_pairs(dataset, first_indices[is_known[first_indices]])
    edges = [link_equal_keys(pixel_hashes, is_known), pairs[_verify_pairs(dataset, pairs, progress)]]
    return label_components(len(dataset), np.vstack(edges))


def remove_copies(dataset: Dataset, copy_ids: CopyIds, progress: Progress) -> tuple[Dataset, NDArray[np.intp]]:
    """Remove from train the copies of held-out images, and those that repeat another directory with the same boxes.

    Only labelled images are considered. Return the dataset and the indices of the images that it keeps.
    """
    candidates: dict[tuple[int, int], Problem] = {}
    for images in _list_labelled_copies(dataset, copy_ids):
        held_out = images[dataset.splits[images] != _TRAIN]
        largest = max(images.tolist(), key=lambda image: (dataset.sizes[image].prod(), dataset.stamps[image, 0]))
        for image in images[dataset.splits[images] == _TRAIN].tolist():
            file = dataset.files[image]
            is_other_directory = posixpath.dirname(file) != posixpath.dirname(dataset.files[largest])
            if len(held_out):
                original = _find_most_similar(dataset, image, held_out)
                location = f"{dataset.files[original]} in {SPLITS[dataset.splits[original]]}"
                message = f"A copy of {location}. Left out of train, so that no score is of a training image."
                candidates[image, original] = Problem(file, message, Kind.SHARED)
            elif is_other_directory and _have_same_boxes(dataset, image, largest):
                message = f"A copy of {dataset.files[largest]}, with the same boxes. Left out."
                candidates[image, largest] = Problem(file, message, Kind.DUPLICATE)

    # A chain of copies can connect two distinct images, so each image is compared with its original directly.
    pairs = np.array(list(candidates), np.intp).reshape(-1, 2)
    pairs = pairs[~_find_frame_pairs(dataset, pairs)]
    pairs = pairs[_verify_pairs(dataset, pairs, progress)]
    kept_indices = np.delete(np.arange(len(dataset)), pairs[:, 0])
    if len(pairs):
        problems = [candidates[image, original] for image, original in pairs.tolist()]
        dataset = replace(dataset.subset(kept_indices), problems=dataset.problems + problems)
    return dataset, kept_indices


def list_kept_copies(dataset: Dataset, copy_ids: CopyIds, progress: Progress) -> list[Problem]:
    """Report the copies that stay: those within a split may be intended, and benchmarks score those in val and test."""
    pair_list = [(image, images[0]) for images in _list_labelled_copies(dataset, copy_ids) for image in images[1:]]
    pairs = np.array(pair_list, np.intp).reshape(-1, 2)
    pairs = pairs[~_find_frame_pairs(dataset, pairs)]
    problems = []
    for image, original in pairs[_verify_pairs(dataset, pairs, progress)].tolist():
        is_shared = dataset.splits[image] != dataset.splits[original]
        location = f" in {SPLITS[dataset.splits[original]]}" if is_shared else ""
        message = f"A copy of {dataset.files[original]}{location}. Both were kept."
        problems.append(Problem(dataset.files[image], message, Kind.SHARED if is_shared else Kind.DUPLICATE))
    return problems


def _list_labelled_copies(dataset: Dataset, copy_ids: CopyIds) -> list[NDArray[np.intp]]:
    """Return the labelled images of each copy id that has more than one."""
    labelled = np.flatnonzero(dataset.labelled)
    members = defaultdict(list)
    for image in labelled[np.bincount(copy_ids[labelled])[copy_ids[labelled]] > 1].tolist():
        members[copy_ids[image]].append(image)
    return [np.array(images, np.intp) for images in members.values()]


def _find_most_similar(dataset: Dataset, image: int, candidates: NDArray[np.intp]) -> int:
    differences = np.abs(dataset.image_signatures[candidates].astype(np.int16) - dataset.image_signatures[image])
    has_other_hash = differences[:, image_signatures.HASH].any(axis=1)
    return int(candidates[np.argmin(differences[:, image_signatures.APPEARANCE].sum(axis=1) + has_other_hash)])


def _find_frame_pairs(dataset: Dataset, pairs: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return (P,) whether a pair is two frames of one clip. In a still scene, they differ no more than copies do."""
    if not len(pairs):
        return np.zeros(0, bool)
    names = parse_sequence_names(dataset.files)
    pixel_hashes = image_signatures.get_pixel_hashes(dataset.image_signatures)
    have_frame_names = [
        names[first].is_frame and names[first][:2] == names[second][:2] and names[first] != names[second]
        for first, second in pairs.tolist()
    ]
    return np.logical_and(have_frame_names, pixel_hashes[pairs[:, 0]] != pixel_hashes[pairs[:, 1]])


def _find_candidate_pairs(dataset: Dataset, images: NDArray[np.intp]) -> NDArray[np.intp]:
    """Pair each of `images` with the one whose thumbnail is nearest, and with two that also have similar boxes."""
    thumbnails = dataset.image_signatures[images, image_signatures.APPEARANCE]
    box_counts = np.diff(dataset.offsets)
    box_images = dataset.compute_box_images()
    relative_boxes = dataset.boxes / np.tile(dataset.sizes, 2)[box_images].clip(min=1)
    box_sums = np.column_stack([np.bincount(box_images, coordinate, len(dataset)) for coordinate in relative_boxes.T])
    mean_boxes = box_sums / box_counts.clip(min=1)[:, None]
    # Scaled so that another box count, or a mean box that moves by 4 box tolerances, exceeds the candidate tolerance.
    layouts = _CANDIDATE_TOLERANCE * np.column_stack([box_counts % 16 * 2, mean_boxes / (4 * _BOX_TOLERANCE)])
    with_boxes = np.flatnonzero(box_counts[images])
    features = np.hstack([thumbnails, layouts[images]])[with_boxes]
    pairs_by_boxes = with_boxes[find_close_pairs(features, _CANDIDATE_TOLERANCE, 2)]
    pairs_by_thumbnail = find_close_pairs(thumbnails, image_signatures.COPY_TOLERANCE, 1)
    return images[np.unique(np.sort(np.vstack([pairs_by_thumbnail, pairs_by_boxes])), axis=0)]


def _verify_pairs(dataset: Dataset, pairs: NDArray[np.intp], progress: Progress) -> NDArray[np.bool_]:
    """Return (P,) whether each pair of image indices is two copies of one image. Results are cached on disk."""
    pixel_hashes = image_signatures.get_pixel_hashes(dataset.image_signatures)
    is_copy = pixel_hashes[pairs[:, 0]] == pixel_hashes[pairs[:, 1]]
    if is_copy.all():
        return np.asarray(is_copy)
    keys = []
    comparisons = {}
    for first, second in pairs[~is_copy].tolist():
        tolerance = _choose_tolerance(dataset, first, second)
        low_hash, high_hash = sorted(pixel_hashes[[first, second]].tolist())
        keys.append(f"{low_hash:x} {high_hash:x} {tolerance} {dataset.black_level} {dataset.white_level}")
        comparisons[keys[-1]] = (first, second, tolerance)
    cache = ResultCache(dataset.root, "copies", dict[str, bool])
    new_keys = [key for key in comparisons if key not in cache.entries]
    results = map_in_threads(
        lambda key: _compare_pixels(dataset, *comparisons[key]), new_keys, "Comparing similar images", progress, 4
    )
    cache.update(dict(zip(new_keys, results, strict=True)))
    is_copy[~is_copy] = [cache.entries[key] for key in keys]
    return np.asarray(is_copy)


def _compare_pixels(dataset: Dataset, first: int, second: int, luma_tolerance: int) -> bool:
    width, height = dataset.sizes[[first, second]].min(axis=0).tolist()
    tolerances = np.array([luma_tolerance, *[max(luma_tolerance, _MIN_CHROMA_TOLERANCE)] * 2])

    def is_match(side: int, decoded_side: int) -> bool:
        size = compute_resized_size(width, height, side)
        planes = np.stack([_resample_ycbcr(dataset, image, size, decoded_side) for image in (first, second)])
        contrast = np.ptp(planes, axis=(2, 3)).max()
        differences = np.abs(planes[0] - planes[1]).max(axis=(1, 2))
        return bool((differences <= tolerances * min(1, contrast / _FULL_CONTRAST)).all())

    side = min(max(width // 4, height // 4, 8), _MAX_COMPARISON_SIDE)
    try:
        if side > 2 * _PRECHECK_SIDE and not is_match(_PRECHECK_SIDE, 4 * _PRECHECK_SIDE):
            return False
        return is_match(side, 2 * side)
    except UnreadableImageError:  # a file of an earlier import may have been deleted since
        return False


def _resample_ycbcr(dataset: Dataset, image_index: int, size: tuple[int, int], min_side: int) -> NDArray[np.float32]:
    """Return the (3, height, width) luma and chroma planes of an image, resized to `size`."""
    image = dataset.decode(image_index, min_side)
    rgb = PIL.Image.fromarray(image.pixels)
    planes = [rgb, *rgb.convert("YCbCr").split()[1:]]
    return np.stack([image_signatures.resample_plane(image, plane.convert("F"), size, 0.01) for plane in planes])


def _choose_tolerance(dataset: Dataset, first: int, second: int) -> int:
    # An unlabelled image has no boxes to serve as evidence, and it is never removed as a copy.
    is_one_unlabelled = dataset.labelled[first] != dataset.labelled[second]
    if not is_one_unlabelled and not (len(dataset.truth(first).boxes) and _have_same_boxes(dataset, first, second)):
        return _TOLERANCE_DIFFERENT_BOXES
    is_same_size = (dataset.sizes[first] == dataset.sizes[second]).all()
    return _TOLERANCE_SAME_BOXES if is_same_size else _TOLERANCE_SAME_BOXES_RESIZED


def _have_same_boxes(dataset: Dataset, first: int, second: int) -> bool:
    if not np.array_equal(np.sort(dataset.truth(first).labels), np.sort(dataset.truth(second).labels)):
        return False

    def sort_coordinates(image: int) -> NDArray[np.float64]:
        annotations = dataset.truth(image)
        relative_boxes = annotations.boxes / np.tile(dataset.sizes[image], 2)
        return np.sort(relative_boxes + 2 * annotations.labels[:, None], axis=0)  # the offset separates the classes

    tolerance = max(_BOX_TOLERANCE, 1.5 / dataset.sizes[[first, second]].min())
    return bool((np.abs(sort_coordinates(first) - sort_coordinates(second)) <= tolerance).all())
