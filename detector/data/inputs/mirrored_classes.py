"""Finds classes that a horizontal flip turns into each other, such as left and right arrows. Does not import torch.

A kernel classifier learns the classes from unflipped crops, and scores held-out crops both as they are and flipped.
Two classes mirror each other if all of these hold:

- It separates them.
- It separates their flipped crops in the opposite direction. A weak or overfitted classifier only falls to chance.
- A classifier trained with flips does clearly worse. This excludes classes that merely keep to one side of the image
  and also differ in appearance, such as the two kings on a chessboard.
"""

import functools
import itertools
import math
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from detector.cpu import get_cpu_count
from detector.data.dataset import Dataset, Flag
from detector.data.preprocess import Pixels, resize

# The sample has about `TARGET_BOX_COUNT` boxes, shared equally among the most frequent classes within these limits.
TARGET_BOX_COUNT = 400
MIN_BOXES_PER_CLASS = 24
MAX_BOXES_PER_CLASS = 100
MAX_CLASS_COUNT = 100
MAX_BOXES_PER_CLASS_AND_IMAGE = 8
MAX_SOURCE_PIXELS = 2e9  # of all sampled images, which bounds the decoding time
MAX_THREAD_COUNT = 8

CROP_SIZE = 32
CROP_MARGIN = 0.1  # on each side, as a fraction of the box
CELL_COUNT = 4  # along each side of a crop
ORIENTATION_COUNT = 12
# Weights of the colour layout and of the box's x position in the kernel's distance, beside 1 for the gradients.
COLOR_WEIGHT = 0.3
POSITION_WEIGHT = 0.15
FOLD_COUNT = 5
RIDGE_PENALTY = 0.1

# A pair needs an area under the ROC curve (AUC) of at least this unflipped, and at most 1 minus this flipped.
MIN_AUC = 0.75
# The flipped AUC must also be this improbable by chance, over all pairs together, and have at least this z-score.
SIGNIFICANCE_LEVEL = 0.05
MIN_Z_SCORE = 3
# Training with flips must shrink the distance between the classes' mean scores to at most this fraction.
MAX_INVARIANT_SEPARATION = 0.5


class MirroredPair(NamedTuple):
    first_class: str
    second_class: str
    auc: float  # with which held-out crops of the two classes are separated
    flipped_auc: float  # the same for flipped crops: 0 means that each is taken for the other class


def find_mirrored_classes(dataset: Dataset) -> list[MirroredPair]:
    """Return the class pairs of the train split that a flip swaps, the clearest first. The result is deterministic."""
    rows_by_image = _sample_boxes(dataset)
    rows = np.array([row for image_rows in rows_by_image.values() for row in image_rows], np.intp)
    class_indices, labels = np.unique(dataset.labels[rows], return_inverse=True)
    if len(class_indices) < 2 or len(rows_by_image) < 2:
        return []
    with ThreadPoolExecutor(min(get_cpu_count(), MAX_THREAD_COUNT)) as pool:
        crops = np.concatenate(list(pool.map(functools.partial(_read_crops, dataset), rows_by_image.items())))
    image_indices = dataset.compute_box_images()[rows]
    x_positions = dataset.boxes[rows][:, [0, 2]].mean(1) / dataset.sizes[image_indices, 0]
    folds = np.repeat(np.arange(len(rows_by_image)), [len(each) for each in rows_by_image.values()]) % FOLD_COUNT
    kernels = _compute_kernels(*_extract_features(crops, x_positions))
    # The mean kernel is invariant to flips, so this classifier stands for training with them.
    invariant_scores = _cross_validate(kernels.mean(0, keepdims=True), labels, folds)
    scores = np.concatenate([_cross_validate(kernels, labels, folds), invariant_scores])  # plain, flipped, invariant

    candidates = list(itertools.combinations(range(len(class_indices)), 2))
    min_z_score = max(MIN_Z_SCORE, -NormalDist().inv_cdf(SIGNIFICANCE_LEVEL / len(candidates)))
    members = [np.flatnonzero(labels == label) for label in range(len(class_indices))]
    pairs = []
    for first, second in candidates:
        # Each margin is positive where the classifier prefers the first class.
        first_margins, second_margins = (
            scores[:, members[label], first] - scores[:, members[label], second] for label in (first, second)
        )
        auc, flipped_auc = map(_compute_auc, first_margins[:2], second_margins[:2], strict=True)
        separation, _, invariant_separation = first_margins.mean(1) - second_margins.mean(1)
        counts = (len(members[first]), len(members[second]))
        chance_deviation = math.sqrt((sum(counts) + 1) / (12 * math.prod(counts)))  # of the Mann-Whitney statistic
        is_swapped = min(auc, 1 - flipped_auc) >= MIN_AUC and (0.5 - flipped_auc) / chance_deviation >= min_z_score
        if is_swapped and invariant_separation <= MAX_INVARIANT_SEPARATION * separation:
            names = (dataset.classes[class_indices[first]], dataset.classes[class_indices[second]])
            pairs.append(MirroredPair(*names, auc, flipped_auc))
    return sorted(pairs, key=lambda pair: pair.flipped_auc - pair.auc)


def _sample_boxes(dataset: Dataset) -> dict[int, list[int]]:
    """Return box rows by image index: a class-balanced random sample of the train split, from few images."""
    box_images = dataset.compute_box_images()
    is_usable = np.isin(box_images, dataset.indices("train")) & (dataset.flags == Flag.NORMAL)
    box_counts = np.bincount(dataset.labels[is_usable], minlength=len(dataset.classes))
    class_indices = np.argsort(-box_counts, kind="stable")[: min(MAX_CLASS_COUNT, np.count_nonzero(box_counts))]
    if len(class_indices) < 2:
        return {}
    quotas = np.zeros(len(dataset.classes), int)
    quotas[class_indices] = np.clip(TARGET_BOX_COUNT // len(class_indices), MIN_BOXES_PER_CLASS, MAX_BOXES_PER_CLASS)
    quotas = np.minimum(quotas, box_counts)

    rng = np.random.default_rng(0)
    rows_by_image = {}
    source_pixels = 0
    for image_index in rng.permutation(dataset.indices("train")).tolist():
        rows = np.arange(dataset.offsets[image_index], dataset.offsets[image_index + 1])
        rows = rng.permutation(rows[is_usable[rows] & (quotas[dataset.labels[rows]] > 0)])
        selected: list[int] = []
        for label in np.unique(dataset.labels[rows]):
            class_rows = rows[dataset.labels[rows] == label][: min(quotas[label], MAX_BOXES_PER_CLASS_AND_IMAGE)]
            quotas[label] -= len(class_rows)
            selected += class_rows.tolist()
        if selected:
            rows_by_image[image_index] = selected
            source_pixels += math.prod(dataset.sizes[image_index].tolist())
        if not quotas.any() or source_pixels > MAX_SOURCE_PIXELS:
            break
    return rows_by_image


def _read_crops(dataset: Dataset, item: tuple[int, list[int]]) -> Pixels:
    """Return (n, CROP_SIZE, CROP_SIZE, 3) RGB crops for one item of `_sample_boxes`."""
    image_index, rows = item
    boxes = dataset.boxes[rows]
    box_sizes = boxes[:, 2:] - boxes[:, :2]
    scale = min(1, CROP_SIZE / float(np.median(box_sizes.max(1))))
    pixels = dataset.decode(image_index, min_side=math.ceil(scale * dataset.sizes[image_index].max())).pixels
    decoded_size = np.array(pixels.shape[1::-1])
    factors = decoded_size / dataset.sizes[image_index]
    starts = np.rint((boxes[:, :2] - CROP_MARGIN * box_sizes) * factors).clip(0, decoded_size - 1).astype(int)
    ends = np.rint((boxes[:, 2:] + CROP_MARGIN * box_sizes) * factors).clip(starts + 1, decoded_size).astype(int)
    corners = np.hstack([starts, ends]).tolist()
    return np.stack([resize(pixels[y1:y2, x1:x2], CROP_SIZE, CROP_SIZE) for x1, y1, x2, y2 in corners])


def _extract_features(
    crops: Pixels, x_positions: NDArray[np.floating]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return (n, d) features of the crops, and of the flipped crops. `x_positions` (n,) run from 0 to 1.

    The position counts because it can be all that separates two classes, such as left and right headlamps.
    """
    both_crops = np.concatenate([crops, crops[:, :, ::-1]]).astype(np.float32)
    cell_size = CROP_SIZE // CELL_COUNT
    colors = both_crops.reshape(-1, CELL_COUNT, cell_size, CELL_COUNT, cell_size, 3).mean((2, 4))
    groups = [
        (_compute_gradient_histograms(both_crops.mean(3)), 1),
        (colors.reshape(len(colors), -1), COLOR_WEIGHT),
        (np.concatenate([x_positions, 1 - x_positions])[:, None], POSITION_WEIGHT),
    ]
    # A floor on the variance keeps the noise in a nearly constant group, such as centred boxes, from being amplified.
    scaled = [group * math.sqrt(weight / max(float(group.var(0).sum()), 0.01)) for group, weight in groups]
    features = np.hstack(scaled).astype(np.float64)
    return features[: len(crops)], features[len(crops) :]


def _compute_gradient_histograms(gray_crops: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return (n, d) unit-length histograms of signed gradient orientation, one for each cell of a crop."""
    y_gradients, x_gradients = np.gradient(gray_crops, axis=(1, 2))
    magnitudes = np.hypot(x_gradients, y_gradients)
    positions = np.arctan2(y_gradients, x_gradients) * np.float32(ORIENTATION_COUNT / (2 * math.pi))
    histograms = []
    for orientation in range(ORIENTATION_COUNT):
        distances = np.abs(
            (positions - orientation + ORIENTATION_COUNT / 2) % ORIENTATION_COUNT - ORIENTATION_COUNT / 2
        )
        votes = (magnitudes * (1 - distances).clip(min=0)).reshape(-1, CROP_SIZE)
        cells = cv2.resize(votes, (CELL_COUNT, CELL_COUNT * len(gray_crops)), interpolation=cv2.INTER_AREA)
        histograms.append(np.reshape(cells, (len(gray_crops), -1)))
    features = np.sqrt(np.hstack(histograms))
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-6), np.float32)


def _compute_kernels(features: NDArray[np.float64], flipped_features: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return (2, n, n) Gaussian kernels: of the crops with the crops, and of the flipped crops with the crops."""
    both_features = np.stack([features, flipped_features])
    distances = (both_features**2).sum(2, keepdims=True) + (features**2).sum(1) - 2 * both_features @ features.T
    return np.asarray(np.exp(-distances / max(float(distances[0].mean()), 1e-6)))


def _cross_validate(
    kernels: NDArray[np.float64], labels: NDArray[np.intp], folds: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Fit kernel ridge regression on `kernels[0]`, and return (k, n, classes) held-out scores for (k, n, n) kernels."""
    targets = np.eye(labels.max() + 1)[labels]
    scores = np.zeros((len(kernels), *targets.shape))
    for fold in np.unique(folds):
        is_train = folds != fold
        gram = kernels[0][np.ix_(is_train, is_train)] + RIDGE_PENALTY * np.eye(is_train.sum())
        scores[:, ~is_train] = kernels[:, ~is_train][:, :, is_train] @ np.linalg.solve(gram, targets[is_train])
    return scores


def _compute_auc(positive_scores: NDArray[np.float64], negative_scores: NDArray[np.float64]) -> float:
    return float(np.sign(positive_scores[:, None] - negative_scores).mean() + 1) / 2
