"""The tensors of one batch: collation, and padding to static shapes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detector.data.inputs.augment import Labels
from detector.data.preprocess import Pixels
from detector.matching.scene import Targets
from detector.model.backbone import Maps

MIN_TARGET_CAPACITY = 256
PADDING_BOX_SIZE = 16


class Batch(NamedTuple):
    images: Sequence[int]  # indices in the dataset
    pixels: Tensor | None  # (B, H, W, 3) uint8, or None if `maps` holds the frozen backbone's whole output
    maps: Maps  # features from a cache
    targets: Targets

    def list_tensors(self) -> list[Tensor]:
        return [tensor for tensor in (self.pixels, *self.maps.values(), *self.targets) if tensor is not None]

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> Batch:
        pixels = None if self.pixels is None else function(self.pixels)
        maps = {stride: function(features) for stride, features in self.maps.items()}
        return Batch(self.images, pixels, maps, Targets(*map(function, self.targets)))


def collate_batch(
    images: Sequence[int], canvases: Sequence[Pixels], maps: Maps, labels: Sequence[Labels], pin_memory: bool
) -> Batch:
    """Stack the `canvases`, which have one shape. Pinned memory lets their copy to a GPU run asynchronously."""
    boxes, classes, ignored = (np.concatenate(column) for column in zip(*labels, strict=True))
    batch_indices = np.repeat(np.arange(len(images)), [len(entry.boxes) for entry in labels])
    targets = Targets(
        boxes=torch.from_numpy(boxes[~ignored]),
        labels=torch.from_numpy(classes[~ignored]).long(),
        images=torch.from_numpy(batch_indices[~ignored]),
        valid=torch.ones(int(np.count_nonzero(~ignored)), dtype=torch.bool),
        ignored_boxes=torch.from_numpy(boxes[ignored]),
        ignored_images=torch.from_numpy(batch_indices[ignored]),
    )
    pixels = None
    if canvases:
        pixels = torch.empty((len(canvases), *canvases[0].shape), dtype=torch.uint8, pin_memory=pin_memory)
        np.stack(canvases, out=pixels.numpy())
    return Batch(images, pixels, maps, targets)


def pad_batch(batch: Batch, seed: int = 0) -> Batch:
    """Pad the boxes and the ignore regions to one count: the power of two that holds either. No box is dropped.

    `seed` positions the padding boxes. They are scattered, as the backward pass of indexing serialises on duplicates.
    """
    assert batch.pixels is not None
    image_count, height, width, _ = batch.pixels.shape
    boxes, labels, images, valid, ignored_boxes, ignored_images = (tensor.numpy() for tensor in batch.targets)
    capacity = max(MIN_TARGET_CAPACITY, 1 << max(len(boxes), len(ignored_boxes)).bit_length())
    corners = np.random.default_rng(seed).random((capacity, 2)) * np.subtract((width, height), PADDING_BOX_SIZE)
    padding_images = np.arange(capacity) % image_count

    def pad_array(array: np.ndarray, padding: np.ndarray | int) -> Tensor:
        padded = np.full((capacity, *array.shape[1:]), padding, array.dtype)
        padded[: len(array)] = array
        return torch.from_numpy(padded)

    targets = Targets(
        boxes=pad_array(boxes, np.hstack([corners, corners + PADDING_BOX_SIZE])),
        labels=pad_array(labels, 0),
        images=pad_array(images, padding_images),
        valid=pad_array(valid, False),
        ignored_boxes=pad_array(ignored_boxes, -1),  # contains no cell centre
        ignored_images=pad_array(ignored_images, padding_images),
    )
    return batch._replace(targets=targets)
