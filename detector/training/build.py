"""Assembles a Trainer for one model: its loaders, its step and its hooks."""

import dataclasses
import math
from collections.abc import Callable
from pathlib import Path

import torch

from detector.data.dataset import Dataset
from detector.data.image_signatures import select_unlearned_images
from detector.errors import InputError
from detector.event_log import EventLog
from detector.events import NoticeEvent, StartEvent
from detector.inference.encoder import FrozenEncoder
from detector.matching.anchors import compute_kmeans_anchors
from detector.matching.registry import import_matcher_class
from detector.model.backbone import Backbone
from detector.plan import build_training_dataset, compute_training_box_sizes
from detector.specs import build_training_specs
from detector.training.assignment_hook import AssignmentHook
from detector.training.bfloat16_check import should_check_bfloat16
from detector.training.checkpoint import REACH_LOSS_REVISION, Checkpoint
from detector.training.checkpoint_hook import CheckpointHook
from detector.training.cuda_graph import GraphedTrainStep
from detector.training.detection_loss import DetectionLoss, compute_class_weights
from detector.training.device_config import DeviceConfig
from detector.training.divergence import DivergenceDetector
from detector.training.frozen_backbone import FrozenBackbone
from detector.training.group import ProcessGroup
from detector.training.hard_images import HardImagesHook, ImageLossTable, map_to_source_images
from detector.training.hardware_hook import HardwareHook
from detector.training.hooks import RunContext
from detector.training.loaders import TrainLoader, UnaugmentedLoader
from detector.training.map_cache import MapCache
from detector.training.metric_logger import MetricLogger
from detector.training.optimizer import Optimizer
from detector.training.patch_views import PatchViews
from detector.training.predictor_metrics import compute_box_density
from detector.training.schedule import Schedule
from detector.training.setup import Model
from detector.training.summary_hook import SummaryHook
from detector.training.train_step import TrainStep
from detector.training.trainer import StepFunction, Trainer
from detector.training.validation import Validator
from detector.training.validation_hook import ValidationHook


def build_trainer(
    dataset: Dataset,
    model: Model,
    checkpoint: Checkpoint,
    *,
    source_dataset: Dataset,
    output_directory: Path,
    device_config: DeviceConfig,
    group: ProcessGroup,
    log: EventLog | None,
    should_stop: Callable[[], bool],
    start_time: float,
) -> Trainer:
    """`dataset` is `source_dataset` with any pseudo-labels added. `checkpoint` has no tensors for a new run.

    On one GPU, this raises torch.OutOfMemoryError if a step would.
    """
    card = model.card
    state = checkpoint.state
    specs = build_training_specs(card.recipe)
    source_indices = map_to_source_images(dataset, source_dataset)
    dataset = build_training_dataset(dataset, card.tile, card.image_size)
    network = model.network.to(device_config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    frozen_part, trainable_part = network.backbone.split(specs.optimizer.trainable_blocks)
    patch_views = _build_patch_views(dataset, model, device_config)
    if patch_views and patch_views.encoder.bfloat16:
        model = model._replace(card=card.model_copy(update={"encoder_detects_in": "bfloat16"}))
    unaugmented_loader, frozen_backbone = _build_inputs(dataset, model, frozen_part, device_config, patch_views)
    train_loader = TrainLoader(unaugmented_loader, specs.data, group.rank)

    loss = DetectionLoss(
        network.requires_grad_(True),
        trainable_part,
        import_matcher_class(specs.matching.matcher)(specs.matching),
        specs.loss,
        device_config.to_device(compute_class_weights(dataset, specs.loss.class_balance)),
        has_reach_loss=state.revision >= REACH_LOSS_REVISION,
    ).train()
    optimizer = Optimizer(network, trainable_part, specs.optimizer, device_config)
    if checkpoint.tensors:
        optimizer.load_state(checkpoint.tensors)
    if state.loss_scaler:
        optimizer.scaler.load_state_dict(state.loss_scaler)

    float32_config = dataclasses.replace(device_config, dtype=torch.float32)
    val_inputs = _build_inputs(dataset, model, frozen_part, float32_config, patch_views)
    val_images = select_unlearned_images(dataset, dataset.indices("val"), model.train_signatures.numpy())
    if math.isfinite(specs.budget.patience) and not len(val_images):
        raise InputError("patience needs validation images that the model has not trained on, and there are none")
    validator = Validator(*val_inputs, loss, card, val_images, specs.budget.seconds)
    train_count = len(dataset.indices("train"))
    schedule = Schedule(
        specs.budget,
        state,
        start_time,
        batch_size=specs.data.batch_size,
        train_count=train_count,
        val_count=len(validator.images),
        sample_count=len(validator.sample),
        checks_bfloat16=should_check_bfloat16(card.network, specs.budget, train_count, device_config),
    )
    context = RunContext(output_directory, state, schedule, group, log, should_stop)
    train_step = TrainStep(frozen_backbone, loss, optimizer, device_config, group, specs.data.seed)
    run_step = _select_step_function(train_step, train_loader, context)

    learned_count = len(dataset.indices("val")) - len(val_images)
    if learned_count and not state.seq:
        message = f"{learned_count} val image(s) are not scored, because the model has trained on them or on copies."
        context.emit(NoticeEvent(code="learned_val_images", message=message))
    divergence = DivergenceDetector(state, specs.optimizer.learning_rate)
    start_event = _build_start_event(model, validator, schedule, device_config)
    metric_logger = MetricLogger(context, start_event, optimizer, divergence)
    image_losses = ImageLossTable(len(dataset), checkpoint.tensors)
    hard_images = HardImagesHook(context, train_loader, image_losses, source_dataset, source_indices)
    hardware = HardwareHook(context, device_config, unaugmented_loader.has_feature_cache)
    checkpoints = CheckpointHook(context, model, optimizer, divergence, image_losses)
    validation = ValidationHook(context, validator, optimizer, checkpoints, divergence)
    summary = SummaryHook(context, validation, metric_logger, hardware)
    assignment = AssignmentHook(context, *val_inputs, loss, specs.data.seed)
    hooks = [metric_logger, assignment, hard_images, hardware, validation, checkpoints, summary]
    return Trainer(context, train_loader, run_step, hooks)


def _build_patch_views(dataset: Dataset, model: Model, device_config: DeviceConfig) -> PatchViews | None:
    """Return the cached features of a frozen transformer. A GPU runs the transformer on each batch instead."""
    card = model.card
    if not card.encoder or device_config.is_gpu:
        return None
    bfloat16 = device_config.dtype == torch.bfloat16
    encoder = FrozenEncoder(card.encoder, lambda: model.network, bfloat16, torch.get_num_threads())
    return PatchViews(dataset, card.image_size, encoder, card.recipe.feature_cache)


def _build_inputs(
    dataset: Dataset, model: Model, frozen_part: Backbone, device_config: DeviceConfig, patch_views: PatchViews | None
) -> tuple[UnaugmentedLoader, FrozenBackbone]:
    spec = model.card.network
    frozen_backbone = FrozenBackbone(model.network, frozen_part, device_config.dtype)
    map_cache = None
    # A GPU computes the maps faster than a disk reads them.
    is_cacheable = spec.square and frozen_part.state_dict() and not (patch_views or device_config.is_gpu)
    if is_cacheable and model.card.recipe.feature_cache:
        settings = spec.image_size, spec.mean, spec.std, device_config.dtype, sorted(spec.strides), spec.neck
        map_cache = MapCache(frozen_part, frozen_backbone, *settings)
    return UnaugmentedLoader(dataset, spec, device_config, patch_views, map_cache), frozen_backbone


def _select_step_function(train_step: TrainStep, loader: TrainLoader, context: RunContext) -> StepFunction:
    if not train_step.device_config.is_gpu or context.group.size > 1:
        return train_step

    def report_fallback(reason: str) -> None:
        message = f"Training without CUDA graphs, which is slower, because this step cannot be replayed: {reason}"
        context.emit(NoticeEvent(code="eager_step", message=message))

    graphed_step = GraphedTrainStep(train_step, report_fallback)
    graphed_step.check_memory(loader.load_batch(context.state.step, context.state.progress), context.state.step)
    return graphed_step


def _build_start_event(
    model: Model, validator: Validator, schedule: Schedule, device_config: DeviceConfig
) -> StartEvent:
    card = model.card
    predictor_indices = range(card.network.predictors)
    box_sizes = compute_training_box_sizes(validator.dataset) * card.image_size
    anchors = compute_kmeans_anchors(box_sizes, 1, len(card.strides) * len(predictor_indices))[0]
    return StartEvent(
        device=device_config.name,
        classes=card.classes,
        image_size=card.image_size,
        batch_size=schedule.batch_size,
        steps=schedule.total_steps if math.isfinite(schedule.total_steps) else None,
        seconds=schedule.budget.seconds if math.isfinite(schedule.budget.seconds) else None,
        predictors=[{"stride": stride, "index": index} for stride in card.strides for index in predictor_indices],
        density=compute_box_density(box_sizes, card.image_size),
        kmeans=anchors.double().round(decimals=1).tolist(),
        previews=list(map(validator.get_source_index, validator.preview_images)),
        tile=card.tile,
    )
