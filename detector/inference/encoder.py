"""A frozen transformer with a feature cache. Training and both backends get its features from here on a CPU."""

import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from detector.data.preprocess import Pixels
from detector.feature_cache import FeatureCache, compute_cache_key
from detector.inference.backend import Features
from detector.inference.graph import append_checksum, verify_checksum
from detector.inference.openvino_graph import OpenVinoGraph, compute_stream_count

if TYPE_CHECKING:
    from detector.model.network import Network

GRAPH_KEY = "graph.onnx"
TENSOR_NAME = "patches"

type EncodeFunction = Callable[[Pixels, int | None], NDArray[np.float32]]


class FrozenEncoder:
    """Loads the transformer only on the first cache miss. All methods are thread-safe."""

    def __init__(
        self,
        digest: str,
        load_network: Callable[[], Network],
        bfloat16: bool,
        threads: int | None = None,
        use_openvino: bool = True,
    ) -> None:
        """`digest` is the model card's `encoder`. Without `use_openvino`, the transformer runs in PyTorch."""
        self.bfloat16 = bfloat16
        self.concurrency = compute_stream_count(threads)
        self.cache = FeatureCache(f"{digest}-{'bfloat16' if bfloat16 else 'float32'}")
        self._digest = digest
        self._load_network = load_network
        self._threads = threads
        self._use_openvino = use_openvino
        self._encode_function: EncodeFunction | None = None
        self._load_lock = threading.Lock()

    def read_cached(self, key: str) -> Features | None:
        """Return the features under a key from `compute_cache_key`, or None if they are missing or corrupt."""
        with contextlib.suppress(SafetensorError, KeyError):
            return safetensors.numpy.load(self.cache.read(key) or b"")[TENSOR_NAME]
        return None

    def encode(self, canvas: Pixels, *, store: bool, job_size: int | None = None) -> Features:
        """Return the features of an (H, W, 3) canvas. `store` writes them to the cache; `job_size` is as in `Batch`."""
        key = compute_cache_key(canvas)
        features = self.read_cached(key)
        if features is None:
            with self._load_lock:
                self._encode_function = self._encode_function or self._load_encode_function()
            features = np.ascontiguousarray(self._encode_function(canvas, job_size), np.float16)
            if store:
                self.cache.write(key, safetensors.numpy.save({TENSOR_NAME: features}))
        return features

    def _load_encode_function(self) -> EncodeFunction:
        graph = verify_checksum(self.cache.read(GRAPH_KEY)) if self._use_openvino else None
        if graph is None:
            from detector.inference.encoder_module import EncoderModule

            module = EncoderModule(self._load_network(), self._digest)
            graph = module.trace_graph() if self._use_openvino else None
            if graph is None:
                return lambda canvas, job_size: module.encode(canvas)
            self.cache.write(GRAPH_KEY, append_checksum(graph))
        compiled = OpenVinoGraph(graph, self.bfloat16, self._threads)
        return lambda canvas, job_size: compiled.run([canvas], parallel=job_size != 1)[0]
