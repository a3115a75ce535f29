"""A model's digest: the SHA-256 of its downloadable file, which covers the weights and the thresholds."""

import hashlib
from functools import lru_cache
from pathlib import Path

from detector.inference.conversion import read_checkpoint_stamp
from detector.model_card import serialize_shareable_model


def compute_digest(model_content: bytes) -> str:
    """Return the digest of the result of `serialize_shareable_model`."""
    return hashlib.sha256(model_content).hexdigest()


def get_model_digest(model_path: Path) -> str:
    """Return the digest of a model file. It is cached until the file is replaced."""
    return _compute_file_digest(model_path, read_checkpoint_stamp(model_path))


@lru_cache(64)
def _compute_file_digest(model_path: Path, checkpoint_stamp: object) -> str:
    return compute_digest(serialize_shareable_model(model_path))
