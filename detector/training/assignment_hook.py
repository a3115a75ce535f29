"""The hook that records IMM's label assignment for a few fixed training boxes, for the live page's replay."""

from functools import cached_property
from typing import Any, NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from detector.data.dataset import Dataset, Flag
from detector.data.images import encode_jpeg
from detector.data.inputs.augment import read_sample, scale_labels
from detector.events import AssignmentEvent, AssignmentProbe, BoxAssignment
from detector.matching.rules.imm import compute_probabilities, sample_matches
from detector.matching.scene import Scene, Targets
from detector.model.backbone import Maps
from detector.training.detection_loss import DetectionLoss
from detector.training.frozen_backbone import FrozenBackbone
from detector.training.hooks import Hook, RunContext
from detector.training.loaders import UnaugmentedLoader
from detector.training.seeding import Stream, derive_torch_seed

# The quantiles of area and of width / height at which the boxes are selected: a small, a tall and a large wide one.
PROBE_QUANTILES = ((0.25, 0.5), (0.6, 0.1), (0.9, 0.85))
# Each recorded step exceeds the previous one by this fraction, so the cost is logarithmic in the step count.
STEP_GROWTH = 0.3
CROP_ASPECT_RATIO = 1.6
CROP_MARGIN = 1.7  # the crop's size relative to the box's
MIN_CROP_FRACTION = 0.2  # of the input size, so that the proposals around a small box are in view
CROP_WIDTH = 480  # in pixels, at most
MAX_SOURCE_SIDE = 1600


def is_recorded_step(step: int) -> bool:
    """Return whether `step` is in the sequence 0, 1, 2, ..., 7, 9, 11, 14, 18, 23, ..."""
    recorded_step = 0
    while recorded_step < step:
        recorded_step += max(1, int(recorded_step * STEP_GROWTH))
    return recorded_step == step


def select_probe_boxes(dataset: Dataset) -> list[tuple[int, int]]:
    """Return the (image index, box index within the image) of a distinct training box for each of PROBE_QUANTILES."""
    box_images = np.repeat(np.arange(len(dataset)), np.diff(dataset.offsets))
    indices = np.flatnonzero(np.isin(box_images, dataset.indices("train")) & (dataset.flags == Flag.NORMAL))
    if not len(indices):
        return []
    boxes = dataset.boxes[indices]
    sizes = (boxes[:, 2:] - boxes[:, :2]) / dataset.sizes[box_images[indices]].max(1, keepdims=True)
    features = np.stack([sizes.prod(1), sizes[:, 0] / sizes[:, 1]], 1)
    quantiles = (features.argsort(0, kind="stable").argsort(0) + 0.5) / len(indices)
    selected = dict.fromkeys(indices[((quantiles - target) ** 2).sum(1).argmin()] for target in PROBE_QUANTILES)
    return [(int(box_images[index]), int(index - dataset.offsets[box_images[index]])) for index in selected]


class _ProbeInput(NamedTuple):
    maps: Maps  # the frozen backbone's output, which training never changes
    targets: Targets  # the one box


class AssignmentHook(Hook):
    """Runs the network in eval mode with its own generator, so it changes no weight, statistic or random stream."""

    def __init__(
        self,
        context: RunContext,
        loader: UnaugmentedLoader,
        frozen_backbone: FrozenBackbone,
        loss: DetectionLoss,
        seed: int,
    ) -> None:
        self._context = context
        self._loader = loader
        self._frozen_backbone = frozen_backbone
        self._loss = loss
        self._seed = seed
        self._is_enabled = context.log is not None and loss.matcher.spec.matcher == "imm"
        self._generator = torch.Generator(loader.device_config.device)

    @override
    def is_due(self) -> bool:
        return self._is_enabled and is_recorded_step(self._context.state.step)

    @override
    def run(self) -> None:
        if not self._is_enabled:
            return
        step = self._context.state.step
        self._generator.manual_seed(derive_torch_seed(self._seed, Stream.ASSIGNMENT_REPLAY, step))
        self._loss.eval()
        boxes = [self._compute_assignment(probe_input) for probe_input in self._inputs]
        self._loss.train()
        probes = [] if step else [self._describe_probe(*indices) for indices in self._probe_boxes]
        self._context.emit(AssignmentEvent(probes=probes, boxes=boxes))

    @override
    def after_train(self) -> None:
        if not self.is_due():
            self.run()

    @cached_property
    def _probe_boxes(self) -> list[tuple[int, int]]:
        return select_probe_boxes(self._loader.dataset)

    @cached_property
    def _inputs(self) -> list[_ProbeInput]:
        to_device = self._loader.device_config.to_device
        inputs = []
        for image_index, box_index in self._probe_boxes:
            batch = self._loader.load_batch([image_index]).map_tensors(to_device)
            labels = scale_labels(self._loader.dataset, image_index, self._loader.spec.image_size)
            box = to_device(torch.from_numpy(labels.boxes[[box_index]]))
            label = to_device(torch.from_numpy(labels.classes[[box_index]]).long())
            inputs.append(_ProbeInput(self._frozen_backbone.compute_maps(batch), Targets.from_boxes(box, label)))
        return inputs

    @torch.no_grad()
    def _compute_assignment(self, probe_input: _ProbeInput) -> BoxAssignment:
        spec = self._loss.matcher.spec
        # An in-place activation must not write to the cached maps.
        maps = {stride: features.clone() for stride, features in probe_input.maps.items()}
        _, predictions = self._loss.network.predict(self._loss.trainable_backbone(maps))
        scene = Scene(predictions, probe_input.targets)
        similarities = scene.compare(scene.proposals, spec.candidates)
        matches = sample_matches(similarities, spec.exponent, spec.matches, self._generator)
        drawn = scene.grid.levels[matches.cells] * scene.proposals.shape[2] + matches.predictors

        cells = similarities.cells[similarities.valid]
        ious = similarities.ious[similarities.valid]  # (cells, P)
        level_indices = torch.arange(len(scene.grid.strides), device=cells.device)
        level_mask = (scene.grid.levels[cells] == level_indices[:, None])[..., None]  # (levels, cells, 1)
        best_ious, best_cells = ious.where(level_mask, -1).max(1)
        proposals = scene.proposals[0, cells[best_cells], torch.arange(ious.shape[1], device=cells.device)]

        def sum_probabilities(exponent: float) -> Tensor:
            return (compute_probabilities(ious.flatten(), exponent).view_as(ious) * level_mask).sum(1)

        def round_by_predictor(values: Tensor, decimals: int) -> list[Any]:
            return values.flatten(0, 1).double().nan_to_num(0, 0, 0).round(decimals=decimals).tolist()

        return BoxAssignment(
            proposals=round_by_predictor(proposals, 1),
            ious=round_by_predictor(best_ious, 3),
            probabilities=round_by_predictor(sum_probabilities(1), 4),
            inflated_probabilities=round_by_predictor(sum_probabilities(spec.exponent), 4),
            drawn=drawn[matches.kept].tolist(),
        )

    def _describe_probe(self, image_index: int, box_index: int) -> AssignmentProbe:
        """Return the box with a crop of its surroundings, so that the replay does not depend on the dataset."""
        dataset = self._loader.dataset
        image_size = self._loader.spec.image_size
        labels = scale_labels(dataset, image_index, image_size)
        box = labels.boxes[box_index].astype(np.float64)
        pixels = read_sample(dataset, image_index, MAX_SOURCE_SIDE).pixels
        scale = max(pixels.shape[:2]) / image_size
        center = (box[:2] + box[2:]) / 2
        half_width = CROP_MARGIN * max(box[2] - box[0], (box[3] - box[1]) * CROP_ASPECT_RATIO) / 2
        half_width = max(half_width, MIN_CROP_FRACTION * image_size / 2)
        half_size = np.array([half_width, half_width / CROP_ASPECT_RATIO])
        view = np.concatenate([center - half_size, center + half_size])
        limits = np.array([pixels.shape[1], pixels.shape[0]])
        left, top = np.floor(view[:2] * scale).clip(0, limits - 1).astype(int)
        right, bottom = np.ceil(view[2:] * scale).clip((left + 1, top + 1), limits).astype(int)
        return AssignmentProbe(
            label=dataset.classes[labels.classes[box_index]],
            box=box.round(1).tolist(),
            view=view.round(1).tolist(),
            crop=(np.array([left, top, right, bottom]) / scale).round(2).tolist(),
            jpeg=encode_jpeg(np.ascontiguousarray(pixels[top:bottom, left:right]), longer_side=CROP_WIDTH),
        )
