"""Groups related images by their file names and signatures, without opening a file.

Versions of one source image are always in one group. So are the images of one scene or clip, unless that would put
nearly all images in one group: then the scene is cut into contiguous segments, so that a split is still possible.
"""

import itertools
import re
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.data import image_signatures
from detector.data.dataset import Dataset
from detector.data.neighbours import find_close_pairs, label_components, link_equal_keys

# The cosine similarity of two thumbnails' gradients. That of unrelated photos is near 0, and below 0.75 for a photo's
# best match among thousands. That of two views of one scene is near 1.
_MIN_SIMILARITY = 0.9
_MIN_CONSECUTIVE_SIMILARITY = 0.7  # consecutive file numbers are evidence too
_MIN_CONTRAST = 8  # grey levels between a thumbnail's extremes, below which it is mostly rounding error
_NOISE_GRADIENT = 2  # grey levels
_NEIGHBOUR_COUNT = 3
_BATCH_SIZE = 8192
_MAX_GROUP_FRACTION = 0.8  # above it, the other images are too few for val
_SEGMENT_COUNT = 5
_MAX_COPY_COUNT = 20  # more distinct images that pass as copies of each other are the frames of a slow scene

_ROBOFLOW_MARKER = ".rf."  # in "SOURCE.rf.HASH.jpg", the name of each augmented version
_LAST_NUMBER = re.compile(r"(.*?)(\d{1,18})(\D*)", re.DOTALL | re.ASCII)
_CLIP_PREFIX = re.compile(r"(frames?|[._-](mp4|mov|avi|mkv|webm|mpg|mpeg|wmv|m4v))[ ._#/-]*$", re.IGNORECASE)
_SPLIT_DIRECTORY = re.compile(r"(?<![^/])(train|val|valid|validation|test)(ing)?\d*/", re.IGNORECASE)


class NumberedName(NamedTuple):
    """A file name split at its last number. The names of a sequence differ only in `number`."""

    prefix: str
    suffix: str
    number: int

    @property
    def is_frame(self) -> bool:
        return bool(_CLIP_PREFIX.search(self.prefix[-32:]))


def parse_numbered_name(file: str) -> NumberedName:
    """Split a path at the last number of its stem. `number` is -1 if the stem has none."""
    directory, separator, name = file.rpartition("/")
    stem = name.partition(_ROBOFLOW_MARKER)[0] if _ROBOFLOW_MARKER in name else name.rpartition(".")[0]
    if match := _LAST_NUMBER.fullmatch(stem):
        return NumberedName(directory + separator + match[1], match[3], int(match[2]))
    return NumberedName(file, "", -1)


def parse_sequence_names(files: list[str]) -> list[NumberedName]:
    """Parse each path so that a sequence that was distributed over split directories has one prefix.

    If two splits use the same number, each has its own sequence, and the directory stays in the prefix.
    """
    names = [parse_numbered_name(file) for file in files]
    merged_prefixes = {prefix: _SPLIT_DIRECTORY.sub("", prefix) for prefix in {name.prefix for name in names}}
    counts = Counter(name._replace(prefix=merged_prefixes[name.prefix]) for name in set(names))
    ambiguous_prefixes = {name.prefix for name, count in counts.items() if count > 1}
    return [
        name if (prefix := merged_prefixes[name.prefix]) in ambiguous_prefixes else name._replace(prefix=prefix)
        for name in names
    ]


def compute_group_ids(dataset: Dataset, copy_ids: NDArray[np.int32] | None = None) -> NDArray[np.int32]:
    """Return (N,) ids that are equal for related images. `copy_ids` is the result of `duplicates.find_groups`."""
    image_count = len(dataset)
    pixel_hashes = image_signatures.get_pixel_hashes(dataset.image_signatures)
    names = parse_sequence_names(dataset.files)
    order = np.array(sorted(range(image_count), key=names.__getitem__), np.intp)

    version_edges = np.vstack([link_equal_keys(pixel_hashes, pixel_hashes != 0), _link_augmented(dataset.files)])
    scene_edges = np.vstack([_link_similar(dataset), _link_consecutive(dataset, names, order)])
    if copy_ids is not None:
        first_indices = np.unique(pixel_hashes, return_index=True)[1]
        is_slow_scene = np.bincount(copy_ids[first_indices], minlength=image_count)[copy_ids] > _MAX_COPY_COUNT
        version_edges = np.vstack([version_edges, link_equal_keys(copy_ids, ~is_slow_scene)])
        scene_edges = np.vstack([scene_edges, link_equal_keys(copy_ids, is_slow_scene)])

    group_ids = label_components(image_count, np.vstack([version_edges, scene_edges]))
    is_oversized = np.bincount(group_ids)[group_ids] > image_count * _MAX_GROUP_FRACTION
    if is_oversized.any():
        members = order[is_oversized[order]]
        version_ids = label_components(image_count, version_edges)
        group_ids[members] = image_count + _split_into_segments(version_ids[members])
    return np.unique(group_ids, return_inverse=True)[1].astype(np.int32)


def _split_into_segments(version_ids: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return the segment of each image of an ordered sequence. Versions of an image go to the segment of the first."""
    _, first_positions, version_indices = np.unique(version_ids, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(first_positions))
    return (ranks * _SEGMENT_COUNT // len(ranks))[version_indices]


def _link_augmented(files: list[str]) -> NDArray[np.intp]:
    parts = [file.rpartition("/")[2].partition(_ROBOFLOW_MARKER) for file in files]
    source_names = np.array([source_name for source_name, _, _ in parts], object)
    return link_equal_keys(source_names, np.array([bool(marker) for _, marker, _ in parts], bool))


def _link_consecutive(dataset: Dataset, names: list[NumberedName], order: NDArray[np.intp]) -> NDArray[np.intp]:
    """Link each image to the next of its sequence, if the name says that it is a frame or the two are similar."""
    pair_list = [
        (first, second) for first, second in itertools.pairwise(order.tolist()) if names[first][:2] == names[second][:2]
    ]
    pairs = np.array(pair_list, np.intp).reshape(-1, 2)
    is_frame = np.array([names[first].is_frame for first, _ in pair_list], bool)
    similarities = _measure_similarity(_get_thumbnails(dataset), pairs, any_orientation=False)
    return pairs[is_frame | (similarities >= _MIN_CONSECUTIVE_SIMILARITY)]


def _link_similar(dataset: Dataset) -> NDArray[np.intp]:
    """Link images of one scene, under any brightness, contrast, mirroring and quarter turn."""
    images = np.unique(image_signatures.get_pixel_hashes(dataset.image_signatures), return_index=True)[1]
    thumbnails = _get_thumbnails(dataset)
    images = images[np.ptp(thumbnails[images], axis=(1, 2)) >= _MIN_CONTRAST]
    values = thumbnails[images].astype(np.float32)
    values -= values.mean(axis=(1, 2), keepdims=True)
    values /= values.std(axis=(1, 2), keepdims=True)
    # Sorting the values that the 8 orientations move onto a cell makes the features invariant to orientation.
    rows, columns = np.triu_indices(image_signatures.THUMBNAIL_SIZE[0] // 2)
    features = np.sort(np.dstack([oriented[:, rows, columns] for oriented in _list_orientations(values)]))
    pairs = images[find_close_pairs(features.reshape(len(images), 8 * len(rows)), np.inf, _NEIGHBOUR_COUNT)]
    return pairs[_measure_similarity(thumbnails, pairs, any_orientation=True) >= _MIN_SIMILARITY]


def _get_thumbnails(dataset: Dataset) -> NDArray[np.uint8]:
    return dataset.image_signatures[:, image_signatures.THUMBNAIL].reshape(-1, *image_signatures.THUMBNAIL_SIZE)


def _list_orientations(thumbnails: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    rotations = [np.rot90(thumbnails, turn_count, axes=(1, 2)) for turn_count in range(4)]
    return rotations + [rotation[:, ::-1] for rotation in rotations]


def _measure_similarity(
    thumbnails: NDArray[np.uint8], pairs: NDArray[np.intp], *, any_orientation: bool
) -> NDArray[np.float32]:
    """Return the (P,) cosine similarity of the gradients of each pair of thumbnails."""
    similarities = np.zeros(len(pairs), np.float32)
    for start in range(0, len(pairs), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        first, second = thumbnails[pairs[batch].T].astype(np.float32)
        features = _compute_gradient_features(first)
        for oriented in _list_orientations(second) if any_orientation else [second]:
            similarity = (features * _compute_gradient_features(oriented)).sum(axis=1)
            similarities[batch] = np.maximum(similarities[batch], similarity)
    return similarities


def _compute_gradient_features(thumbnails: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return unit vectors of saturated gradients, so that no strong edge, such as a letterbox border, dominates."""
    gradients = np.hstack([np.diff(thumbnails, axis=axis).reshape(len(thumbnails), -1) for axis in (1, 2)])
    magnitudes = np.abs(gradients)
    features = gradients / (magnitudes + np.median(magnitudes, axis=1, keepdims=True).clip(min=_NOISE_GRADIENT))
    features[np.ptp(thumbnails, axis=(1, 2)) < _MIN_CONTRAST] = 0
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-6), np.float32)
