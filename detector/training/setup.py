"""Resolves a run's recipe and builds the model that training starts from."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from detector.class_names import match_class_names
from detector.data.dataset import Dataset
from detector.data.inputs.mirrored_classes import find_mirrored_classes
from detector.errors import InputError
from detector.events import NoticeEvent
from detector.matching.registry import import_matcher_class
from detector.model.network import Network
from detector.model.pretrained import build_backbone, get_normalization
from detector.model.store import load_model
from detector.model.transformer import TransformerBackbone
from detector.model_card import ModelCard, read_train_signatures
from detector.plan import (
    PATCH_COUNTS,
    build_training_dataset,
    compute_training_box_sizes,
    inherit_network,
    resolve_recipe,
)
from detector.recipe import Recipe, ResolvedRecipe
from detector.recipe.model import ANCHOR_MATCHERS
from detector.specs import NetworkSpec, build_training_specs, derive_network_values
from detector.training.seeding import Stream, derive_torch_seed

MAX_LISTED_PAIRS = 3


class Model(NamedTuple):
    network: Network
    card: ModelCard
    train_signatures: Tensor  # of all images that it learns from, in this run and in those that it started from
    notices: Sequence[NoticeEvent] = ()  # about the choices made for a new run


def load_resumed_model(run_directory: Path, dataset: Dataset) -> Model:
    network, card = load_model(run_directory)
    return Model(network, card, _collect_train_signatures(dataset, run_directory))


def create_model(recipe: Recipe, dataset: Dataset, gpu: bool, weights: Sequence[tuple[str, Path]]) -> Model:
    """Build the model of a new run.

    `weights` has the timm name and weights file of the backbone, and then those of any detail backbone. It is empty
    with `recipe.start_from`, whose model provides the backbones.
    """
    notices = []
    source = load_model(recipe.start_from) if recipe.start_from else None
    if source:
        source_spec = source[1].network
        if recipe.backbone != source_spec.backbone_name:
            message = f"backbone={source_spec.backbone_name}: it comes with the weights of start_from."
            notices.append(NoticeEvent(code="inherited_backbone", message=message))
        recipe = inherit_network(recipe, source_spec)
        backbone_values = source_spec.model_dump(include={"backbone_name", "detail_name", "mean", "std"})
    else:
        names = [name for name, _ in weights]
        backbone_values = dict(zip(("backbone_name", "detail_name"), names, strict=False)) | get_normalization(
            names[-1]
        )
    if recipe.horizontal_flip is None:
        horizontal_flip, reason = _choose_horizontal_flip(recipe, dataset)
        recipe = recipe.model_copy(update={"horizontal_flip": horizontal_flip})
        if recipe.augmentation != "none":
            message = f"horizontal_flip={str(horizontal_flip).lower()}: {reason}."
            notices.append(NoticeEvent(code="horizontal_flip", message=message))

    card = _build_card(resolve_recipe(recipe, dataset, gpu), dataset, backbone_values)
    network = _build_network(card, dataset, dict(weights))
    if isinstance(network.backbone, TransformerBackbone):
        _check_patch_grid(network.backbone, card.network)
    if source:
        _transfer_weights(*source, network, card)
    if isinstance(network.backbone, TransformerBackbone) and not card.recipe.trainable_blocks:
        card = card.model_copy(update={"encoder": network.backbone.encoder.compute_digest()})
    return Model(network, card, _collect_train_signatures(dataset, recipe.start_from), notices)


def _choose_horizontal_flip(recipe: Recipe, dataset: Dataset) -> tuple[bool, str]:
    """Return the value of `horizontal_flip=auto`, and the reason for it."""
    if recipe.augmentation == "none":
        return False, "augmentation is none"
    pairs = find_mirrored_classes(dataset)
    if not pairs:
        return True, "no class was found to look like another when flipped"
    listed = "; ".join(f"{pair.first_class} and {pair.second_class}" for pair in pairs[:MAX_LISTED_PAIRS])
    remainder = f"; and {len(pairs) - MAX_LISTED_PAIRS} more pairs" if len(pairs) > MAX_LISTED_PAIRS else ""
    return False, f"these classes look like each other when flipped: {listed}{remainder}"


def _build_card(recipe: ResolvedRecipe, dataset: Dataset, backbone_values: dict[str, Any]) -> ModelCard:
    return ModelCard(
        network=NetworkSpec(**derive_network_values(dict(recipe)) | backbone_values),
        recipe=recipe,
        classes=dataset.classes,
        white_level=dataset.white_level,
        black_level=dataset.black_level,
        tile=recipe.tile or None,
        median_image_size=int(np.median(dataset.sizes[dataset.indices("train")].max(1))),
    )


def _build_network(card: ModelCard, dataset: Dataset, weights: Mapping[str, Path]) -> Network:
    backbone = build_backbone(card.network, weights)
    torch.manual_seed(derive_torch_seed(card.recipe.seed, Stream.WEIGHTS))
    network = Network(card.network, len(card.classes), backbone)
    matcher = import_matcher_class(card.recipe.matcher)(build_training_specs(card.recipe).matching)
    box_sizes = (
        compute_training_box_sizes(build_training_dataset(dataset, card.tile, card.image_size)) * card.image_size
    )
    matcher.start(network.head, box_sizes, card.image_size)
    return network


@torch.no_grad()
def _check_patch_grid(backbone: TransformerBackbone, spec: NetworkSpec) -> None:
    """Reject a hierarchical transformer such as Swin, which merges its patches into a map too coarse for detection."""
    # A strip is enough to measure the longer side, and takes a fraction of the time of a square.
    column_count = backbone.encoder(torch.zeros(1, 3, spec.image_size // 2, spec.image_size)).shape[-1]
    if column_count < min(spec.patches, PATCH_COUNTS[0]):
        raise InputError(
            f"backbone {spec.backbone_name}: its last feature map is {column_count} cells wide, and patches="
            f"{spec.patches} needs a transformer that keeps its patch grid, such as vit_small_patch14_dinov2.lvd142m"
        )


def _collect_train_signatures(dataset: Dataset, earlier_run: Path | str | None) -> Tensor:
    signatures = dataset.image_signatures[dataset.indices("train")]
    if earlier_run and (earlier_signatures := read_train_signatures(earlier_run)) is not None:
        signatures = np.concatenate([earlier_signatures, signatures])
    return torch.from_numpy(np.unique(signatures, axis=0))


@torch.no_grad()
def _transfer_weights(source: Network, source_card: ModelCard, target: Network, target_card: ModelCard) -> None:
    """Copy each weight that has the same meaning in both networks."""
    has_same_strides = source_card.strides == target_card.strides
    uses_anchors = source_card.recipe.matcher in ANCHOR_MATCHERS or target_card.recipe.matcher in ANCHOR_MATCHERS
    has_same_predictors = (source.spec.predictors, source.spec.reach) == (target.spec.predictors, target.spec.reach)
    prefixes = ["backbone.", "neck.", "second_stage.heads.box_head."]
    if has_same_strides:
        prefixes.append("head.edges.")
    if has_same_strides and has_same_predictors and not uses_anchors:
        prefixes += ["head.box.", "head.shapes", "head.gate.", "head.refine."]
    if source_card.classes == target_card.classes:
        prefixes.append("second_stage.")
    target_state = target.state_dict()
    for name, tensor in source.state_dict().items():
        if name.startswith(tuple(prefixes)) and name in target_state and target_state[name].shape == tensor.shape:
            target_state[name].copy_(tensor)
    if has_same_strides and not source.second_stage and not target.second_stage:
        _transfer_class_scores(source, source_card.classes, target, target_card.classes)


def _transfer_class_scores(
    source: Network, source_classes: list[str], target: Network, target_classes: list[str]
) -> None:
    """Copy the score weights of each class that both networks have, by name."""
    source_head = source.head
    target_head = target.head
    if (source_head.answers_per_cell, source_head.softmax) != (target_head.answers_per_cell, target_head.softmax):
        return
    target_columns = match_class_names(source_classes, target_classes)
    column_pairs = [(column, match) for column, match in enumerate(target_columns) if match >= 0]
    if target_head.softmax:
        column_pairs.append((-1, -1))  # the background
    target_parameters = dict(target_head.named_parameters())
    for name, parameter in source_head.named_parameters():
        if "score." in name:
            source_rows = parameter.unflatten(0, (-1, source_head.columns))
            target_rows = target_parameters[name].unflatten(0, (-1, target_head.columns))
            for source_column, target_column in column_pairs:
                target_rows[:, target_column] = source_rows[:, source_column]
