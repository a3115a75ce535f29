"""Capture, verification and fallback of GraphedTrainStep, on an emulation of CUDA graphs that runs on a CPU."""

import contextlib
from unittest.mock import Mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

from detector.matching.rules.imm import InflatedMultinomial
from detector.training.cuda_graph import GraphedTrainStep
from tests.training.test_train_step import (
    STATIC_SYSTEMS,
    HostSyncDetector,
    PaddingMatcher,
    build_batch,
    build_train_step,
)


class RecordedGraph(HostSyncDetector):
    """Replays the recorded operations on the recorded tensors, so Python values are frozen as in a CUDA graph."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(func, types, args, kwargs)
        if func.namespace == "aten" and not func.is_view:
            self.operations.append((func, args, kwargs or {}, result))
        return result

    def register_generator_state(self, generator):
        """CPU generators need no registration."""

    @torch.no_grad()
    def replay(self):
        for func, args, kwargs, result in self.operations:
            for recorded, value in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                if recorded is not value and recorded is not None:
                    recorded.copy_(value)


@pytest.fixture(autouse=True)
def emulated_cuda_graphs(monkeypatch):
    for name in ("Stream", "graph_pool_handle", "current_stream", "synchronize", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *args, **kwargs: graph)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)


class HostReadingMatcher(InflatedMultinomial):
    def quality(self, scene, matches, ious):
        return ious if scene.progress > 0.5 else ious / 2


def compare_with_eager_steps(name, values):
    """Assert that graphed steps give the metrics and weights of eager ones, and return the reasons for a fallback."""
    reasons = []
    eager_step = build_train_step(name, values)
    inner_step = build_train_step(name, values)
    graphed_step = GraphedTrainStep(inner_step, reasons.append)
    graphed_step.check_memory(build_batch(), 0)
    for step, progress in enumerate([0, 0.05, 0.5, 0.55, 0.6, 0.9, 0.95]):
        batch = build_batch(step, (300, 1, 1) if step == 3 else (step, 0, 3))
        expected = eager_step(batch, step, progress)
        torch.testing.assert_close(graphed_step(batch, step, progress).values, expected.values, rtol=1e-2, atol=1e-3)
    torch.testing.assert_close(inner_step.optimizer.ema_weights, eager_step.optimizer.ema_weights, rtol=0, atol=1e-3)
    return reasons


@pytest.mark.parametrize(("name", "values"), STATIC_SYSTEMS)
def test_replays_follow_the_batch_the_seed_and_the_schedule(name, values):
    assert compare_with_eager_steps(name, values) == []


@pytest.mark.parametrize(
    ("matcher", "expected_reason"),
    [(HostReadingMatcher, "host synchronisation"), (PaddingMatcher, "a replay gave a loss")],
)
def test_a_matcher_that_cannot_be_replayed_trains_eagerly_and_the_reason_is_given(matcher, expected_reason):
    (reason,) = compare_with_eager_steps("default", {"matcher": f"{matcher.__module__}:{matcher.__name__}"})
    assert expected_reason in reason
