"""Scores the network on held-out images, with the preprocessing and postprocessing of inference."""

import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from detector.data.dataset import Flag
from detector.data.inputs.tiles import TiledDataset
from detector.detections import Detections
from detector.evaluation.coco import MIN_SCORE, score
from detector.events import Preview
from detector.inference.postprocess import merge_windows
from detector.inference.preprocess import Window, describe_full_window
from detector.inference.torch_nms import suppress_batch
from detector.model_card import ModelCard
from detector.training.batch import Batch
from detector.training.detection_loss import DetectionLoss, LossOutput
from detector.training.frozen_backbone import FrozenBackbone
from detector.training.loaders import UnaugmentedLoader
from detector.training.losses import compute_smooth_l1_loss
from detector.training.predictor_metrics import compute_metrics, compute_sums
from detector.training.seeding import Stream, create_rng

PREVIEW_COUNT = 4
PREVIEW_MIN_SCORE = 0.1
MAX_PREVIEW_DETECTIONS = 60
# Validation during training scores a sample of at most this many images.
SAMPLE_SIZE = {"cpu": 200, "cuda": 2000}
# A shorter run gets a proportionally smaller sample, or validation would take most of its time.
FULL_SAMPLE_SECONDS = 300
MIN_SAMPLE_SIZE = 32
# Images are sorted by shape only within chunks, so a validation that a deadline ends is still a random sample.
CHUNK_SIZE = 256
BATCH_PIXELS = {"cpu": 1 << 20, "cuda": 1 << 22}


@dataclass(frozen=True)
class ValidationResult:
    metrics: dict[str, float | None]
    images: list[int]
    detections: list[Detections]
    per_class: dict[str, float | None] = field(default_factory=dict)  # AP by class name


@dataclass
class _Totals:
    loss: float = 0
    input_count: int = 0
    loc_loss: float = 0
    match_count: int = 0
    predictor_sums: list[NDArray[np.float64]] = field(default_factory=list)

    def add_output(self, output: LossOutput, candidates: str) -> None:
        predictions = output.scene.predictions
        truths, cells, predictors, _, kept = output.assignment.matches
        boxes = predictions.proposals.flatten(0, 1)[cells, predictors]
        references = predictions.references[cells % len(predictions.grid), predictors]
        self.loss += float(output.losses["total"]) * len(predictions.proposals)
        self.input_count += len(predictions.proposals)
        # This is the thesis's loc loss, whichever box loss the recipe trains with.
        self.loc_loss += float(
            compute_smooth_l1_loss(boxes, output.scene.targets.boxes[truths], references)[kept].sum()
        )
        self.match_count += int(kept.sum())
        self.predictor_sums.append(compute_sums(output, candidates).cpu().double().numpy())


class Validator:
    """Scores the dataset's `images`. `loader` and `frozen_backbone` work in float32, as inference does."""

    def __init__(
        self,
        loader: UnaugmentedLoader,
        frozen_backbone: FrozenBackbone,
        loss: DetectionLoss,
        card: ModelCard,
        images: NDArray[np.intp],
        budget_seconds: float,
    ) -> None:
        self.dataset = loader.dataset
        self._loader = loader
        self._frozen_backbone = frozen_backbone
        self._loss = loss
        self._card = card
        self._device_type = loader.device_config.device.type
        # The sample is the same for every seed, so that runs can be compared during training.
        self.images: list[int] = create_rng(0, Stream.VALIDATION).permutation(images).tolist()
        sample_size = max(
            MIN_SAMPLE_SIZE, SAMPLE_SIZE[self._device_type] * min(1, budget_seconds / FULL_SAMPLE_SECONDS)
        )
        tiles_per_image = max(1, (card.median_image_size or 0) / (card.tile or math.inf)) ** 2
        self.sample = self.images[: max(PREVIEW_COUNT, round(sample_size / tiles_per_image))]
        images_with_objects = [image for image in self.sample if Flag.NORMAL in self.dataset.truth(image).flags]
        self.preview_images = (images_with_objects or self.sample)[:PREVIEW_COUNT]

    @torch.no_grad()
    def validate(self, images: list[int], deadline: float, on_progress: Callable[[int], None]) -> ValidationResult:
        """Score `images` until the time.monotonic() `deadline`. `on_progress` receives the count, and may raise."""
        detections_by_image: dict[int, Detections] = {}
        totals = _Totals()
        self._loss.eval().reseed(self._card.recipe.seed)
        detect = self._detect_tiled if self._card.tile else self._detect_untiled
        with contextlib.closing(detect(images, totals)) as results:
            for result in results:
                detections_by_image |= result
                on_progress(len(detections_by_image))
                if time.monotonic() > deadline:
                    break
        self._loss.train()
        if not detections_by_image:
            return ValidationResult(dict.fromkeys(["ap", "ap50", "max_iou", "loc_loss", "loss"]), [], [])
        scored_images = [image for image in images if image in detections_by_image]
        detections = [detections_by_image[image] for image in scored_images]
        scores = score(self.dataset, scored_images, detections)
        metrics = {
            "ap": scores.ap,
            "ap50": scores.ap50,
            "max_iou": compute_metrics(np.sum(totals.predictor_sums, 0)).max_iou if totals.match_count else None,
            "loc_loss": totals.loc_loss / totals.match_count if totals.match_count else None,
            "loss": totals.loss / totals.input_count,
        }
        return ValidationResult(metrics, scored_images, detections, scores.per_class)

    def build_previews(self, result: ValidationResult) -> list[Preview]:
        return [
            self._build_preview(image, detections)
            for image, detections in zip(result.images, result.detections, strict=True)
            if image in self.preview_images
        ]

    def get_source_index(self, image: int) -> int:
        """Return the index of `image` in the user's dataset, before any tiling."""
        return int(self.dataset.source_indices[image]) if isinstance(self.dataset, TiledDataset) else image

    def _build_preview(self, image: int, detections: Detections) -> Preview:
        rows = zip(*(column[:MAX_PREVIEW_DETECTIONS].tolist() for column in detections), strict=True)
        entries = [
            {
                "label": self._card.classes[label],
                "score": round(confidence, 3),
                "box": np.round(box, 1).tolist(),
                "predictor": predictor,
            }
            for box, confidence, label, predictor in rows
            if confidence >= PREVIEW_MIN_SCORE
        ]
        return {"image": self.get_source_index(image), "detections": entries}

    def _describe_window(self, image: int) -> Window:
        width, height = self.dataset.sizes[image].tolist()
        return describe_full_window(width, height, self._card.network)

    def _group_by_shape(self, images: list[int]) -> Iterator[Sequence[int]]:
        def get_shape(image: int) -> tuple[int, ...]:
            return self._describe_window(image).shape

        batch_size = max(1, BATCH_PIXELS[self._device_type] // self._card.image_size**2)
        for chunk in (images[:MIN_SAMPLE_SIZE], *itertools.batched(images[MIN_SAMPLE_SIZE:], CHUNK_SIZE, strict=False)):
            for _, group in itertools.groupby(sorted(chunk, key=get_shape), get_shape):
                yield from itertools.batched(group, batch_size, strict=False)

    def _detect_untiled(self, images: list[int], totals: _Totals) -> Generator[dict[int, Detections]]:
        tasks = (functools.partial(self._loader.load_batch, group) for group in self._group_by_shape(images))
        for batch in self._loader.iter_results(tasks):
            windows = list(map(self._describe_window, batch.images))
            detections = self._detect_windows(self._loader.fill_cache(batch), windows, totals)
            yield {
                image: merge_windows([window], [window_detections], MIN_SCORE).detections
                for image, window, window_detections in zip(batch.images, windows, detections, strict=True)
            }

    def _detect_tiled(self, images: list[int], totals: _Totals) -> Generator[dict[int, Detections]]:
        tasks = (functools.partial(self._loader.load_tiles, image, self._card.tile or 0) for image in images)
        for image, tiles in zip(images, self._loader.iter_results(tasks), strict=True):
            detections = [self._detect_windows(batch, [window], totals)[0] for window, batch in tiles]
            yield {image: merge_windows([window for window, _ in tiles], detections, MIN_SCORE).detections}

    def _detect_windows(self, batch: Batch, windows: list[Window], totals: _Totals) -> list[Detections]:
        """Return the detections in each window of `batch`, and add its losses and metrics to `totals`."""
        device_config = self._loader.device_config
        matcher = self._loss.matcher.select_matcher(1)
        batch = batch.map_tensors(device_config.to_device)
        output = self._loss(self._frozen_backbone.compute_maps(batch), batch.targets, device_config, matcher)
        totals.add_output(output, matcher.spec.candidates)
        candidates = self._loss.network.build_candidates(output.features, output.scene.predictions)
        return suppress_batch(candidates, windows, MIN_SCORE, self._card.network.nms_iou)
