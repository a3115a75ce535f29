"""Describes a model's layers for one window, and how a ground-truth box would be matched.

Results are plain dicts and lists, with boxes in original pixels relative to the window.
"""

from typing import Any

import torch
from torch import Tensor

from detector.boxes import compute_iou
from detector.inference.detector import Detector
from detector.inference.torch_backend import TorchBackend
from detector.matching.anchors import AnchorMatcher
from detector.matching.candidates import find_candidate_cells
from detector.matching.registry import import_matcher_class
from detector.matching.rules.imm import compute_probabilities
from detector.matching.scene import Scene, Targets
from detector.recipe.matcher_names import BUILT_IN_MATCHERS
from detector.specs import build_training_specs
from detector.tiling.windows import Window

MAX_PROPOSALS = 300
MAX_DISPLAYED_CELLS = 64
# The thesis compares 0 to 3 inflations (figure 5.3).
COMPARED_INFLATIONS = 3

Document = dict[str, Any]


class Explanation:
    """Holds one forward pass over one window, by a detector on the PyTorch backend."""

    def __init__(self, detector: Detector, window: Window) -> None:
        assert isinstance(detector.backend, TorchBackend)
        device = detector.backend.device
        self.network = detector.backend.network
        self.card = detector.card
        self.window = window
        self.inspection = self.network.inspect(torch.from_numpy(window.canvas)[None].to(device))
        self.predictions = self.inspection.predictions
        self.grid = self.predictions.grid
        self.predictors_per_cell = self.card.network.predictors
        self.scale = torch.tensor(window.scale * 2, device=device)
        self.strides = torch.tensor(self.grid.strides, device=device)[self.grid.levels]
        positions = torch.arange(self.predictors_per_cell, device=device)
        self.predictors = self.grid.levels[:, None] * self.predictors_per_cell + positions  # (cells, P)

    def describe_layers(self) -> list[Document]:
        """Return the heat map of thesis figure 4.6, each level's grid, and the proposals, in the viewer's format."""
        grid = self.grid
        grids = [
            {
                "kind": "grid",
                "name": f"grid{stride}",
                "cell": self._compute_cell_size(stride),
                "rows": rows,
                "columns": columns,
            }
            for stride, (rows, columns) in zip(grid.strides, grid.shapes, strict=True)
        ]
        boxes = self.predictions.proposals.flatten(1, 2)
        scores = self.inspection.proposal_scores.flatten(1)
        best = scores[0].topk(min(MAX_PROPOSALS, scores.shape[1])).indices
        proposals = [self._describe_proposals("proposals", best)]
        if self.network.second_stage is not None:
            regions = self.network.second_stage.select_regions(boxes, scores)[0]
            proposals.append(self._describe_proposals("regions", regions.unique()))
        return [self._describe_heat_map(), *grids, *proposals]

    def describe_matching(self, box: list[float], inflation: int, power: float, candidates: str) -> Document:
        """Return each predictor's best box for the ground-truth `box`, and its share of the matches.

        Under IMM, a share is the probability of the first draw. Other matchers ignore the remaining parameters. A model
        file must not trigger the import of a custom matcher, so such a model is shown with IMM.
        """
        spec = build_training_specs(self.card.recipe).matching
        sampled = spec.matcher == "imm" or spec.matcher not in BUILT_IN_MATCHERS
        matcher = import_matcher_class("imm" if sampled else spec.matcher)(spec)
        truth = self.scale.new_tensor(box) * self.scale
        boxes = self.predictions.proposals[0]
        mode = candidates if sampled else "all"
        if isinstance(matcher, AnchorMatcher):
            boxes = self.predictions.decode_anchors()
            mode = matcher.candidates
        cells, valid = find_candidate_cells(self.grid, truth[None], mode)
        cells = cells[valid]
        boxes = boxes[cells]
        ious = compute_iou(boxes, truth)
        predictors = self.predictors[cells]

        def sum_by_predictor(weights: Tensor) -> list[float]:
            return torch.bincount(predictors.flatten(), weights.flatten()).tolist()

        if sampled:
            inflations = range(max(inflation, COMPARED_INFLATIONS) + 1)
            distributions = [compute_probabilities(ious.flatten(), power**count).view_as(ious) for count in inflations]
            weights = distributions[inflation]
        else:
            distributions = []
            matches = matcher.match(self._build_scene(truth), torch.Generator(truth.device))
            weights = torch.zeros_like(self.predictors, dtype=torch.float32)
            weights[matches.cells[matches.kept], matches.predictors[matches.kept]] = 1 / matches.kept.sum()
            weights = weights[cells]

        return {
            "sampled": sampled,
            "candidates": ious.numel(),
            "cells": self._select_cell_boxes(cells, weights.sum(1)),
            "predictors": self._describe_predictors(cells, boxes, ious, sum_by_predictor(weights)),
            "by_inflation": [sum_by_predictor(distribution) for distribution in distributions],
        }

    def _describe_predictors(self, cells: Tensor, boxes: Tensor, ious: Tensor, shares: list[float]) -> list[Document]:
        rows = []
        for level, stride in enumerate(self.grid.strides):
            is_on_level = self.grid.levels[cells] == level
            overlaps, best = ious[is_on_level].max(0)
            for position, (overlap, cell) in enumerate(zip(overlaps.tolist(), best.tolist(), strict=True)):
                predictor = level * self.predictors_per_cell + position
                box = self._map_to_original(boxes[is_on_level][cell, position])
                rows.append(
                    {"predictor": predictor, "stride": stride, "box": box, "iou": overlap, "share": shares[predictor]}
                )
        return rows

    def _select_cell_boxes(self, cells: Tensor, weights: Tensor) -> list[list[float]]:
        """Return the boxes of the candidate cells. Of a full grid, only those with a significant weight."""
        if len(cells) > MAX_DISPLAYED_CELLS:
            best = weights.topk(MAX_DISPLAYED_CELLS)
            cells = cells[best.indices[best.values > best.values[0] / 100]]
        centers = self.grid.centers[cells]
        half_strides = self.strides[cells, None] / 2
        return list(self._map_to_original(torch.cat([centers - half_strides, centers + half_strides], 1)))

    def _build_scene(self, truth: Tensor) -> Scene:
        """Return a scene with the one box `truth`, labelled with the class of the output box that overlaps it most."""
        best_index = compute_iou(self.predictions.answers, truth).argmax()
        label = self.predictions.compute_scores().flatten(0, 2)[best_index].argmax()[None]
        return Scene(self.predictions, Targets.from_boxes(truth[None], label))

    def _describe_heat_map(self) -> Document:
        activation = self.inspection.activation[0]
        cell = self._compute_cell_size(self.window.shape[0] // len(activation))
        # The padding is excluded, because its activations would set the colour scale.
        columns, rows = (int(-(-round(side) // size)) for side, size in zip(self.window.size, cell, strict=True))
        values = activation[:rows, :columns] - activation[:rows, :columns].min()
        values = values / values.max().clamp(min=1e-9)
        return {"kind": "heat", "name": "heat", "cell": cell, "values": _round_to_list(values, 3)}

    def _describe_proposals(self, name: str, rows: Tensor) -> Document:
        scores = self.inspection.proposal_scores.flatten()
        rows = rows[scores[rows].argsort(descending=True)]
        boxes = self._map_to_original(self.predictions.proposals.flatten(0, 2)[rows])
        columns = zip(boxes, _round_to_list(scores[rows], 4), self.predictors.flatten()[rows].tolist(), strict=True)
        items = [{"box": box, "score": score, "predictor": predictor} for box, score, predictor in columns]
        return {"kind": "proposals", "name": name, "items": items}

    def _compute_cell_size(self, stride: int) -> list[float]:
        return [stride / factor for factor in self.window.scale]

    def _map_to_original(self, boxes: Tensor) -> Any:
        return _round_to_list(boxes / self.scale, 2)


def _round_to_list(values: Tensor, decimals: int) -> Any:
    return values.double().nan_to_num().round(decimals=decimals).tolist()
