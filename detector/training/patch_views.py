"""Augments a frozen transformer's features without running it again.

A patch's features change little under zoom and translation, so the cached features are resampled as the pixels were.
They are not invariant to a flip, so a flipped image is encoded separately.
"""

import numpy as np
from numpy.typing import NDArray

from detector.data.dataset import Dataset
from detector.data.inputs.augment import Placement
from detector.data.preprocess import Pixels, compute_resized_size, resize_and_pad, round_up_to_stride
from detector.feature_cache import compute_cache_key
from detector.inference.encoder import Features, FrozenEncoder
from detector.specs import PATCH_STRIDE


class PatchViews:
    def __init__(self, dataset: Dataset, image_size: int, encoder: FrozenEncoder, stores_features: bool) -> None:
        self.encoder = encoder
        self._dataset = dataset
        self._image_size = image_size
        self._stores_features = stores_features
        self._cache_keys: dict[tuple[int, bool], str] = {}

    def encode_canvas(self, canvas: Pixels) -> Features:
        return self.encoder.encode(canvas, store=self._stores_features)

    def transform_features(self, image: int, placement: Placement, shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Return (h, w, C) features for the cells of a canvas of this `shape`, with zeros outside the image."""
        width, height = self._dataset.sizes[image].tolist()
        resized_size = compute_resized_size(width, height, self._image_size)
        patches = self._encode_image(image, placement.is_flipped).astype(np.float32)
        for axis, size, corner, length in zip((1, 0), placement.size, placement.corner, resized_size, strict=True):
            cell_centers = (np.arange(shape[axis] // PATCH_STRIDE) + 0.5) * PATCH_STRIDE
            patches = resample(patches, axis, (cell_centers - corner) / size * length / round_up_to_stride(length))
        return patches

    def _encode_image(self, image: int, is_flipped: bool) -> Features:
        key = self._cache_keys.get((image, is_flipped))
        if key and (patches := self.encoder.read_cached(key)) is not None:
            return patches
        decoded = self._dataset.decode(image, min_side=self._image_size)
        pixels = np.ascontiguousarray(decoded.pixels[:, ::-1]) if is_flipped else decoded.pixels
        canvas = resize_and_pad(pixels, self._image_size, False, (decoded.width, decoded.height))[0]
        self._cache_keys[image, is_flipped] = compute_cache_key(canvas)
        return self.encode_canvas(canvas)


def resample(patches: NDArray[np.float32], axis: int, positions: NDArray[np.float64]) -> NDArray[np.float32]:
    """Interpolate linearly along `axis` at `positions` from 0 to 1. The result is 0 over half a patch outside."""
    count = patches.shape[axis]
    coordinates = positions * count - 0.5
    inside = (coordinates > -1) & (coordinates < count)
    coordinates = coordinates.clip(0, count - 1)
    lower = coordinates.astype(int)
    shape = [-1 if other_axis == axis else 1 for other_axis in range(3)]
    upper_weights = np.float32((coordinates - lower) * inside).reshape(shape)
    lower_weights = np.float32((1 - coordinates + lower) * inside).reshape(shape)
    upper = np.minimum(lower + 1, count - 1)
    return patches.take(lower, axis) * lower_weights + patches.take(upper, axis) * upper_weights
