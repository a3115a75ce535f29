"""The score thresholds that a model file carries as its defaults for detection."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.numpy

from detector.errors import InputError
from detector.model_card import METADATA_KEY, read_card
from detector.run_directory import find_model_file
from detector.storage import write_atomically


def set_default_threshold(model: Path, min_score: float, class_min_scores: Mapping[str, float] | None = None) -> None:
    """Replace all thresholds of a model. A class that is not in `class_min_scores` uses `min_score`."""
    class_min_scores = dict(class_min_scores or {})
    for score in (min_score, *class_min_scores.values()):
        if not 0 <= score <= 1:
            raise InputError(f"The score threshold must be between 0 and 1, not {score}.")
    path = find_model_file(model)
    card = read_card(path)
    if unknown_names := class_min_scores.keys() - set(card.classes):
        raise InputError(f"The model has no class called {min(unknown_names)!r}.")
    card = card.model_copy(update={"min_score": min_score, "class_min_scores": class_min_scores})
    tensors = safetensors.numpy.load_file(path)
    write_atomically(path, safetensors.numpy.save(tensors, {METADATA_KEY: card.model_dump_json()}))
