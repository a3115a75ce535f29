"""Builds batches on background threads: augmented for training, or as inference preprocesses them."""

import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Generator, Iterable, Sequence

import numpy as np
import psutil
import torch
from numpy.typing import NDArray

from detector.data.dataset import Dataset, Flag
from detector.data.inputs.augment import (
    Augmenter,
    Labels,
    Sample,
    compute_augmentation_strength,
    read_sample,
    scale_labels,
)
from detector.data.preprocess import Pixels
from detector.inference.preprocess import Window, split_into_windows
from detector.model.backbone import PATCHES, Maps
from detector.prefetch import prefetch
from detector.specs import DataSpec, NetworkSpec
from detector.training.batch import Batch, collate_batch
from detector.training.batch_sampler import BatchSampler
from detector.training.device_config import DeviceConfig
from detector.training.map_cache import MapCache
from detector.training.patch_views import PatchViews
from detector.training.seeding import Stream, create_rng

# Memory for decoded training images: a fixed size for a CPU, and a fraction of the available memory for a GPU.
CPU_IMAGE_CACHE_BYTES = 1200 << 20
GPU_IMAGE_CACHE_FRACTION = 0.25
# Each canvas shape is kept for this many steps, because convolutions are compiled for each new shape.
CANVAS_STEPS = 4
# Encoding the flipped images costs as much as several epochs, so a frozen transformer flips only in longer runs.
MIN_FLIP_EPOCHS = 6


class UnaugmentedLoader:
    """Loads images with the preprocessing of inference, together with their labels and any cached features."""

    def __init__(
        self,
        dataset: Dataset,
        spec: NetworkSpec,
        device_config: DeviceConfig,
        patch_views: PatchViews | None,
        map_cache: MapCache | None,
    ) -> None:
        self.dataset = dataset
        self.spec = spec
        self.device_config = device_config
        self.patch_views = patch_views
        self.has_feature_cache = bool(patch_views or map_cache)
        self._map_cache = map_cache

    def iter_results[Result](self, tasks: Iterable[Callable[[], Result]]) -> Generator[Result]:
        """Run `tasks` ahead on the loader threads, and yield their results in order."""
        views = self.patch_views
        thread_count = views.encoder.concurrency if views else self.device_config.loader_thread_count
        with contextlib.closing(prefetch(operator.call, tasks, thread_count)) as futures:
            yield from (future.result() for future in futures)

    def load_batch(self, images: Sequence[int]) -> Batch:
        """Load whole `images`, which must pad to one shape."""
        cache = self._map_cache
        labels = [scale_labels(self.dataset, image, self.spec.image_size) for image in images]
        if cache and (maps := cache.read_maps(images)):
            return self.collate(images, [], maps, labels)
        decoded = (self.dataset.decode(image, min_side=self.spec.image_size) for image in images)
        canvases = [split_into_windows(image, self.spec, 0)[0].canvas for image in decoded]
        if cache:
            cache.register_images(images, canvases)
            if maps := cache.read_maps(images):
                return self.collate(images, [], maps, labels)
        return self._collate_canvases(images, canvases, labels)

    def load_tiles(self, image: int, tile: int) -> list[tuple[Window, Batch]]:
        """Load the windows in which inference sees a large image, each as a batch of one."""
        boxes, classes, flags = self.dataset.truth(image)

        def crop_labels(window: Window) -> Labels:
            start = np.tile(window.box[:2], 2)
            clipped = boxes.clip(start, np.tile(window.box[2:], 2))
            sides = clipped[:, 2:] - clipped[:, :2]
            ignored = (flags != Flag.NORMAL) | (clipped != boxes).any(1) | (sides.max(1) < window.min_object_size)
            scaled = ((clipped - start) * np.tile(window.scale, 2)).astype(np.float32)
            visible = sides.min(1) > 0
            return Labels(scaled[visible], classes[visible], ignored[visible])

        windows = split_into_windows(self.dataset.decode(image), self.spec, tile)
        return [(window, self._collate_canvases([image], [window.canvas], [crop_labels(window)])) for window in windows]

    def fill_cache(self, batch: Batch) -> Batch:
        """Replace the pixels of a `load_batch` result with frozen features and store those, if there is a cache."""
        return self._map_cache.compute_and_store(batch) if self._map_cache else batch

    def collate(self, images: Sequence[int], canvases: list[Pixels], maps: Maps, labels: list[Labels]) -> Batch:
        return collate_batch(images, canvases, maps, labels, pin_memory=self.device_config.is_gpu)

    def _collate_canvases(self, images: Sequence[int], canvases: list[Pixels], labels: list[Labels]) -> Batch:
        patches = list(map(self.patch_views.encode_canvas, canvases)) if self.patch_views else []
        return self.collate(images, canvases, _stack_patches(patches), labels)


class TrainLoader:
    """Loads the batch of each training step. A batch depends only on the seed, the step and the progress."""

    def __init__(self, unaugmented: UnaugmentedLoader, spec: DataSpec, rank: int) -> None:
        dataset = unaugmented.dataset
        self.dataset = dataset
        self._unaugmented = unaugmented
        self._seed = spec.seed
        self.rank_slice = slice(rank, None, spec.processes)
        self.sampler = BatchSampler(dataset.indices("train"), spec.batch_size, spec.seed)
        self._augmenter = Augmenter(dataset, spec.augmentation, unaugmented.spec.image_size, spec.horizontal_flip)
        self._decoded_samples: dict[int, Sample] = {}
        cache_bytes = CPU_IMAGE_CACHE_BYTES
        if unaugmented.device_config.is_gpu:
            cache_bytes = max(cache_bytes, round(GPU_IMAGE_CACHE_FRACTION * psutil.virtual_memory().available))
        self._free_cache_bytes = cache_bytes // spec.processes

    def iter_batches(self, first_step: int, estimate_progress: Callable[[int], float]) -> Generator[Batch]:
        steps = itertools.count(first_step)
        tasks = (functools.partial(self.load_batch, step, estimate_progress(step)) for step in steps)
        with contextlib.closing(self._unaugmented.iter_results(tasks)) as batches:
            yield from map(self._unaugmented.fill_cache, batches)

    def load_batch(self, step: int, progress: float) -> Batch:
        images = self.sampler.sample_images(step)[self.rank_slice]
        if self._unaugmented.spec.square:
            return self._unaugmented.load_batch(images)
        views = self._unaugmented.patch_views
        epoch = step / self.sampler.steps_per_epoch
        canvas_rng = create_rng(self._seed, Stream.CANVAS, step // CANVAS_STEPS)
        params = self._augmenter.sample_params(canvas_rng, compute_augmentation_strength(epoch, progress))
        params = params._replace(allow_flip=not views or epoch > MIN_FLIP_EPOCHS * progress)
        samples = [
            self._augmenter(self._read_sample(image), params, create_rng(self._seed, Stream.AUGMENTATION, step, image))
            for image in images
        ]
        patches = [
            views.transform_features(image, sample.placement, sample.pixels.shape)
            for image, sample in zip(images, samples, strict=True)
            if views and sample.placement
        ]
        canvases = [sample.pixels for sample in samples]
        labels = [sample.labels for sample in samples]
        return self._unaugmented.collate(images, canvases, _stack_patches(patches), labels)

    def _read_sample(self, image: int) -> Sample:
        if image in self._decoded_samples:
            return self._decoded_samples[image]
        sample = read_sample(self.dataset, image, self._augmenter.max_source_side)
        if self._free_cache_bytes > sample.pixels.nbytes:
            self._free_cache_bytes -= sample.pixels.nbytes
            self._decoded_samples[image] = sample
        return sample


def _stack_patches(patches: Sequence[NDArray[np.floating]]) -> Maps:
    return {PATCHES: torch.from_numpy(np.stack(patches)).permute(0, 3, 1, 2)} if patches else {}
