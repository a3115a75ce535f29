"""Reads and writes model files: safetensors, with the model card in their metadata."""

from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from detector.errors import InvalidModelError
from detector.model.network import Network
from detector.model.pretrained import build_backbone, fetch_hub_weights
from detector.model_card import METADATA_KEY, TRAIN_SIGNATURES_KEY, ModelCard, make_unreadable_error, parse_card
from detector.run_directory import find_model_file
from detector.storage import write_atomically


def write_tensors(path: Path, tensors: dict[str, Tensor], description: str) -> None:
    stored_tensors = {
        name: _compress_losslessly(tensor.detach().cpu().contiguous()) for name, tensor in tensors.items()
    }
    write_atomically(path, safetensors.torch.save(stored_tensors, {METADATA_KEY: description}))


def _compress_losslessly(tensor: Tensor) -> Tensor:
    """Return a float32 weight matrix as float16 if that is lossless, and any other tensor unchanged."""
    is_lossless = tensor.dtype == torch.float32 and tensor.dim() > 1 and tensor.half().float().equal(tensor)
    return tensor.half() if is_lossless else tensor


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise make_unreadable_error(path, error) from None


def load_model(run: Path | str) -> tuple[Network, ModelCard]:
    """Load a network onto the CPU, in eval mode. Only a ready model downloads anything: its backbones, once."""
    path = find_model_file(run)
    tensors, metadata = read_tensors(path)
    card = parse_card(path, metadata)
    spec = card.network
    tensors.pop(TRAIN_SIGNATURES_KEY, None)
    mismatch_error = InvalidModelError(path, "the weights do not fit the network that the file describes")
    # The card determines the network's memory, so it must not declare more weights than the file has.
    class_weight_count = len(card.classes) * (
        1 if spec.two_stage else spec.width * (1 if spec.gated else spec.predictors)
    )
    if class_weight_count > sum(tensor.numel() for tensor in tensors.values()):
        raise mismatch_error
    backbone_names = () if card.includes_backbone else filter(None, (spec.backbone_name, spec.detail_name))
    pretrained = {name: fetch_hub_weights(name) for name in backbone_names}
    try:
        with torch.random.fork_rng(devices=[]):
            network = Network(spec, len(card.classes), build_backbone(spec, pretrained))
        network.load_state_dict((network.backbone.state_dict(prefix="backbone.") if pretrained else {}) | tensors)
    except RuntimeError, KeyError:
        raise mismatch_error from None
    return network.eval().requires_grad_(False), card
