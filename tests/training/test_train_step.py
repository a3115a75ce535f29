"""A training step has static shapes and never synchronises with the host, so that a GPU can replay it."""

import copy
import math

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from detector.data.inputs.augment import Labels
from detector.matching.registry import import_matcher_class
from detector.model.convolutional import ConvBackbone
from detector.model.neck import build_conv
from detector.model.network import Network
from detector.recipe import build_recipe
from detector.recipe.matcher_names import BUILT_IN_MATCHERS
from detector.specs import NetworkSpec, build_training_specs, derive_network_values
from detector.training.batch import MIN_TARGET_CAPACITY, collate_batch, pad_batch
from detector.training.cuda_graph import GraphedTrainStep
from detector.training.detection_loss import DetectionLoss
from detector.training.device_config import DeviceConfig, configure_device
from detector.training.frozen_backbone import FrozenBackbone
from detector.training.group import ProcessGroup
from detector.training.optimizer import Optimizer
from detector.training.train_step import TrainStep

CPU = DeviceConfig(torch.device("cpu"), torch.float32)
STATIC_SYSTEMS = [
    ("default", {"matcher": "imm", "repulsion": 0.5}),
    ("default", {"matcher": "tal"}),
    ("default", {"matcher": "simota", "negatives": "hard"}),
    ("default", {"matcher": "box-center"}),
    ("thesis", {"matcher": "imm", "teach_drawn": True}),
]
# Their number of matches depends on the data.
DYNAMIC_SYSTEMS = [("default", {"matcher": "argmax"}), ("default", {"matcher": "bipartite"}), ("faster-rcnn", {})]
aten = torch.ops.aten


class HostSyncDetector(TorchDispatchMode):
    """Fails on each operation that would make a GPU wait for the host, or the host for a GPU."""

    FORBIDDEN = {
        aten._local_scalar_dense,
        aten._unique2,
        aten.bincount,
        aten.equal,
        aten.lift_fresh,
        aten.masked_select,
        aten.nonzero,
    }

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert func.overloadpacket not in self.FORBIDDEN, f"host synchronisation in {func}"
        if func.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            assert all(index is None or index.dtype != torch.bool for index in args[1]), (
                "host synchronisation in a mask"
            )
        return func(*args, **(kwargs or {}))


def build_train_step(name, values, device_config=CPU):
    sizes = {"width": 16, "image_size": 96, "strides": "16,32", "batch_size": 3, "trainable_blocks": 2}
    recipe = build_recipe(name, sizes | values)
    specs = build_training_specs(recipe)
    spec = NetworkSpec(**derive_network_values(dict(recipe)), backbone_name="test", mean=(0.5,) * 3, std=(0.25,) * 3)
    torch.manual_seed(0)
    blocks = [
        torch.nn.Sequential(torch.nn.AvgPool2d(size), build_conv(width, 8)) for size, width in ((8, 3), (2, 8), (2, 8))
    ]
    backbone = ConvBackbone(blocks, [8, 16, 32], {16, 32}).eval()
    backbone.channels = {8: 8, 16: 8, 32: 8}
    network = Network(spec, 2, backbone)
    matcher = import_matcher_class(specs.matching.matcher)(specs.matching)
    matcher.start(network.head, np.random.default_rng(0).uniform(10, 50, (40, 2)).astype(np.float32), 96)
    network.to(device_config.device, memory_format=torch.channels_last)
    frozen_part, trainable_part = backbone.split(2)
    loss = DetectionLoss(network, trainable_part, matcher, specs.loss, torch.ones(2, device=device_config.device))
    optimizer = Optimizer(network, trainable_part, specs.optimizer, device_config)
    frozen_backbone = FrozenBackbone(network, frozen_part, device_config.dtype)
    return TrainStep(frozen_backbone, loss.train(), optimizer, device_config, ProcessGroup(), seed=0)


def build_batch(seed=0, box_counts=(5, 0, 3)):
    rng = np.random.default_rng(seed)
    labels = []
    for count in box_counts:
        corners = rng.uniform(0, 30, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(8, 34, (count, 2))]).astype(np.float32)
        labels.append(Labels(boxes, rng.integers(0, 2, count, np.int32), np.arange(count) == 4))
    canvases = list(rng.integers(0, 256, (len(box_counts), 64, 96, 3), np.uint8))
    return collate_batch(range(len(box_counts)), canvases, {}, labels, pin_memory=False)


def test_every_built_in_matcher_is_covered():
    assert {values["matcher"] for _, values in STATIC_SYSTEMS + DYNAMIC_SYSTEMS if values} == set(BUILT_IN_MATCHERS)


@pytest.mark.parametrize("progress", [0.5, 0.9])
@pytest.mark.parametrize("box_counts", [(5, 0, 3), (0, 0, 0)])
@pytest.mark.parametrize(("name", "values"), STATIC_SYSTEMS + DYNAMIC_SYSTEMS)
def test_padding_changes_no_loss_metric_or_gradient(name, values, box_counts, progress):
    def run_step(batch):
        train_step = build_train_step(name, values)
        train_step.optimizer.update = torch.Tensor.backward
        metrics = train_step(batch, 0, progress)
        parameters = train_step.loss.network.named_parameters()
        return metrics.values, {key: weight.grad for key, weight in parameters if weight.grad is not None}

    batch = build_batch(box_counts=box_counts)
    metrics, gradients = run_step(batch)
    padded_metrics, padded_gradients = run_step(pad_batch(batch))
    assert any(gradient.any() for gradient in gradients.values())
    torch.testing.assert_close(padded_metrics, metrics)
    torch.testing.assert_close(padded_gradients, gradients)


@pytest.mark.parametrize("box_count", [0, MIN_TARGET_CAPACITY, 1500])
def test_padding_keeps_every_box(box_count):
    batch = build_batch(box_counts=(box_count, 1))
    padded = pad_batch(batch).targets
    assert math.log2(len(padded.boxes)).is_integer()
    assert padded.boxes[padded.valid].equal(batch.targets.boxes)
    assert padded.images[padded.valid].equal(batch.targets.images)
    assert padded.ignored_boxes[(padded.ignored_boxes >= 0).all(1)].equal(batch.targets.ignored_boxes)


@pytest.mark.parametrize("progress", [0, 0.9])
@pytest.mark.parametrize(("name", "values"), STATIC_SYSTEMS)
def test_a_step_never_synchronises_with_the_host(name, values, progress):
    train_step = build_train_step(name, values)
    batch = pad_batch(build_batch())
    mode = train_step.prepare(0, progress)
    initial_weights = copy.deepcopy(train_step.optimizer.weights)
    with HostSyncDetector():
        train_step.execute(batch, mode)
    assert not train_step.optimizer.weights["head.box.0.weight"].equal(initial_weights["head.box.0.weight"])


@pytest.mark.parametrize(
    "operation", [torch.Tensor.item, torch.nonzero, lambda x: x[x > 0], lambda x: x.new_tensor([1])]
)
def test_the_detector_of_host_synchronisation_detects_it(operation):
    with pytest.raises(AssertionError, match="host synchronisation"), HostSyncDetector():
        operation(torch.ones(1))


def test_an_overflow_in_float16_skips_the_update():
    train_step = build_train_step("default", {})
    optimizer = train_step.optimizer
    optimizer.scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
    reference = build_train_step("default", {})
    for each in (train_step, reference):
        each(build_batch(), 0, 0.5)
    torch.testing.assert_close(optimizer.weights, reference.optimizer.weights)

    parameters = copy.deepcopy(dict(train_step.loss.network.named_parameters()))
    train_step.loss.class_weights.fill_(math.inf)
    train_step(build_batch(), 1, 0.5)
    torch.testing.assert_close(dict(train_step.loss.network.named_parameters()), parameters, rtol=0, atol=0)


class PaddingMatcher(import_matcher_class("imm")):
    """Takes the padding boxes for objects."""

    def assign(self, scene, generator):
        scene.targets.valid.fill_(True)
        return super().assign(scene, generator)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("name", "values", "dtype", "fallback_reason"),
    [
        *((*system, torch.float32, None) for system in STATIC_SYSTEMS),
        ("default", {}, torch.bfloat16, None),
        ("default", {}, torch.float16, None),
        *((*system, torch.float32, "synchroniz") for system in DYNAMIC_SYSTEMS),
        ("default", {"matcher": f"{__name__}:PaddingMatcher"}, torch.float32, "a replay gave a loss"),
    ],
)
def test_graph_replays_train_as_eager_steps_do(name, values, dtype, fallback_reason):
    device_config = DeviceConfig(configure_device("cuda", "auto").device, dtype)
    reasons = []
    eager_step = build_train_step(name, values, device_config)
    graphed_step = GraphedTrainStep(build_train_step(name, values, device_config), reasons.append)
    for step, progress in enumerate([0, 0, 0.5, 0.5, 0.9, 0.9]):
        batch = build_batch(step, (300, 1, 1) if step == 3 else (5, 0, 3))
        expected = eager_step(batch, step, progress).values[0].item()
        assert graphed_step(batch, step, progress).values[0].item() == pytest.approx(expected, rel=0.02)
    assert len(reasons) == bool(fallback_reason), reasons
    assert all(fallback_reason in reason for reason in reasons)
