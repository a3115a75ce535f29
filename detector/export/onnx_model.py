"""Builds one ONNX file that does what `Detector.detect` does for one window: resize, pad, predict and suppress."""

from pathlib import Path

import onnx
import onnx.compose
import onnx.parser

from detector.data.preprocess import COARSEST_STRIDE
from detector.detections import CLASS_ALTERNATIVE_IOU
from detector.export import graph_template
from detector.export.formats import IR_VERSION, build_metadata
from detector.inference import postprocess
from detector.inference.conversion import load_onnx_graph
from detector.inference.graph import CANVAS_INPUT, OPSET, OUTPUTS, NotTraceable
from detector.inference.options import DetectionOptions, resolve_options
from detector.model_card import ModelCard
from detector.run_directory import find_model_file

NETWORK_PREFIX = "network/"


def export_onnx(run: Path | str, min_score: float | None = None) -> bytes:
    """Return the content of the file. The model's thresholds are built into it, or else `min_score` for all classes."""
    network, card = load_network_graph(run)
    options = resolve_options(card, min_score)
    graph = _insert_network(_build_pipeline_graph(card, options), network)
    description = f"{describe_input(card)} It gives boxes as x1, y1, x2, y2 in those pixels, highest score first."
    return serialize_graph(graph, description, build_metadata(card, options))


def load_network_graph(run: Path | str) -> tuple[onnx.GraphProto, ModelCard]:
    """Return the traced network and the card of the same checkpoint."""
    model_path = find_model_file(run)
    try:
        content, card = load_onnx_graph(model_path)
    except NotTraceable as error:
        raise NotTraceable(f"{model_path}: {error}") from None
    return onnx.load_from_string(content).graph, card


def serialize_graph(graph: onnx.GraphProto, description: str, metadata: dict[str, str]) -> bytes:
    model = onnx.helper.make_model(
        graph,
        producer_name="immlab",
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        doc_string=description,
    )
    onnx.helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())


def describe_input(card: ModelCard) -> str:
    """Return sentences for users about the input of the exported file."""
    description = "It takes one upright RGB image of any size."
    if card.tile:
        description = (
            f"This model was trained on tiles of large images. It takes one upright RGB tile of up to {card.tile} x "
            f"{card.tile} pixels, at the image's own resolution: cut a larger image into overlapping tiles, and "
            "merge their boxes."
        )
    if card.white_level is not None:
        description += (
            f" The input holds the file's own sample values as float32: {card.black_level:g} is black, and "
            f"{card.white_level:g} is white."
        )
    return description


def _build_pipeline_graph(card: ModelCard, options: DetectionOptions) -> onnx.GraphProto:
    read_image = graph_template.READ_8_BIT
    if card.white_level is not None:
        gain = 255 / (card.white_level - card.black_level)
        read_image = graph_template.READ_HIGH_BIT_DEPTH.format(black_level=card.black_level, gain=gain)
    text = graph_template.PIPELINE.format(
        input_type="uint8" if card.white_level is None else "float",
        read_image=read_image,
        image_size=card.image_size,
        # The length that is resized to `image_size`.
        reference_side=f"Constant <value = double[1] {{{card.tile}}}> ()" if card.tile else "ReduceMax (real_size)",
        size_multiple=card.image_size if card.square else COARSEST_STRIDE,
        min_score=options.min_score,
        class_count=len(card.classes),
        class_min_scores=", ".join(f"{score:.17f}" for score in options.class_min_scores or [0] * len(card.classes)),
        nms_iou=card.network.nms_iou,
        # This NMS ignores classes, so its threshold must spare the boxes that the per-class NMS kept.
        class_alternative_iou=max(CLASS_ALTERNATIVE_IOU, card.network.nms_iou),
        select_classes=graph_template.KEEP_ALL_CLASSES if options.multi_label else graph_template.KEEP_BEST_CLASS,
        postprocess=postprocess,
    )
    return onnx.parser.parse_graph(text)


def _insert_network(pipeline: onnx.GraphProto, network: onnx.GraphProto) -> onnx.GraphProto:
    """Return `pipeline` with its Network node replaced by the nodes of `network`."""
    network = onnx.compose.add_prefix_graph(network, NETWORK_PREFIX)
    nodes = []
    for node in pipeline.node:
        if node.op_type != "Network":
            nodes.append(node)
            continue
        nodes.append(onnx.helper.make_node("Identity", node.input, [NETWORK_PREFIX + CANVAS_INPUT]))
        nodes.extend(network.node)
        for network_output, pipeline_value in zip(OUTPUTS, node.output, strict=True):
            nodes.append(onnx.helper.make_node("Identity", [NETWORK_PREFIX + network_output], [pipeline_value]))
    initializers = [*pipeline.initializer, *network.initializer]
    return onnx.helper.make_graph(nodes, pipeline.name, pipeline.input, pipeline.output, initializers)
