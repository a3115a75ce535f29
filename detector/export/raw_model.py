"""Builds the raw ONNX file: the network alone, with fixed shapes, as TensorRT and edge compilers take it."""

from pathlib import Path

import onnx

from detector.errors import InputError
from detector.export.constant_folding import fold_constants
from detector.export.formats import ExportFormat, build_metadata, list_export_formats
from detector.export.onnx_model import load_network_graph, serialize_graph
from detector.inference.graph import CANVAS_INPUT
from detector.inference.options import resolve_options
from detector.model_card import ModelCard, read_card

RAW_OUTPUTS = ("boxes", "scores")


def export_raw_onnx(run: Path | str, min_score: float | None = None) -> bytes:
    """Return the content of the file. The thresholds, which `min_score` overrides, are only in its metadata."""
    if ExportFormat.RAW_ONNX not in list_export_formats(read_card(run)):
        raise InputError(
            "Faster R-CNN has no raw export, because it runs NMS between its stages. Export it without raw."
        )
    network, card = load_network_graph(run)
    metadata = build_metadata(card, resolve_options(card, min_score), nms_iou=card.network.nms_iou)
    input_shape = [1, 3, card.image_size, card.image_size]
    image = onnx.helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, input_shape)
    # The traced network starts by transposing its uint8 canvas to channels first, which `image` already is.
    nodes = [
        onnx.helper.make_node("Identity", [image.name], node.output) if CANVAS_INPUT in node.input else node
        for node in network.node
    ]
    outputs = [value for value in network.output if value.name in RAW_OUTPUTS]
    graph = fold_constants(onnx.helper.make_graph(nodes, "immlab", [image], outputs, network.initializer))
    return serialize_graph(graph, describe_raw_interface(card), metadata)


def describe_raw_interface(card: ModelCard) -> str:
    """Return sentences for users about the input and the outputs of the raw file."""
    size = card.image_size
    resizing = f"scale a tile of {card.tile} pixels" if card.tile else "resize the longer side"
    description = (
        f"It takes float32 RGB from 0 to 255, as 1 x 3 x {size} x {size}: {resizing} to {size}, and pad with zeros "
        "right and below. It gives N boxes as x1, y1, x2, y2 in those pixels, and N x classes scores, before NMS."
    )
    if card.white_level is not None:
        description += f" Map the sample value {card.black_level:g} to 0, and {card.white_level:g} to 255."
    return description
