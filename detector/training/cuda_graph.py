"""Replays a TrainStep as CUDA graphs. A step has thousands of small kernels, and Python launches them too slowly."""

import contextlib
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from detector.training.batch import Batch, pad_batch
from detector.training.train_step import StepMetrics, StepMode, TrainStep

# Further combinations of input shapes and StepMode run eagerly.
MAX_GRAPH_COUNT = 24
# The host waits when it is this many steps ahead, so that the time budget and stop requests follow the GPU.
MAX_QUEUED_STEPS = 3
# The forward pass is deterministic. The backward pass uses atomic adds, whose rounding Adam and Muon amplify.
LOSS_TOLERANCE = 1e-3
UPDATE_TOLERANCE = 0.25


class CapturedStep(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Batch
    metrics: StepMetrics

    def replay(self, batch: Batch) -> StepMetrics:
        for buffer, tensor in zip(self.inputs.list_tensors(), batch.list_tensors(), strict=True):
            buffer.copy_(tensor.pin_memory(), non_blocking=True)
        self.graph.replay()
        return self.metrics._replace(values=self.metrics.values.clone(), image_losses=self.metrics.image_losses.clone())


class GraphedTrainStep:
    """Captures one graph for each combination of input shapes and StepMode, and checks it against an eager step.

    If a capture or a check fails, `on_fallback` receives the reason, and all further steps run eagerly, unpadded.
    """

    def __init__(self, train_step: TrainStep, on_fallback: Callable[[str], None]) -> None:
        self._train_step = train_step
        self._optimizer = train_step.optimizer
        self._on_fallback = on_fallback
        self._is_enabled = True
        self._captured_steps: dict[object, CapturedStep] = {}
        self._stream = torch.cuda.Stream()
        # Graphs can share memory, because no tensor in the pool is needed after its step.
        self._memory_pool = torch.cuda.graph_pool_handle()
        self._queued_steps: deque[torch.cuda.Event] = deque()

    def __call__(self, batch: Batch, step: int, progress: float) -> StepMetrics:
        if not self._is_enabled:
            return self._train_step(batch, step, progress)
        padded_batch = pad_batch(batch)
        captured = self._get_captured_step(batch, padded_batch, step, progress)
        if captured is None:
            return self._train_step(batch, step, progress)
        metrics = captured.replay(padded_batch)
        self._queued_steps.append(torch.cuda.current_stream().record_event())
        if len(self._queued_steps) > MAX_QUEUED_STEPS:
            self._queued_steps.popleft().synchronize()
        return metrics

    def check_memory(self, batch: Batch, step: int) -> None:
        """Run and undo the step that needs the most memory. Raises torch.OutOfMemoryError if `batch` is too large."""
        with self._with_rollback():
            self(batch, step, 0.5)

    def _get_captured_step(self, batch: Batch, padded_batch: Batch, step: int, progress: float) -> CapturedStep | None:
        """Prepare the step and return its graph, or None if it has to run eagerly."""
        mode = self._train_step.prepare(step, progress)
        key = mode, *(tensor.shape for tensor in padded_batch.list_tensors())
        if key not in self._captured_steps and len(self._captured_steps) < MAX_GRAPH_COUNT:
            try:
                self._captured_steps[key] = self._capture_and_verify(batch, padded_batch, step, progress)
            except torch.OutOfMemoryError:
                raise
            # The eager step that follows raises any error again that is not particular to graphs.
            except Exception as error:
                self._is_enabled = False
                self._captured_steps.clear()
                self._on_fallback(str(error).strip().partition("\n")[0])
            self._train_step.prepare(step, progress)
        return self._captured_steps.get(key)

    def _capture_and_verify(self, batch: Batch, padded_batch: Batch, step: int, progress: float) -> CapturedStep:
        """Return a graph whose replay equals an eager step. The weights and the optimiser state do not change."""
        # The two runs have different padding boxes, which reveals a matcher that takes them for objects.
        inputs = pad_batch(batch, seed=1).map_tensors(self._train_step.device_config.to_device)
        initial_weights = self._flatten_weights()
        with self._with_rollback():
            mode = self._train_step.prepare(step, progress)
            eager_metrics = self._run_warmup(inputs, mode)
            eager_update = self._flatten_weights() - initial_weights
        with self._with_rollback():
            captured = self._capture(inputs, mode)
        with self._with_rollback():
            self._train_step.prepare(step, progress)
            replayed_metrics = captured.replay(padded_batch)
            replayed_update = self._flatten_weights() - initial_weights

        loss_count = len(eager_metrics.loss_names)
        eager_losses = eager_metrics.values[:loss_count]
        replayed_losses = replayed_metrics.values[:loss_count]
        if not replayed_losses.allclose(eager_losses, rtol=LOSS_TOLERANCE, atol=1e-6, equal_nan=True):
            raise RuntimeError(f"a replay gave a loss of {replayed_losses[0]:g}, and an eager step {eager_losses[0]:g}")
        if (replayed_update - eager_update).norm() > UPDATE_TOLERANCE * eager_update.norm():
            raise RuntimeError("a replay and an eager step gave different weight updates")
        return captured

    def _run_warmup(self, inputs: Batch, mode: StepMode) -> StepMetrics:
        """Run eagerly on the capture stream, which allocates the optimiser state and the libraries' workspaces."""
        torch.cuda.synchronize()
        # A failed capture can leave generators unusable, so host synchronisation is detected before it.
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
        try:
            with torch.cuda.stream(self._stream):
                return self._train_step.execute(inputs, mode)
        finally:
            torch.cuda.set_sync_debug_mode("default")
            torch.cuda.synchronize()

    def _capture(self, inputs: Batch, mode: StepMode) -> CapturedStep:
        graph = torch.cuda.CUDAGraph()
        # PyTorch 2.16 registers generators by itself, and warns. The older versions on GPU images need the call.
        with warnings.catch_warnings(action="ignore"):
            graph.register_generator_state(self._train_step.loss.matching_generator)
        # Adam refuses a capture without this flag, and warns about an eager step with it.
        self._set_capturable(True)
        try:
            # The loader threads allocate pinned memory meanwhile, which the default error mode forbids.
            with torch.cuda.graph(graph, self._memory_pool, self._stream, capture_error_mode="thread_local"):
                metrics = self._train_step.execute(inputs, mode)
        finally:
            self._set_capturable(False)
        return CapturedStep(graph, inputs, metrics)

    def _set_capturable(self, capturable: bool) -> None:
        for group in self._optimizer.iter_parameter_groups():
            group["capturable"] = capturable

    def _flatten_weights(self) -> Tensor:
        groups = self._optimizer.iter_parameter_groups()
        return torch.cat([parameter.detach().flatten() for group in groups for parameter in group["params"]])

    @contextlib.contextmanager
    def _with_rollback(self) -> Iterator[None]:
        """Undo the steps inside the block, in place, because graphs hold the tensors' addresses."""
        snapshot = {name: tensor.clone() for name, tensor in self._optimizer.get_state().items()}
        scaler_state = self._optimizer.scaler.state_dict()
        try:
            yield
        finally:
            self._optimizer.clear_gradients()
            self._optimizer.scaler.load_state_dict(scaler_state)
            for name, tensor in self._optimizer.get_state().items():
                # Optimiser state that the block created starts at zero.
                if name in snapshot:
                    tensor.copy_(snapshot[name])
                else:
                    tensor.zero_()
