"""Traces a network to an ONNX graph for one canvas of any size. The OpenVINO backend and the export both use it."""

import io
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from detector.data.preprocess import Pixels
from detector.inference.graph import CANVAS_INPUT, FEATURES_INPUT, OPSET, OUTPUTS, NotTraceable
from detector.inference.openvino_graph import OpenVinoGraph
from detector.model.network import Network
from detector.model.transformer import TransformerBackbone

BOX_TOLERANCE = 0.05
SCORE_TOLERANCE = 1e-3
MIN_MATCHING_FRACTION = 0.9
# Unequal sides expose a swap of height and width. Tracing turns a size that a backbone reads as a Python number into a
# constant, so the graph is checked at a second shape.
TRACE_SHAPE = (160, 224, 3)
CHECK_SHAPE = (192, 128, 3)

# The exporter keeps its state in globals.
_EXPORT_LOCK = threading.Lock()


def generate_noise(shape: tuple[int, ...]) -> Pixels:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def convert_to_onnx(module: nn.Module, inputs: Sequence[Tensor], output_names: Sequence[str]) -> bytes:
    """Trace `module`. `inputs` are a canvas and optionally its features, each (1, any height, any width, channels)."""
    buffer = io.BytesIO()
    input_names = [CANVAS_INPUT, FEATURES_INPUT][: len(inputs)]
    input_axes = {name: {1: f"{name}_height", 2: f"{name}_width"} for name in input_names}
    with _EXPORT_LOCK, warnings.catch_warnings(action="ignore"):
        # The dynamo exporter takes many times as long, and the first load of each model waits for it.
        torch.onnx.export(
            module,
            tuple(inputs),
            buffer,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=input_names,
            output_names=list(output_names),
            dynamic_axes=input_axes | {name: {1: "rows"} for name in output_names},
        )
    return buffer.getvalue()


def trace_network(network: Network, include_encoder: bool = True) -> bytes:
    """Return the checked graph. Without `include_encoder`, it takes the transformer's features as a second input."""

    def build_inputs(shape: tuple[int, ...]) -> list[Tensor]:
        canvas = torch.from_numpy(generate_noise(shape))[None]
        if include_encoder or not isinstance(network.backbone, TransformerBackbone):
            return [canvas]
        return [canvas, network.backbone.encoder(network.normalize(canvas)[1]).permute(0, 2, 3, 1).contiguous()]

    try:
        graph = convert_to_onnx(network, build_inputs(TRACE_SHAPE), OUTPUTS)
        if _matches_network(graph, network, build_inputs(CHECK_SHAPE)):
            return graph
        cause = "it gives other results than PyTorch at another image size"
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0]
    raise NotTraceable(f"this model's backbone has no usable ONNX form ({cause})")


def _matches_network(graph: bytes, network: Network, inputs: list[Tensor]) -> bool:
    """Check both the static and the dynamic variant, for which OpenVINO generates different code."""
    expected = [tensor[0].numpy() for tensor in network(*inputs)]
    arrays = [tensor[0].numpy() for tensor in inputs]
    compiled = OpenVinoGraph(graph, bfloat16=False, threads=1)
    return all(
        are_candidates_equal(compiled.run(arrays, static_shape=static), expected, ordered=network.second_stage is None)
        for static in (False, True)
    )


def are_candidates_equal(actual: list[NDArray[Any]], expected: list[NDArray[Any]], ordered: bool) -> bool:
    """Return whether each box has the same scores in both lists and, if `ordered`, the same row.

    Faster R-CNN's rows are unordered, because its proposal NMS may break a tie differently and replace a few of them.
    """
    if [output.shape for output in actual] != [output.shape for output in expected]:
        return False
    actual_rows, expected_rows = (
        np.hstack([boxes / BOX_TOLERANCE, scores / SCORE_TOLERANCE]) for boxes, scores, _ in (actual, expected)
    )
    if ordered:
        return bool(np.allclose(actual_rows, expected_rows, rtol=1e-3, atol=1))
    has_match = np.isclose(actual_rows[:, None], expected_rows, rtol=1e-3, atol=1).all(2).any(0)
    return bool(has_match.mean() >= MIN_MATCHING_FRACTION)
