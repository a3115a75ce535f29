"""Builds backbones from timm, and finds their pretrained weights by name or in a file."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import timm

from detector.data.dataset import Progress, ignore_progress
from detector.errors import InputError
from detector.model.backbone import Backbone
from detector.model.convolutional import build_conv_backbone
from detector.model.hub import fetch_weights
from detector.model.neck import NECKS
from detector.model.transformer import PatchEncoder, TransformerBackbone
from detector.specs import PATCH_STRIDE, NetworkSpec

# timm warns that the classifier's weights go unused, as they do in any detector.
logging.getLogger("timm.models._builder").setLevel(logging.ERROR)


def build_backbone(spec: NetworkSpec, weights: Mapping[str, Path]) -> Backbone:
    """Build the backbone. `weights` maps timm names to files; a network without one is initialized randomly."""
    input_strides = NECKS[spec.neck].get_input_strides(spec.strides)
    name = spec.detail_name or spec.backbone_name
    cnn_backbone = build_conv_backbone(
        name, _create_timm_model(name, weights.get(name), features_only=True), input_strides
    )
    if not spec.patches:
        return cnn_backbone
    name = spec.backbone_name
    try:
        model = _create_timm_model(name, weights.get(name), num_classes=0, dynamic_img_size=True)
    except TypeError:
        model = _create_timm_model(name, weights.get(name), num_classes=0)
    return TransformerBackbone(PatchEncoder(spec, model), cnn_backbone.truncate_at_stride(PATCH_STRIDE), input_strides)


def find_weights(backbone: str, progress: Progress = ignore_progress) -> tuple[str, Path]:
    """Return the timm name and the weights file, downloading it if needed. Never fall back to random weights."""
    path = Path(backbone).expanduser()
    if path.suffix.lower() == ".safetensors":
        if not path.is_file():
            raise InputError(f"backbone {path}: no such file")
        return _infer_architecture(path), path
    if not timm.is_model(backbone):
        raise InputError(
            f"backbone {backbone}: neither the name of a timm model, such as mobilenetv3_large_100.ra_in1k, "
            "nor a .safetensors file"
        )
    return backbone, fetch_hub_weights(backbone, progress)


def fetch_hub_weights(backbone: str, progress: Progress = ignore_progress) -> Path:
    config = timm.models.get_pretrained_cfg(backbone) if backbone in _list_pretrained_names() else None
    if not (config and config.hf_hub_id):
        raise InputError(f"backbone {backbone}: timm has no such pretrained weights. Check the `backbone` option")
    return fetch_weights(backbone, config.hf_hub_id, progress)


def get_normalization(name: str) -> dict[str, Any]:
    """Return the input `mean` and `std` that the weights of timm model `name` expect."""
    config = timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    return {"mean": config.mean, "std": config.std}


def _list_pretrained_names() -> set[str]:
    names = timm.list_pretrained()
    return {*names, *(name.partition(".")[0] for name in names)}


def _create_timm_model(name: str, weights: Path | None, **options: Any) -> Any:
    if not timm.is_model(name):
        raise InputError(f"backbone {name}: the installed timm has no such model")
    if weights is None:
        return timm.create_model(name, **options)
    try:
        overlay = {"file": str(weights), "custom_load": False}
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    except TypeError:  # This architecture does not support one of `options`.
        raise
    except Exception as error:  # timm propagates any exception from its checkpoint filters.
        raise InputError(f"backbone {weights}: does not hold the weights of {name} ({type(error).__name__})") from None


def _infer_architecture(path: Path) -> str:
    """Return the timm name for a weights file, from its stem, its directory's name or an adjacent config.json."""
    names = [path.stem, path.parent.name]
    try:
        config = msgspec.json.decode((path.parent / "config.json").read_bytes())
        names.append(".".join(filter(None, [config["architecture"], config.get("pretrained_cfg", {}).get("tag")])))
    except OSError, msgspec.DecodeError, ValueError, KeyError, TypeError:
        pass
    for name in names:
        if timm.is_model(name):
            return name
    raise InputError(
        f"backbone {path}: cannot tell its architecture. Name the file after its timm model, such as "
        "mobilenetv3_large_100.ra_in1k.safetensors, or keep the model's config.json beside it"
    )
