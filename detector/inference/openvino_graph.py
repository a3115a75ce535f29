"""Compiles and runs an ONNX graph with OpenVINO on the CPU."""

import sys
import threading
from collections import defaultdict
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from detector.cpu import get_cpu_count
from detector.inference.graph import CANVAS_INPUT

Shape = tuple[int, ...]

MAX_STREAMS = 8

_IMPORT_LOCK = threading.Lock()


def import_openvino() -> Any:
    """Import OpenVINO without its optional converter module, which sends a usage event when it is imported."""
    converter = "openvino.tools.ovc"
    with _IMPORT_LOCK:
        is_blocked = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
        try:
            import openvino
        finally:
            if is_blocked:
                del sys.modules[converter]
        # The bindings look up NumPy on first use, and deadlock if two threads do that at once.
        np.copy(openvino.Tensor(np.zeros(1, np.uint8), shared_memory=True).data)
    return openvino


def compute_stream_count(threads: int | None) -> int:
    """Return how many requests run in parallel on `threads` threads, by default one thread for each core."""
    return min(MAX_STREAMS, threads or get_cpu_count())


class Variant(NamedTuple):
    """One compilation of a graph."""

    canvas_shape: Shape | None  # None accepts any shape
    stream_count: int


class OpenVinoGraph:
    """Compiles each variant of a graph on first use."""

    def __init__(self, graph: bytes, bfloat16: bool, threads: int | None) -> None:
        self._core = import_openvino().Core()
        self._model = self._core.read_model(graph)
        self._options = {
            "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",
            "INFERENCE_NUM_THREADS": threads or get_cpu_count(),
            # A thread that is pinned to a core which training uses would stall all the others.
            "ENABLE_CPU_PINNING": False,
        }
        self.stream_count = compute_stream_count(threads)
        self.idle_requests: dict[Variant, SimpleQueue[Any]] = {}
        self._clone_lock = threading.Lock()
        # One lock for each variant, so that images of other shapes proceed while one shape is compiled.
        self._compile_locks = defaultdict[Variant, threading.Lock](threading.Lock)

    def compile_variant(self, variant: Variant) -> SimpleQueue[Any]:
        """Return the queue of idle inference requests of `variant`, compiling it if necessary."""
        with self._compile_locks[variant]:
            if variant not in self.idle_requests:
                with self._clone_lock:
                    model = self._model.clone()
                if variant.canvas_shape:
                    model.reshape({CANVAS_INPUT: [1, *variant.canvas_shape]})
                compiled = self._core.compile_model(model, "CPU", self._options | {"NUM_STREAMS": variant.stream_count})
                requests = SimpleQueue[Any]()
                for _ in range(variant.stream_count):
                    requests.put(compiled.create_infer_request())
                self.idle_requests[variant] = requests
            return self.idle_requests[variant]

    def run(
        self, inputs: Sequence[NDArray[Any]], *, static_shape: bool = False, parallel: bool = False
    ) -> list[NDArray[Any]]:
        """Return the outputs for one canvas, which is the first of `inputs`. No array has a batch axis.

        `static_shape` compiles for this canvas shape. `parallel` gives the call one stream's share of the threads,
        which has more latency, and more throughput over simultaneous calls.
        """
        variant = Variant(inputs[0].shape if static_shape else None, self.stream_count if parallel else 1)
        idle_requests = self.compile_variant(variant)
        batch = [array[np.newaxis] for array in inputs]
        request = idle_requests.get()
        try:
            if parallel:
                # Only an asynchronous call is scheduled on a free stream.
                request.start_async(batch, share_inputs=True)
                request.wait()
                outputs = request.results
            else:
                outputs = request.infer(batch, share_inputs=True)
        finally:
            idle_requests.put(request)
        return [output[0] for output in outputs.to_tuple()]
