"""Turns the backbone's maps into one map of equal width for each predicting level."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from detector.model.backbone import Maps


def build_conv(in_channels: int, out_channels: int, kernel: int = 1, groups: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out_channels), nn.ReLU6(inplace=True))


def build_separable_conv(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        build_conv(in_channels, in_channels, 3, groups=in_channels), build_conv(in_channels, out_channels)
    )


class SeparableNeck(nn.Module):
    """The thesis's one depthwise separable convolution on each map."""

    def __init__(self, channels: dict[int, int], strides: Sequence[int], width: int) -> None:
        super().__init__()
        self.strides = strides
        self.layers = nn.ModuleDict({str(stride): build_separable_conv(channels[stride], width) for stride in strides})

    @staticmethod
    def get_input_strides(strides: Sequence[int]) -> list[int]:
        return list(strides)

    def forward(self, maps: Maps) -> list[Tensor]:
        return [self.layers[str(stride)](maps[stride]) for stride in self.strides]


class Residual(nn.Module):
    """A full 3 x 3 convolution: at this width it trains faster on a CPU than a separable one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = build_conv(width, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layer(x)


class PyramidNeck(nn.Module):
    """A top-down feature pyramid, which adds the semantics of coarse maps to the finer ones."""

    DEPTHS = {32: 2, 16: 1, 8: 0}  # coarse cells are few, so depth is cheap there

    def __init__(self, channels: dict[int, int], strides: Sequence[int], width: int) -> None:
        super().__init__()
        self.strides = strides
        inputs = self.get_input_strides(strides)
        self.lateral = nn.ModuleDict({str(stride): build_conv(channels[stride], width) for stride in inputs})
        self.mix = nn.ModuleDict(
            {str(stride): nn.Sequential(*(Residual(width) for _ in range(self.DEPTHS[stride]))) for stride in inputs}
        )
        self.finish = nn.ModuleDict({str(stride): Residual(width) for stride in strides})

    @staticmethod
    def get_input_strides(strides: Sequence[int]) -> list[int]:
        return [stride for stride in (32, 16, 8) if stride >= min(strides)]

    def forward(self, maps: Maps) -> list[Tensor]:
        fused: Maps = {}
        for stride in self.get_input_strides(self.strides):
            x = self.lateral[str(stride)](maps[stride])
            if 2 * stride in fused:
                x = x + functional.interpolate(fused[2 * stride], scale_factor=2.0, mode="bilinear")
            fused[stride] = self.mix[str(stride)](x)
        return [self.finish[str(stride)](fused[stride]) for stride in self.strides]


NECKS: dict[str, type[SeparableNeck | PyramidNeck]] = {"separable": SeparableNeck, "pyramid": PyramidNeck}
