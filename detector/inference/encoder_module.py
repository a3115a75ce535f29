"""A network's transformer as a separate PyTorch module, and as an ONNX graph for one canvas of any size."""

import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from detector.data.preprocess import Pixels
from detector.errors import InputError
from detector.inference.graph import FEATURES_INPUT
from detector.inference.openvino_graph import OpenVinoGraph
from detector.inference.tracing import CHECK_SHAPE, TRACE_SHAPE, convert_to_onnx, generate_noise
from detector.model.network import Network
from detector.model.transformer import TransformerBackbone

FEATURE_TOLERANCE = 0.05


class EncoderModule(nn.Module):
    def __init__(self, network: Network, digest: str) -> None:
        super().__init__()
        # Other models read the features that are cached under this digest.
        if not isinstance(network.backbone, TransformerBackbone) or network.backbone.encoder.compute_digest() != digest:
            raise InputError(f"the weights of the model's transformer do not match its card's encoder digest {digest}")
        self.encoder = network.backbone.encoder
        self.normalize = network.normalize

    def forward(self, canvases: Tensor) -> Tensor:
        """Return (B, h, w, C) features for (B, H, W, 3) uint8 canvases."""
        return self.encoder(self.normalize(canvases)[1]).permute(0, 2, 3, 1)

    @torch.no_grad()
    def encode(self, canvas: Pixels) -> NDArray[np.float32]:
        return np.asarray(self(torch.from_numpy(canvas)[None])[0])

    def trace_graph(self) -> bytes | None:
        """Return the ONNX graph, or None if ONNX lacks an operator or the graph is wrong at another canvas size."""
        # The exporter changes the mode of the module, which a training run may be using.
        self.encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        canvas = generate_noise(CHECK_SHAPE)
        try:
            graph = convert_to_onnx(self, [torch.from_numpy(generate_noise(TRACE_SHAPE))[None]], [FEATURES_INPUT])
            actual = OpenVinoGraph(graph, bfloat16=False, threads=1).run([canvas])[0]
        except RuntimeError:
            return None
        expected = self.encode(canvas)
        is_equal = actual.shape == expected.shape and np.allclose(actual, expected, atol=FEATURE_TOLERANCE)
        return graph if is_equal else None
