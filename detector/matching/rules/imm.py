"""Inflated Multinomial Matching (thesis chapter 5)."""

import torch
from torch import Tensor

from detector.matching.matcher import MIN_QUALITY, POSITIVE_IOU, Assignment, Matcher, scatter_targets
from detector.matching.matches import Matches, Similarities, gather_matches, resolve_match_conflicts
from detector.matching.scene import Scene

# Replaces an IoU of 0. It never beats a real overlap, and if all IoUs are 0 the distribution is uniform.
MIN_IOU = 1e-30


def compute_log_weights(ious: Tensor, exponent: float) -> Tensor:
    """Return the logs of the inflated IoUs. The maximum along the last axis is 0, so that no exponent overflows."""
    log_ious = ious.clamp(min=MIN_IOU).log()
    return exponent * (log_ious - log_ious.amax(-1, keepdim=True))


def compute_probabilities(ious: Tensor, exponent: float) -> Tensor:
    """Return the matching distribution along the last axis. I inflations with power r give the exponent r ** I."""
    return compute_log_weights(ious, exponent).softmax(-1)


def sample_matches(
    similarities: Similarities, exponent: float, sample_count: int, generator: torch.Generator
) -> Matches:
    """Sample `sample_count` predictions for each ground-truth box, each from a different cell.

    The top k of log weight plus Gumbel noise are k multinomial samples without replacement, so one top-k serves the
    whole batch.
    """
    ious, _, valid = similarities
    log_weights = compute_log_weights((ious * valid[..., None]).flatten(1), exponent).view_as(ious)
    uniform = torch.rand(ious.shape, generator=generator, device=ious.device).clamp_(min=1e-20)
    keys, predictors = (log_weights - (-uniform.log()).log()).max(2)
    cells = keys.masked_fill(~valid, -torch.inf).topk(min(sample_count, keys.shape[1]), 1).indices
    truths = torch.arange(len(ious), device=ious.device)[:, None].expand_as(cells)
    return gather_matches(similarities, truths.flatten(), cells.flatten(), predictors.gather(1, cells).flatten())


class InflatedMultinomial(Matcher):
    def match(self, scene: Scene, generator: torch.Generator) -> Matches:
        similarities = scene.compare(scene.proposals, self.spec.candidates)
        return sample_matches(similarities, self.spec.exponent, self.spec.matches, generator)

    def assign(self, scene: Scene, generator: torch.Generator) -> Assignment:
        if scene.predictions.gate is not None:
            return super().assign(scene, generator)
        # In the thesis, every prediction above POSITIVE_IOU is a classification positive, whether sampled or not.
        matches = self.match(scene, generator)
        similarities = scene.compare(scene.answers)
        positive = (similarities.ious > POSITIVE_IOU) & similarities.valid[..., None]
        if self.spec.teach_drawn:
            sampled_indices = matches.truths, matches.cells % len(scene.grid), matches.predictors
            positive.index_put_(sampled_indices, matches.kept, accumulate=True)
        output_indices = similarities.get_flat_indices()
        output_count = scene.answers.shape[:3].numel()
        ious = similarities.ious.flatten()
        kept = resolve_match_conflicts(output_indices, ious, positive.flatten(), output_count)
        labels = scene.targets.labels[:, None, None].expand_as(positive).flatten()
        targets = scatter_targets(output_indices, kept, output_count, labels, ious.clamp(min=MIN_QUALITY))
        return Assignment(matches, [], *targets, scene.compute_ignore_mask())


MATCHER = InflatedMultinomial
