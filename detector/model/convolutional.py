"""Wraps a convolutional timm network as a flat list of blocks, which splits into a frozen and a trainable part."""

import copy
import functools
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from detector.errors import InputError
from detector.model.backbone import Backbone, Maps

PROBE_SHAPE = (1, 3, 64, 96)
PROBE_OUTPUT_SIZE = (2, 3)  # at stride 32


class ConvBackbone(Backbone):
    """Runs its blocks on the coarsest input map, and returns the last map of each of `output_strides`."""

    rate = 0.1

    def __init__(self, blocks: list[nn.Module], strides: list[int], output_strides: Collection[int]) -> None:
        """`strides` has the stride of each block's output."""
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.strides = strides
        self.output_strides = output_strides

    def forward(self, maps: Maps) -> Maps:
        maps = dict(maps)
        last_stride = max(maps)
        x = maps[last_stride]
        for block, last_stride in zip(self.blocks, self.strides, strict=True):
            x = block(x)
            maps[last_stride] = x
        return {stride: x for stride, x in maps.items() if stride in self.output_strides or stride == last_stride}

    def split(self, trainable_blocks: int) -> tuple[ConvBackbone, ConvBackbone]:
        index = max(0, len(self.blocks) - trainable_blocks)
        blocks = list(self.blocks)
        frozen = ConvBackbone(blocks[:index], self.strides[:index], self.output_strides)
        return frozen, ConvBackbone(blocks[index:], self.strides[index:], self.output_strides)

    def truncate_at_stride(self, max_stride: int) -> ConvBackbone:
        """Return this backbone without the blocks whose stride exceeds `max_stride`."""
        truncated = self.split(sum(stride > max_stride for stride in self.strides))[0]
        truncated.channels = self.channels
        return truncated

    def unfreeze(self) -> None:
        """Make the blocks trainable, avoiding two depthwise gradients that would dominate a step's time on a CPU.

        Depthwise kernels over 3 x 3 stay frozen, and strided ones run in float32.
        """
        self.requires_grad_(True)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.weight.requires_grad_(max(layer.kernel_size) <= 3)
                if max(layer.stride) > 1:
                    layer.forward = functools.partial(_run_in_float32_on_cpu, layer)  # type: ignore[method-assign]

    def build_fused_copy(self) -> ConvBackbone:
        """Return a frozen copy with each batch norm fused into its convolution, if that keeps the outputs."""
        fused = copy.deepcopy(self).eval()
        for parent in list(fused.modules()):
            for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
                if (
                    isinstance(conv, nn.Conv2d)
                    and isinstance(norm, nn.BatchNorm2d)
                    and len(conv.weight) == norm.num_features
                ):
                    setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                    setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
        # Layers that are declared next to each other need not run in that order, as in pre-activation networks.
        probe = {1: _make_probe().to(next(self.parameters(), torch.zeros(0)).device)}
        with torch.no_grad():
            is_equivalent = _are_close(fused(probe), self(probe))
        return (fused if is_equivalent else copy.deepcopy(self)).requires_grad_(False)


def build_conv_backbone(name: str, model: Any, output_strides: Collection[int]) -> ConvBackbone:
    """Wrap a timm `features_only` model. Raises InputError unless it is a sequence of channels-first blocks."""
    model.eval()
    blocks = list(_flatten_blocks(model))
    strides = []
    channels = {}
    try:
        with torch.no_grad():
            x = _make_probe()
            for block in blocks:
                x = block(x)
                strides.append(PROBE_SHAPE[-1] // x.shape[-1])
                channels[strides[-1]] = x.shape[1]
            is_supported = _are_close({0: x}, {0: model(_make_probe())[-1]}) and x.shape[2:] == PROBE_OUTPUT_SIZE
    except RuntimeError, AssertionError, AttributeError, TypeError, ValueError, ZeroDivisionError:
        is_supported = False
    if not is_supported or not channels.keys() >= set(output_strides):
        raise InputError(
            f"backbone {name}: needs to be a convolutional network that takes any image size and has channels-first "
            "feature maps at strides 8, 16 and 32, such as a MobileNet, EfficientNet, ResNet or ConvNeXt. For a plain "
            "vision transformer, use the recipe accurate"
        )
    backbone = ConvBackbone(blocks, strides, output_strides).eval()
    backbone.channels = channels
    return backbone


def _flatten_blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if type(child) is nn.Sequential:
            yield from _flatten_blocks(child)
        else:
            yield child


def _run_in_float32_on_cpu(layer: nn.Conv2d, x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, x.float() if x.is_cpu else x)


def _make_probe() -> Tensor:
    return torch.randn(PROBE_SHAPE, generator=torch.Generator().manual_seed(0))


def _are_close(actual: Maps, expected: Maps) -> bool:
    return all(
        actual[stride].shape == features.shape and (actual[stride] - features).norm() <= 1e-2 * features.norm()
        for stride, features in expected.items()
    )
