"""A disk cache of the traced graphs of recent models, so that only the first load of a model imports torch."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import safetensors

from detector import paths
from detector.inference.graph import append_checksum, verify_checksum
from detector.model_card import MODEL_VERSION, ModelCard, read_card
from detector.storage import evict_cache_entries, write_atomically

# Increment this when the same weights should give a different cache file.
CONVERSION_VERSION = 4
MAX_CACHE_BYTES = 1 << 30


def load_onnx_graph(model_path: Path, include_encoder: bool = True) -> tuple[bytes, ModelCard]:
    """Return the graph and the card of the same checkpoint, even while training replaces the file.

    Without `include_encoder`, the graph omits a frozen transformer, which models share.
    """
    while True:
        stamp = read_checkpoint_stamp(model_path)
        card = read_card(model_path)
        is_complete = include_encoder or not card.encoder
        digest = _compute_graph_digest(model_path, card)
        file_name = f"{digest}.{MODEL_VERSION}.{CONVERSION_VERSION}.{'complete' if is_complete else 'head'}.onnx"
        graph = _read_cached_graph(file_name)
        if graph is None:
            from detector.inference.tracing import trace_network
            from detector.model.store import load_model

            network, card = load_model(model_path)
            is_digest_current = read_checkpoint_stamp(model_path) == stamp
            graph = trace_network(network, is_complete)
            if is_digest_current:
                _write_cached_graph(file_name, graph)
            return graph, card
        if read_checkpoint_stamp(model_path) == stamp:
            return graph, card


def read_checkpoint_stamp(model_path: Path) -> tuple[int, int, int]:
    """Return a value that changes whenever the file is replaced."""
    status = model_path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def _compute_graph_digest(model_path: Path, card: ModelCard) -> str:
    """Hash only what the graph depends on, so that a new score threshold needs no new conversion."""
    digest = hashlib.sha256(repr((card.network.model_dump_json(), card.classes, card.includes_backbone)).encode())
    for name, tensor in sorted(safetensors.deserialize(model_path.read_bytes())):
        digest.update(repr((name, tensor["dtype"], tensor["shape"])).encode())
        digest.update(tensor["data"])
    return digest.hexdigest()


def _read_cached_graph(file_name: str) -> bytes | None:
    content = None
    with suppress(OSError):
        path = paths.get_cache_directory("models") / file_name
        content = path.read_bytes()
        os.utime(path)  # eviction goes by modification time
    return verify_checksum(content)


def _write_cached_graph(file_name: str, graph: bytes) -> None:
    # A full or read-only disk only costs another conversion at the next load.
    with suppress(OSError):
        content = append_checksum(graph)
        evict_cache_entries(paths.get_cache_directory("models"), MAX_CACHE_BYTES - len(content))
        write_atomically(paths.get_cache_directory("models") / file_name, content)
