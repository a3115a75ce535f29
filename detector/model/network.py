"""The whole detector: backbone, neck, predictors and, for Faster R-CNN, a second stage."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from detector.model.backbone import PATCHES, Backbone, Maps
from detector.model.consensus import apply_consensus
from detector.model.faster_rcnn import SecondStage
from detector.model.head import Head, Predictions
from detector.model.neck import NECKS
from detector.specs import NetworkSpec


class Candidates(NamedTuple):
    """The input of non-maximum suppression."""

    boxes: Tensor  # (B, N, 4) in input pixels
    scores: Tensor  # (B, N, C)
    predictors: Tensor  # (B, N)


class Inspection(NamedTuple):
    activation: Tensor  # (B, h, w) how strongly the backbone's coarsest map responds
    predictions: Predictions
    proposal_scores: Tensor  # (B, cells, P)


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: NetworkSpec, class_count: int, backbone: Backbone) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = backbone
        self.neck = NECKS[spec.neck](backbone.channels, spec.strides, spec.width)
        self.head = Head(spec, 1 if spec.two_stage else class_count, backbone.channels.get(PATCHES, 0))
        self.second_stage = SecondStage(spec.width, spec.strides[0], class_count) if spec.two_stage else None
        self.register_buffer("mean", 255 * torch.tensor(spec.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(spec.std).view(3, 1, 1), persistent=False)

    def normalize(self, images: Tensor, dtype: torch.dtype = torch.float32) -> Maps:
        """Normalise (B, H, W, 3) uint8 RGB `images`, where H and W are multiples of 32."""
        if torch.jit.is_tracing():
            return {1: (images.permute(0, 3, 1, 2).float() - self.mean) / self.std}
        # Row by row, since PyTorch broadcasts over three channels ten times slower.
        mean, scale = (x.flatten().repeat(images.shape[2]).to(dtype) for x in (self.mean, 1 / self.std))
        return {1: images.flatten(2).to(dtype).sub_(mean).mul_(scale).view(images.shape).permute(0, 3, 1, 2)}

    def forward(self, images: Tensor, patches: Tensor | None = None) -> Candidates:
        """Detect in `images`. `patches` (B, h, w, C) are the transformer's features, if already computed."""
        cached_maps = {} if patches is None else {PATCHES: patches.permute(0, 3, 1, 2)}
        return self.build_candidates(*self.predict(self.backbone(self.normalize(images) | cached_maps)))

    def predict(self, maps: Maps) -> tuple[list[Tensor], Predictions]:
        """Return the neck's feature maps and the head's predictions, for the backbone's `maps`."""
        features = self.neck(maps)
        return features, self.head(features, maps.get(PATCHES))

    def build_candidates(self, features: list[Tensor], predictions: Predictions) -> Candidates:
        boxes = predictions.answers.flatten(1, 2)
        scores = predictions.compute_scores().flatten(1, 2)
        if predictions.edges is not None:
            output_indices = torch.arange(boxes.shape[0] * boxes.shape[1], device=boxes.device)
            boxes = predictions.refine_boxes(output_indices)[-1].view_as(boxes)
        if self.spec.consensus:
            boxes, scores = apply_consensus(boxes, scores, predictions.grid)
        predictors = self.head.compute_predictor_ids(predictions).flatten(1, 2)
        if self.second_stage is None:
            return Candidates(boxes, scores, predictors)
        regions, rows = self.propose_regions(predictions)
        boxes, scores = self.second_stage(features[0], regions)
        return Candidates(boxes, scores, predictors.gather(1, rows))

    def propose_regions(self, predictions: Predictions) -> tuple[Tensor, Tensor]:
        """Return Faster R-CNN's (B, R, 4) region proposals, and their (B, R) indices among the output boxes."""
        assert self.second_stage is not None
        boxes = predictions.answers.detach().flatten(1, 2)
        rows = self.second_stage.select_regions(boxes, predictions.compute_scores().detach().flatten(1))
        return boxes.gather(1, rows[..., None].expand(-1, -1, 4)), rows

    @torch.no_grad()
    def inspect(self, images: Tensor) -> Inspection:
        maps = self.backbone(self.normalize(images))
        predictions = self.predict(maps)[1]
        scores = predictions.compute_scores().amax(-1)
        if predictions.gate is not None:
            gate_weights = predictions.gate.softmax(2)
            scores = scores * gate_weights / gate_weights.amax(2, keepdim=True)
        return Inspection(self.backbone.compute_activation(maps), predictions, scores)
