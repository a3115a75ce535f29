"""The names and the cache format of traced graphs. This module does not import torch."""

import zlib

from detector.errors import DetectorError

OPSET = 18
CANVAS_INPUT = "canvas"
FEATURES_INPUT = "patches"
OUTPUTS = ("boxes", "scores", "predictors")
CHECKSUM_BYTES = 4


class NotTraceable(DetectorError):
    """The backbone uses an operator that ONNX lacks, or its traced graph gives different results."""


def append_checksum(graph: bytes) -> bytes:
    """Return the content of a cache file for `graph`."""
    return graph + zlib.crc32(graph).to_bytes(CHECKSUM_BYTES)


def verify_checksum(content: bytes | None) -> bytes | None:
    """Return the graph in a cache file's `content`, or None if the file is missing, truncated or corrupt."""
    if not content:
        return None
    graph = content[:-CHECKSUM_BYTES]
    return graph if graph and zlib.crc32(graph).to_bytes(CHECKSUM_BYTES) == content[-CHECKSUM_BYTES:] else None
