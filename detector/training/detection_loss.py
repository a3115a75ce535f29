"""The trainable part of the network with its matching and loss, as one module for DistributedDataParallel."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.boxes import compute_iou
from detector.data.dataset import Dataset
from detector.matching.matcher import Assignment, Matcher
from detector.matching.rules.imm import compute_probabilities
from detector.matching.scene import Scene, Targets
from detector.model.backbone import Backbone, Maps
from detector.model.head import Predictions
from detector.model.network import Network
from detector.plan import select_training_boxes
from detector.specs import LossSpec
from detector.training import image_losses, losses
from detector.training.device_config import DeviceConfig
from detector.training.seeding import Stream, derive_torch_seed

GATE_WEIGHT = 0.25
# A size offset that saturates its tanh has no gradient, and is the same for every image. This penalty keeps offsets
# small, so that the learned shape holds the mean size.
REACH_WEIGHT = 0.03
MAX_CLASS_WEIGHT = 10


def compute_class_weights(dataset: Dataset, balance: float) -> Tensor:
    """Return each class's training frequency to the power of -`balance`, scaled to a mean of 1 over the boxes."""
    counts = torch.from_numpy(dataset.labels[select_training_boxes(dataset)]).bincount(minlength=len(dataset.classes))
    weights = counts.clamp(min=1).float() ** -balance
    return (weights * counts.sum() / (weights * counts).sum()).clamp(max=MAX_CLASS_WEIGHT)


class LossOutput(NamedTuple):
    losses: dict[str, Tensor]  # the weighted terms, and their sum as "total"
    features: list[Tensor]
    scene: Scene
    assignment: Assignment
    image_losses: Tensor  # (B, 3) see `image_losses.compute_loss_per_object`


class LossTerms(NamedTuple):
    terms: dict[str, Tensor]
    image_shares: Tensor  # each image's part of the sum of `terms`: (B, 2) for a class loss, and otherwise (B,)


class DetectionLoss(nn.Module):
    def __init__(
        self,
        network: Network,
        trainable_backbone: Backbone,
        matcher: Matcher,
        spec: LossSpec,
        class_weights: Tensor,
        has_reach_loss: bool = True,
    ) -> None:
        super().__init__()
        self.network = network
        self.trainable_backbone = trainable_backbone
        self.matcher = matcher
        self.spec = spec
        self.class_weights = class_weights
        self.has_reach_loss = has_reach_loss
        self.matching_generator = torch.Generator(class_weights.device)

    def reseed(self, seed: int, *position: int) -> None:
        self.matching_generator.manual_seed(derive_torch_seed(seed, Stream.MATCHING, *position))
        # torchvision's region sampler can only use the global generator, so all negative sampling does.
        torch.manual_seed(derive_torch_seed(seed, Stream.NEGATIVES, *position))

    def forward(
        self,
        maps: Maps,
        targets: Targets,
        device_config: DeviceConfig,
        matcher: Matcher,
        trains_backbone: bool = False,
        progress: Tensor | float = 1,
    ) -> LossOutput:
        """`maps` are the frozen backbone's outputs, and `matcher` is a result of `self.matcher.select_matcher`."""
        with device_config.enable_autocast():
            with torch.set_grad_enabled(trains_backbone):
                maps = self.trainable_backbone(maps)
            features, predictions = self.network.predict(maps)
            region_losses = self._compute_region_losses(features, predictions, targets)
        scene = Scene(predictions, targets, progress)
        assignment = matcher.assign(scene, self.matching_generator)
        class_loss = self._compute_class_loss(predictions, assignment)
        box_losses = self._compute_box_losses(predictions, assignment, targets)
        terms = class_loss.terms | box_losses.terms
        class_shares = class_loss.image_shares
        if region_losses:
            terms |= region_losses.terms
            class_shares = class_shares + region_losses.image_shares
        terms = {"total": torch.stack(list(terms.values())).sum()} | terms
        per_object = image_losses.compute_loss_per_object(class_shares, box_losses.image_shares, targets)
        return LossOutput(terms, features, scene, assignment, per_object)

    def _compute_class_loss(self, predictions: Predictions, assignment: Assignment) -> LossTerms:
        compute_loss = losses.CLASS_LOSSES[self.spec.class_loss]
        values = compute_loss(predictions.logits.flatten(0, 2), assignment.labels, assignment.quality)
        positive = assignment.quality > 0
        negative = ~positive & ~assignment.ignored
        positive_count = positive.sum().clamp(min=1)
        if self.spec.negatives != "all":
            keys = values.detach() if self.spec.negatives == "hard" else torch.rand_like(values)
            negative = losses.select_largest(keys, negative, self.spec.negative_ratio * positive_count)
        divisor = (positive | negative).sum().clamp(min=1) if predictions.softmax else positive_count
        loss = (values * self.class_weights[assignment.labels].where(positive, negative)).sum() / divisor
        image_shares = image_losses.split_class_loss(values, positive, negative, divisor, len(predictions.logits))
        return LossTerms({"class": loss}, image_shares)

    def _compute_box_losses(self, predictions: Predictions, assignment: Assignment, targets: Targets) -> LossTerms:
        spec = self.spec
        matches = assignment.matches
        weights = self.class_weights[targets.labels[matches.truths]] * matches.kept / matches.kept.sum().clamp(min=1)
        compute_loss = losses.BOX_LOSSES[spec.box_loss]
        truths = targets.boxes[matches.truths]
        references = predictions.references[matches.cells % len(predictions.grid), matches.predictors]
        cell_proposals = predictions.proposals.flatten(0, 1)[matches.cells]
        boxes = cell_proposals[torch.arange(len(truths), device=truths.device), matches.predictors]
        terms = {"box": spec.box_weight * compute_loss(boxes, truths, references)}
        if predictions.size_offset_logits is not None and self.has_reach_loss:
            size_offset_logits = predictions.size_offset_logits.flatten(0, 1)[matches.cells, matches.predictors]
            terms["reach"] = REACH_WEIGHT * losses.compute_huber_loss(size_offset_logits)
        if predictions.gate is not None:
            target_gate = compute_probabilities(
                compute_iou(cell_proposals.detach(), truths[:, None]), spec.gate_exponent
            )
            log_gate = predictions.gate.flatten(0, 1)[matches.cells].log_softmax(1)
            boxes = assignment.stages[-1]
            terms["gate"] = GATE_WEIGHT * nn.functional.kl_div(log_gate, target_gate, reduction="none").sum(1)
            terms["answer"] = spec.box_weight * compute_loss(torch.stack(assignment.stages), truths, references).sum(0)
        if spec.repulsion:
            is_other = torch.arange(len(targets.boxes), device=boxes.device) != matches.truths[:, None]
            neighbor_mask = is_other & targets.valid & (targets.images == targets.images[matches.truths, None])
            repulsion = losses.compute_repulsion_loss(boxes, targets.boxes, neighbor_mask) if len(boxes) else weights
            terms["repulsion"] = spec.repulsion * repulsion
        image_shares = image_losses.split_box_losses(terms.values(), matches, targets, len(predictions.logits))
        return LossTerms({name: (values * weights).sum() for name, values in terms.items()}, image_shares)

    def _compute_region_losses(
        self, features: list[Tensor], predictions: Predictions, targets: Targets
    ) -> LossTerms | None:
        if self.network.second_stage is None:
            return None
        regions, _ = self.network.propose_regions(predictions)
        box_counts = targets.images[targets.valid].bincount(minlength=len(regions)).tolist()
        boxes = list(targets.boxes[targets.valid].split(box_counts))
        labels = list(targets.labels[targets.valid].split(box_counts))
        return LossTerms(*self.network.second_stage.compute_losses(features[0], regions, boxes, labels))
