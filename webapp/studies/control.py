"""The control study, "Is IMM helping?": a recipe against four controls that each ablate a part of IMM."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from detector.recipe import Recipe
from webapp.studies.grid import Values

IMM = "IMM"
SEED_COUNT = 3
CONFIDENCE = 0.95
MAX_REACH = 10
# By `Difference.sign`: the verdict, and the template of its sentence.
VERDICTS = {
    1: ("helps", "IMM is helping: its AP is {gap} that of the best control, {name}"),
    0: ("too_close", "It is too close to tell: IMM's AP is {gap} that of {name}"),
    -1: ("hurts", "IMM is not helping: its AP is {gap} that of {name}"),
}


class Difference(NamedTuple):
    """IMM's mean AP minus a control's, and the half-width of Welch's confidence interval for that."""

    control: str
    mean: float
    margin: float

    @property
    def sign(self) -> int:
        """1 if IMM is significantly better, -1 if it is significantly worse, and otherwise 0."""
        return (self.mean > self.margin) - (self.mean < -self.margin)


class Conclusion(NamedTuple):
    verdict: str  # helps, hurts, too_close or unknown
    sentence: str
    differences: list[Difference]


def build_variants(recipe: Recipe) -> dict[str, Values]:
    """Return each variant's overrides of `recipe`. A control that would equal the IMM variant is omitted."""
    imm: Values = {"matcher": "imm", "anchors": None}
    single_predictor = imm | {"predictors": 1}
    # A single predictor must cover every size. The gated head's refinement does that, best at the run's own reach.
    if recipe.reach and recipe.head == "independent":
        single_predictor["reach"] = MAX_REACH
    variants = {IMM: imm}
    if recipe.inflation:
        variants["I = 0"] = imm | {"inflation": 0}
    if recipe.predictors > 1:
        variants["P = 1"] = single_predictor
    variants["k-means anchors"] = {"matcher": "argmax", "anchors": "kmeans"}
    variants["tal"] = single_predictor | {"matcher": "tal"}
    return variants


def draw_conclusion(scores: Mapping[str, Sequence[float]], *, finished: bool, sample: bool = False) -> Conclusion:
    """`scores` holds the AP of each variant's finished runs. IMM helps only if it beats every control significantly."""
    if incomplete := [name for name, values in scores.items() if len(values) < 2]:
        if not finished:
            return Conclusion("unknown", "The answer comes once each variant has finished twice.", [])
        sentence = f"There is no answer, as {incomplete[0]} has fewer than two finished runs with a score."
        return Conclusion("unknown", sentence, [])
    differences = [_compute_difference(name, scores[IMM], values) for name, values in scores.items() if name != IMM]
    smallest = min(differences, key=lambda difference: (difference.sign, difference.mean))
    verdict, template = VERDICTS[smallest.sign]
    gap = f"{abs(smallest.mean):.3f} ± {smallest.margin:.3f} {'below' if smallest.mean < 0 else 'above'}"
    basis = f"{CONFIDENCE:.0%} interval over seeds"
    if sample:
        basis += ", on a sample of val"
    if not finished:
        basis += "; runs are still training"
    return Conclusion(verdict, f"{template.format(gap=gap, name=smallest.control)} ({basis}).", differences)


def _compute_difference(name: str, imm_scores: Sequence[float], control_scores: Sequence[float]) -> Difference:
    from scipy.special import stdtrit  # slow to import

    # For each sample, the variance of its mean and its degrees of freedom.
    terms = [(statistics.variance(values) / len(values), len(values) - 1) for values in (imm_scores, control_scores)]
    variance = sum(term for term, _ in terms)
    degrees_of_freedom = variance**2 / sum(term**2 / degrees for term, degrees in terms) if variance else 1
    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(variance)
    return Difference(name, statistics.fmean(imm_scores) - statistics.fmean(control_scores), margin)
