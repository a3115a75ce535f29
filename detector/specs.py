"""Typed views of a resolved recipe, one for each component of a run. Does not import torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from detector.recipe import Recipe

# The stride of the grid that a transformer's patch features are resampled to.
PATCH_STRIDE = 16


class NetworkSpec(BaseModel):
    """All that is needed to build a network and detect with it. It is read from model files, so it is validated."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    backbone_name: str
    detail_name: str = ""  # the convolutional network beside a transformer
    patches: int = Field(0, ge=0, le=128)  # along the longer side of a transformer's input, and 0 without one
    mean: tuple[float, float, float]
    std: tuple[float, float, float]
    image_size: int = Field(ge=64, le=2048, multiple_of=32)
    square: bool  # whether inputs are padded to the full square, as all of the training images were
    architecture: Literal["single-stage", "faster-rcnn"]
    neck: Literal["pyramid", "separable"]
    width: int = Field(ge=16, le=2048)
    strides: tuple[Literal[8, 16, 32], ...] = Field(min_length=1, max_length=3)
    head: Literal["gated", "independent"]
    predictors: int = Field(ge=1, le=64)
    reach: float = Field(ge=0, le=10)
    softmax: bool  # whether scores compete, with a column for the background
    edge_passes: int = Field(ge=0, le=4)
    consensus: bool
    nms_iou: float = Field(gt=0, lt=1)

    @property
    def gated(self) -> bool:
        return self.head == "gated"

    @property
    def two_stage(self) -> bool:
        return self.architecture == "faster-rcnn"


@dataclass(frozen=True)
class MatchingSpec:
    matcher: str
    inflation: int
    power: float
    candidates: str
    matches: int
    teach_drawn: bool
    anchors: str
    region_proposals: bool  # whether the head only proposes regions, for a second stage to classify

    @property
    def exponent(self) -> float:
        """Return the single power that is equivalent to `inflation` inflations with `power`."""
        return float(self.power**self.inflation)


@dataclass(frozen=True)
class LossSpec:
    class_loss: str
    class_balance: float
    box_loss: str
    box_weight: float
    repulsion: float
    negatives: str
    negative_ratio: int
    gate_exponent: float


@dataclass(frozen=True)
class OptimizerSpec:
    muon: bool
    learning_rate: float
    decays: bool
    weight_decay: float
    ema: bool
    trainable_blocks: int


@dataclass(frozen=True)
class DataSpec:
    batch_size: int
    augmentation: str
    horizontal_flip: bool
    feature_cache: bool
    seed: int
    processes: int


@dataclass(frozen=True)
class BudgetSpec:
    """Each limit is infinite where the recipe sets none."""

    seconds: float
    epochs: float
    patience: float


class TrainingSpecs(NamedTuple):
    matching: MatchingSpec
    loss: LossSpec
    optimizer: OptimizerSpec
    data: DataSpec
    budget: BudgetSpec


def derive_network_values(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a NetworkSpec that follow from a resolved recipe's values."""
    values = {key: recipe[key] for key in NetworkSpec.model_fields if recipe.get(key) is not None}
    values |= {"square": recipe["augmentation"] == "none", "softmax": recipe["class_loss"] == "cross-entropy"}
    return values if recipe["head"] == "gated" else values | {"edge_passes": 0, "consensus": False}


def build_training_specs(recipe: Recipe) -> TrainingSpecs:
    """Select each component's settings from a resolved recipe."""

    def build_spec[Spec](spec: type[Spec], **derived: Any) -> Spec:
        values = dict(recipe) | derived
        return spec(**{field.name: values[field.name] for field in fields(spec)})  # type: ignore[arg-type]

    is_two_stage = recipe.architecture == "faster-rcnn"
    matching = build_spec(MatchingSpec, anchors=recipe.anchors or "kmeans", region_proposals=is_two_stage)
    return TrainingSpecs(
        matching,
        build_spec(LossSpec, gate_exponent=matching.exponent),
        build_spec(OptimizerSpec, muon=recipe.optimizer == "muon", decays=recipe.schedule == "cosine"),
        build_spec(DataSpec),
        BudgetSpec(60 * (recipe.minutes or math.inf), recipe.epochs or math.inf, recipe.patience or math.inf),
    )
