"""The predictors: 1 x 1 convolutions with the same initial distribution."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from detector.boxes import compute_centers, compute_sizes, decode
from detector.model.edges import EDGE_CHANNELS, PROBES, EdgeMaps
from detector.model.grid import Grid, build_grid
from detector.specs import NetworkSpec

OBJECT_PRIOR = 0.01
MAX_REFINEMENT = 4.0
# A transformer's features are large, so this scales down the effective learning rate of their class layer.
PATCH_GAIN = 0.2


class Predictions(NamedTuple):
    """For B images, G cells, P predictors and C classes. Boxes are x1, y1, x2, y2 in input pixels.

    A cell has A output boxes with class scores: one for each predictor, or a single one with a gate.
    """

    grid: Grid
    references: Tensor  # (G, P, 4) x, y, w, h of the cell, or of the anchor
    proposals: Tensor  # (B, G, P, 4) each predictor's box
    gate: Tensor | None  # (B, G, P) logits of each predictor's weight in the output box
    answers: Tensor  # (B, G, A, 4) the output boxes, before edge refinement
    logits: Tensor  # (B, G, A, C), and under softmax a last column for the background
    softmax: bool
    edges: EdgeMaps | None = None
    size_offset_logits: Tensor | None = None  # (B, G, P, 2) in units of the reach, before tanh

    def compute_scores(self) -> Tensor:
        """Return the (B, G, A, C) class probabilities."""
        return self.logits.softmax(-1)[..., :-1] if self.softmax else self.logits.sigmoid()

    def decode_anchors(self) -> Tensor:
        """Return the (G, P, 4) references as boxes."""
        return decode(torch.zeros_like(self.references), self.references)

    def get_output_indices(self, cells: Tensor, predictors: Tensor) -> Tensor:
        """Return the flat indices of the output boxes that these `predictors` in these `cells` contribute to."""
        return cells if self.gate is not None else cells * self.proposals.shape[2] + predictors

    def refine_boxes(self, output_indices: Tensor) -> list[Tensor]:
        """Return the (n, 4) output boxes at `output_indices`, before and after each edge refinement pass."""
        stages = [self.answers.flatten(0, 2)[output_indices]]
        if self.edges is not None:
            images = output_indices // self.answers.shape[1]
            for _ in range(self.edges.passes):
                stages.append(self.edges.refine_boxes(stages[-1], images))
        return stages


class Head(nn.Module):
    """The prediction layers of all levels.

    With `reach` > 0, each predictor has a learned shape, and its box sizes are limited to that factor around it. No
    predictor can then fit all objects, so matching has to distribute them.
    """

    reference_sizes: Tensor  # (levels, P, 2) the stride, until an anchor matcher sets its anchors
    probes: Tensor

    def __init__(self, spec: NetworkSpec, class_count: int, patch_channels: int = 0) -> None:
        super().__init__()
        predictors = spec.predictors
        self.strides: tuple[int, ...] = spec.strides
        self.predictors = predictors
        self.width = spec.width
        self.softmax = spec.softmax
        self.log_reach = math.log1p(spec.reach)
        self.edge_passes = spec.edge_passes
        self.answers_per_cell = 1 if spec.gated else predictors
        self.columns = class_count + self.softmax
        self.box = self._build_layers(4 * predictors)
        self.shapes = nn.Parameter(torch.zeros(len(spec.strides), predictors, 2)) if spec.reach else None
        self.score = self._build_layers(
            self.answers_per_cell * self.columns, 0 if self.softmax else _compute_logit(OBJECT_PRIOR)
        )
        # Classes are nearly linear in a transformer's features, and the neck is too narrow to pass all of that on.
        self.patch_score = None
        if patch_channels:
            self.patch_score = nn.Conv2d(patch_channels, self.answers_per_cell * self.columns, 1, bias=False)
            nn.init.zeros_(self.patch_score.weight)
        self.gate = self._build_layers(predictors) if spec.gated else None
        self.refine = self._build_layers(4) if spec.gated else None
        self.edges = self._build_layers(EDGE_CHANNELS)[0] if spec.edge_passes else None
        self.register_buffer("probes", torch.tensor(PROBES), persistent=False)
        cell_sizes = torch.tensor(self.strides, dtype=torch.float32)[:, None, None]
        self.register_buffer("reference_sizes", cell_sizes.repeat(1, predictors, 2))

    def _build_layers(self, outputs: int, bias: float = 0) -> nn.ModuleList:
        layers = [nn.Conv2d(self.width, outputs, 1) for _ in self.strides]
        for layer in layers:
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=0.001)
            nn.init.constant_(layer.bias, bias)
        return nn.ModuleList(layers)

    @torch.no_grad()
    def initialize_shapes(self, width: float, height: float) -> None:
        """Set every learned shape to `width` x `height` pixels, scaled on each level by its relative stride."""
        if self.shapes is not None:
            self.shapes.copy_(torch.tensor([width, height]).log() - self.reference_sizes.log().mean())

    def forward(self, maps: list[Tensor], patches: Tensor | None = None) -> Predictions:
        grid = build_grid(maps, self.strides)
        references = self.build_references(grid)
        logits = _predict_per_cell(self.score, maps, self.answers_per_cell, self.columns)
        if self.patch_score is not None:
            patch_logits = PATCH_GAIN * self.patch_score(patches)
            levels = [functional.interpolate(patch_logits, features.shape[2:], mode="bilinear") for features in maps]
            logits = logits + _flatten_levels(levels, self.answers_per_cell, self.columns)
        # 16-bit floats have too few digits for coordinates.
        with torch.autocast(maps[0].device.type, enabled=False):
            maps = [features.float() for features in maps]
            offsets = _predict_per_cell(self.box, maps, self.predictors, 4)
            size_offset_logits = None
            if self.shapes is not None:
                size_offset_logits = offsets[..., 2:] / self.log_reach
                log_sizes = self.shapes[grid.levels] + self.log_reach * size_offset_logits.tanh()
                offsets = torch.cat([offsets[..., :2], log_sizes], -1)
            proposals = decode(offsets, references)
            if self.gate is None or self.refine is None:
                return Predictions(
                    grid,
                    references,
                    proposals,
                    None,
                    proposals,
                    logits,
                    self.softmax,
                    size_offset_logits=size_offset_logits,
                )
            gate = _predict_per_cell(self.gate, maps, self.predictors, 1)
            # Detached, so that only matching moves a predictor. The blend's gradient would collapse them into one.
            answers = _blend_proposals(proposals.detach(), gate.softmax(2), _predict_per_cell(self.refine, maps, 1, 4))
            edges = None
            if self.edges is not None:
                edges = EdgeMaps(self.edges(maps[0]), self.probes, self.strides[0], self.edge_passes)
        return Predictions(
            grid, references, proposals, gate[..., 0], answers, logits, self.softmax, edges, size_offset_logits
        )

    def build_references(self, grid: Grid) -> Tensor:
        shapes = self.reference_sizes[grid.levels]
        return torch.cat([grid.centers[:, None].expand_as(shapes), shapes], -1)

    def compute_predictor_ids(self, predictions: Predictions) -> Tensor:
        """Return the (B, G, A) index, across levels, of the predictor with the most weight in each output box."""
        level_start = predictions.grid.levels[:, None] * self.predictors
        if predictions.gate is not None:
            return level_start + predictions.gate.argmax(2, keepdim=True)
        return (level_start + torch.arange(self.predictors, device=level_start.device)).expand_as(
            predictions.logits[..., 0]
        )


def _blend_proposals(proposals: Tensor, weights: Tensor, refinement: Tensor) -> Tensor:
    """Average the centres and log sizes with `weights`, then scale each edge's distance from the centre."""
    center = (weights * compute_centers(proposals)).sum(2, keepdim=True)
    log_size = (weights * compute_sizes(proposals).log()).sum(2, keepdim=True)
    extents = (log_size.repeat(1, 1, 1, 2) + refinement.clamp(-MAX_REFINEMENT, MAX_REFINEMENT)).exp() / 2
    return torch.cat([center - extents[..., :2], center + extents[..., 2:]], -1)


def _predict_per_cell(layers: nn.ModuleList, maps: list[Tensor], groups: int, columns: int) -> Tensor:
    return _flatten_levels([layer(features) for layer, features in zip(layers, maps, strict=True)], groups, columns)


def _flatten_levels(maps: list[Tensor], groups: int, columns: int) -> Tensor:
    """Return (B, G, groups, columns) from one (B, groups * columns, h, w) map for each level."""
    return torch.cat([x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, groups, columns) for x in maps], 1).float()


def _compute_logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
