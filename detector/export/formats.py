"""The export formats, and the descriptions that exported files carry. This module does not import ONNX."""

import json
from enum import StrEnum

from detector.inference.options import DetectionOptions
from detector.model_card import ModelCard

EXPORT_VERSION = 2
IR_VERSION = 8


class ExportFormat(StrEnum):
    """The exports that the app offers and measures."""

    ONNX = "onnx"
    RAW_ONNX = "raw_onnx"
    OPENVINO = "openvino"


def list_export_formats(card: ModelCard) -> list[ExportFormat]:
    """Return the formats of a model. A two-stage model has no raw form, because its first stage runs NMS."""
    return [name for name in ExportFormat if name != ExportFormat.RAW_ONNX or not card.network.two_stage]


def build_metadata(card: ModelCard, options: DetectionOptions, **extra_values: object) -> dict[str, str]:
    """Return the metadata of an exported file. Each value is JSON."""
    values = {
        "version": EXPORT_VERSION,
        "classes": card.classes,
        "image_size": card.image_size,
        "min_score": options.min_score,
        "class_min_scores": options.class_min_scores or [options.min_score] * len(card.classes),
        "tile": card.tile,
        "black_level": None if card.white_level is None else card.black_level,
        "white_level": card.white_level,
    }
    return {key: json.dumps(value) for key, value in (values | extra_values).items()}
