"""A disk cache of a frozen convolutional backbone's feature maps, for runs without augmentation."""

import contextlib
import hashlib
from collections.abc import Sequence

import safetensors.torch
import torch
from safetensors import SafetensorError

from detector.data.preprocess import Pixels
from detector.feature_cache import FeatureCache, compute_cache_key
from detector.model.backbone import Backbone, Maps
from detector.training.batch import Batch
from detector.training.frozen_backbone import FrozenBackbone


class MapCache:
    def __init__(self, frozen_part: Backbone, frozen_backbone: FrozenBackbone, *settings: object) -> None:
        """`frozen_backbone` runs `frozen_part`. `settings` are all other values that change the feature maps."""
        digest = hashlib.sha256(repr((str(frozen_part), settings)).encode())
        for tensor in frozen_part.state_dict().values():
            digest.update(tensor.numpy().tobytes())
        self._files = FeatureCache(digest.hexdigest()[:32])
        self._frozen_backbone = frozen_backbone
        self._keys: dict[int, str] = {}

    def register_images(self, images: Sequence[int], canvases: Sequence[Pixels]) -> None:
        """Record the cache keys of `images`, so that later reads need not decode them."""
        self._keys |= zip(images, map(compute_cache_key, canvases), strict=True)

    def read_maps(self, images: Sequence[int]) -> Maps | None:
        """Return the batch's maps, or None unless all of its images are registered and cached."""
        with contextlib.suppress(KeyError, SafetensorError):
            rows = [safetensors.torch.load(self._files.read(self._keys[image]) or b"") for image in images]
            return {int(stride): torch.stack([row[stride] for row in rows]).permute(0, 3, 1, 2) for stride in rows[0]}
        return None

    def compute_and_store(self, batch: Batch) -> Batch:
        """Return `batch`, whose images are registered, with feature maps in place of its pixels."""
        if batch.pixels is None:
            return batch
        maps = self._frozen_backbone.compute_maps(batch)
        stored_maps = {str(stride): features.permute(0, 2, 3, 1).contiguous() for stride, features in maps.items()}
        for batch_index, image in enumerate(batch.images):
            if self.read_maps([image]) is None:
                row = {stride: features[batch_index] for stride, features in stored_maps.items()}
                self._files.write(self._keys[image], safetensors.torch.save(row))
        return batch._replace(pixels=None, maps=maps)
