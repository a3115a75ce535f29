"""A vision transformer for semantics, combined with a small convolutional network for fine detail."""

import copy
import hashlib
from collections.abc import Callable, Collection
from typing import Any

import torch
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from detector.errors import InputError
from detector.model import affinity
from detector.model.backbone import PATCHES, Backbone, Maps
from detector.model.convolutional import ConvBackbone
from detector.specs import PATCH_STRIDE, NetworkSpec


class PatchEncoder(nn.Module):
    """Maps a normalised image (B, 3, H, W) to the last block's patch features (B, C, h, w), which cover all of it."""

    gain: Tensor
    offset: Tensor

    def __init__(self, spec: NetworkSpec, model: Any) -> None:
        super().__init__()
        self.model = model.eval()
        self.patches = spec.patches
        self.image_size = spec.image_size
        self.name = spec.backbone_name
        config = model.pretrained_cfg
        mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))
        self.register_buffer("gain", torch.tensor(spec.std).view(3, 1, 1) / std)
        self.register_buffer("offset", (torch.tensor(spec.mean).view(3, 1, 1) - mean) / std)
        # A transformer that is tied to one input size gets each image stretched to it.
        self.patch = model.patch_embed.patch_size[0] if getattr(model, "dynamic_img_size", False) else 0
        self.fixed_size = tuple(config["input_size"][1:])
        try:
            with torch.no_grad():
                self.width = self(torch.zeros(1, 3, 32, 32)).shape[1]
                # Model files then hold these in half the space, and lose nothing.
                for weight in (weight for weight in model.parameters() if weight.dim() > 1):
                    weight.copy_(weight.half())
        except RuntimeError, AssertionError, AttributeError, TypeError, ValueError:
            raise InputError(
                f"backbone {spec.backbone_name}: timm gives no feature maps of it. Choose another vision transformer, "
                "such as vit_small_patch14_dinov2.lvd142m"
            ) from None

    def forward(self, image: Tensor) -> Tensor:
        counts = ((side * self.patches + self.image_size - 1) // self.image_size for side in image.shape[2:])
        size = [count * self.patch for count in counts] if self.patch else self.fixed_size
        image = functional.interpolate(image, size, mode="bilinear") * self.gain + self.offset
        with _NoAntialiasing():
            return self.model.forward_intermediates(image, indices=1, norm=True, intermediates_only=True)[-1]

    def group_parameters(self) -> list[nn.Module]:
        """Return the parameters by block, as timm groups them: the final norm belongs to the last block."""
        groups = group_parameters(self.model, self.model.group_matcher(), return_values=True)
        return [nn.ParameterList(groups[key]) for key in sorted(groups)]

    def compute_digest(self) -> str:
        """Return a hash that is equal for encoders with equal outputs."""
        digest = hashlib.sha256(repr((self.name, self.patches, self.image_size)).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy())
        return digest.hexdigest()[:32]


class TransformerBackbone(Backbone):
    """Runs the encoder unless `maps` already contains its features, from the cache."""

    rate = 0.01

    def __init__(self, encoder: PatchEncoder, detail: ConvBackbone, output_strides: Collection[int]) -> None:
        super().__init__()
        self.encoder = encoder
        self.detail = detail
        self.output_strides = {*output_strides, PATCHES}
        self.channels = {PATCHES: encoder.width, 8: detail.channels[8], 32: encoder.width}
        self.channels[16] = encoder.width + detail.channels[16] + affinity.CHANNELS
        self.trainable_blocks = 0

    def forward(self, maps: Maps) -> Maps:
        patches = maps[PATCHES] if PATCHES in maps else self.encoder(maps[1])
        detail_maps = self.detail({1: maps[1]})
        patches = functional.interpolate(
            patches.to(detail_maps[16].dtype), detail_maps[PATCH_STRIDE].shape[2:], mode="bilinear"
        )
        concatenated = torch.cat(
            [patches, detail_maps[16], affinity.compute_affinity_maps(patches.detach(), self.encoder.image_size)], 1
        )
        maps = detail_maps | {PATCHES: patches, 16: concatenated, 32: functional.avg_pool2d(patches, 2)}
        return {stride: features for stride, features in maps.items() if stride in self.output_strides}

    def split(self, trainable_blocks: int) -> tuple[Backbone, Backbone]:
        """Return this whole backbone as one part. Autograd stops at the frozen blocks without a split."""
        self.trainable_blocks = trainable_blocks
        identity = ConvBackbone([], [], self.output_strides)
        return (identity, self) if trainable_blocks else (self, identity)

    def unfreeze(self) -> None:
        for block in self.encoder.group_parameters()[-self.trainable_blocks :]:
            block.requires_grad_(True)

    def compute_activation(self, maps: Maps) -> Tensor:
        """Return each patch's distance from the mean patch, because layer norm makes all channel means equal."""
        patches = maps[max(maps)]
        return (patches - patches.mean((2, 3), keepdim=True)).norm(dim=1)

    def build_fused_copy(self) -> Backbone:
        fused = copy.deepcopy(self).requires_grad_(False)
        fused.detail = self.detail.build_fused_copy()
        return fused


class _NoAntialiasing(TorchFunctionMode):
    """timm resizes position embeddings with antialiasing, which ONNX export lacks. DINOv2 was trained without."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}) | ({"antialias": False} if func is functional.interpolate else {}))
