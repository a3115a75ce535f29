"""The one path from image sources to results: preprocess, encoder and backend in batches, postprocess."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from detector.cpu import get_cpu_count
from detector.detections import Detections
from detector.errors import InputError
from detector.inference.backend import Backend, Batch
from detector.inference.encoder import FrozenEncoder
from detector.inference.options import DetectionOptions
from detector.inference.postprocess import merge_windows
from detector.inference.preprocess import PreprocessedImage, Source, preprocess_source
from detector.inference.result import Result
from detector.model_card import ModelCard
from detector.prefetch import prefetch
from detector.tiling.windows import Window

MAX_DECODER_THREADS = 16
# An image with more canvas pixels fills batches by itself. It runs in its decoder thread, so that it counts towards the
# decoder's memory limit until its windows are released.
MAX_QUEUED_IMAGE_PIXELS = 8 << 20
# Images are grouped for batching up to this many pixels, which bounds the memory of queued windows and video frames.
MAX_GROUP_PIXELS = 64 << 20
# Tiling is suggested for an image that is this many times as long as the training images.
TILE_SUGGESTION_RATIO = 2.5

type Outcome = Result | InputError
type QueueItem = PreprocessedImage | Outcome


@dataclass(frozen=True, eq=False)
class Pipeline:
    """Runs one model. Threads may share a pipeline."""

    card: ModelCard
    backend: Backend
    encoder: FrozenEncoder | None = None
    store_features: bool = False  # whether the encoder writes to its cache

    def run_images(
        self, images: Sequence[PreprocessedImage], options: DetectionOptions, job_size: int | None = 1
    ) -> list[Result]:
        """Return one result for each image. Windows of equal shape share batches; `job_size` is as in `Batch`."""
        windows = [window for image in images for window in image.windows]
        detections = iter(self._detect_windows(windows, options.min_score, job_size))
        return [
            self._build_result(image, list(itertools.islice(detections, len(image.windows))), options)
            for image in images
        ]

    def run_stream(
        self, sources: Iterable[Source], options: DetectionOptions, job_size: int | None, name: str | None = None
    ) -> Generator[Outcome]:
        """Yield the result or the error of each source, in order, while later sources are decoded and run.

        `job_size` is the number of sources, if it is known. `name` replaces their paths in results and errors.
        """
        if options.tile and job_size != 1:
            job_size = None  # the number of windows is unknown

        def preprocess_item(source: Source) -> QueueItem:
            try:
                with preprocess_source(source, self.card, options.tile, name) as image:
                    if image.canvas_pixel_count > MAX_QUEUED_IMAGE_PIXELS:
                        return self.run_images([image], options, job_size)[0]
                    return image
            except InputError as error:
                # The traceback would keep the decoded pixels in memory.
                return error.with_traceback(None)

        def run_group(group: list[QueueItem]) -> list[Outcome]:
            images = [item for item in group if isinstance(item, PreprocessedImage)]
            results = iter(self.run_images(images, options, job_size))
            return [next(results) if isinstance(item, PreprocessedImage) else item for item in group]

        decoder_threads = min(MAX_DECODER_THREADS, get_cpu_count())
        with closing(prefetch(preprocess_item, sources, decoder_threads)) as item_futures:
            groups = self._group_items(future.result() for future in item_futures)
            with closing(prefetch(run_group, groups, self.backend.concurrency)) as group_futures:
                for future in group_futures:
                    yield from future.result()

    def _group_items(self, items: Iterable[QueueItem]) -> Iterator[list[QueueItem]]:
        """Yield consecutive items in groups of about one batch. The grouping does not depend on timing."""
        group: list[QueueItem] = []
        window_count = 0
        pixel_count = 0
        for item in items:
            group.append(item)
            window_count += len(item.windows) if isinstance(item, PreprocessedImage) else 1
            pixel_count += 0 if isinstance(item, InputError) else item.width * item.height
            if window_count >= self.backend.batch_size or pixel_count >= MAX_GROUP_PIXELS:
                yield group
                group = []
                window_count = 0
                pixel_count = 0
        if group:
            yield group

    def _detect_windows(self, windows: Sequence[Window], min_score: float, job_size: int | None) -> list[Detections]:
        indices_by_shape = defaultdict[tuple[int, int], list[int]](list)
        for index, window in enumerate(windows):
            indices_by_shape[window.shape].append(index)
        detections: dict[int, Detections] = {}
        for shape_indices in indices_by_shape.values():
            for indices in itertools.batched(shape_indices, self.backend.batch_size, strict=False):
                batch = self._build_batch([windows[index] for index in indices], job_size)
                detections.update(zip(indices, self.backend.detect(batch, min_score), strict=True))
        return [detections[index] for index in range(len(windows))]

    def _build_batch(self, windows: list[Window], job_size: int | None) -> Batch:
        if self.encoder is None:
            return Batch(windows, None, job_size)
        encode = self.encoder.encode
        features = [encode(window.canvas, store=self.store_features, job_size=job_size) for window in windows]
        return Batch(windows, features, job_size)

    def _build_result(
        self, image: PreprocessedImage, window_detections: list[Detections], options: DetectionOptions
    ) -> Result:
        detections, limit_score = merge_windows(
            image.windows, window_detections, options.min_score, options.multi_label
        )
        if options.class_min_scores:
            detections = detections.take(options.filter_mask(detections.scores, detections.labels))
        has_objects = bool((detections.scores >= self.card.min_score).any())
        tile = None if image.tile else choose_suggested_tile(self.card, max(image.width, image.height), has_objects)
        return Result(image.name, image.width, image.height, detections, self.card.classes, limit_score, tile)


def choose_suggested_tile(card: ModelCard, longer_side: int, has_objects: bool) -> int | None:
    """Return a tile length for an untiled image that was downscaled far more than the training images, or None.

    It is the length of the training images, at which objects have their training scale. Without detections, a smaller
    ratio is enough.
    """
    training_side = max(card.median_image_size or 0, card.image_size)
    if card.median_image_size and longer_side >= TILE_SUGGESTION_RATIO * training_side:
        return training_side
    if not has_objects and longer_side >= max(TILE_SUGGESTION_RATIO * card.image_size, 1.5 * training_side):
        return training_side
    return None
