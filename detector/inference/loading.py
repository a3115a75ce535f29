"""Selects and builds the backend and the encoder for a model file."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args
from weakref import WeakValueDictionary

from detector.device import resolve_device, select_inference_precision
from detector.errors import InputError
from detector.inference.conversion import load_onnx_graph
from detector.inference.encoder import FrozenEncoder
from detector.inference.graph import NotTraceable
from detector.inference.openvino_backend import OpenVinoBackend
from detector.inference.pipeline import Pipeline

if TYPE_CHECKING:
    from detector.model.network import Network

RuntimeOption = Literal["auto", "pytorch"]
PrecisionOption = Literal["auto", "float32", "bfloat16"]

logger = logging.getLogger(__name__)
# Compiling takes seconds and copies the weights, so detectors of one model share a backend.
_openvino_backends = WeakValueDictionary[object, OpenVinoBackend]()


def load_pipeline(
    model_path: Path, device: str, runtime: RuntimeOption, precision: PrecisionOption, threads: int | None
) -> Pipeline:
    """Build the pipeline of a model file. The parameters are those of `Detector.load`."""
    if runtime not in get_args(RuntimeOption):
        raise InputError(f"runtime: must be auto or pytorch, not {runtime!r}")
    if precision not in get_args(PrecisionOption):
        raise InputError(f"precision: must be auto, float32 or bfloat16, not {precision!r}")
    device = resolve_device(device)
    if runtime == "auto" and device == "cpu":
        try:
            return _load_openvino_pipeline(model_path, precision, threads)
        except NotTraceable as error:
            logger.warning("%s: %s, so it runs in PyTorch", model_path, error)
    return _load_torch_pipeline(model_path, device, precision)


def convert_ahead(model_path: Path) -> None:
    """Cache the model's graph from a process that has imported torch, which saves seconds at the model's first load."""
    if resolve_device("auto") == "cpu":
        with suppress(NotTraceable):
            load_onnx_graph(model_path, include_encoder=False)


def _load_openvino_pipeline(model_path: Path, precision: PrecisionOption, threads: int | None) -> Pipeline:
    graph, card = load_onnx_graph(model_path, include_encoder=False)
    head_precision = select_inference_precision("cpu", precision, card.detects_in)
    key = hashlib.sha256(graph).digest(), card.network, card.encoder, head_precision, threads
    backend = _openvino_backends.get(key) or OpenVinoBackend(graph, card, head_precision, threads)
    _openvino_backends[key] = backend
    if not card.encoder:
        return Pipeline(card, backend)

    def load_network() -> Network:
        from detector.model.store import load_model

        return load_model(model_path)[0]

    bfloat16 = select_inference_precision("cpu", precision, card.encoder_detects_in) == "bfloat16"
    return Pipeline(card, backend, FrozenEncoder(card.encoder, load_network, bfloat16, threads))


def _load_torch_pipeline(model_path: Path, device: str, precision: PrecisionOption) -> Pipeline:
    from detector.inference.torch_backend import TorchBackend
    from detector.model.store import load_model

    network, card = load_model(model_path)
    if device != "cpu":
        # The backend runs the transformer in its own batches, with no transfer of features through the disk cache.
        return Pipeline(card, TorchBackend(network, device, select_inference_precision(device, precision)))
    encoder = FrozenEncoder(card.encoder, lambda: network, bfloat16=False, use_openvino=False) if card.encoder else None
    return Pipeline(card, TorchBackend(network, device), encoder)
