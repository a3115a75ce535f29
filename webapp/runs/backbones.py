"""Checks that timm has weights for a backbone, without importing PyTorch in this process or using the network."""

import difflib
import functools
import subprocess
import sys
from importlib.metadata import version

from django.conf import settings

from detector.errors import InputError
from detector.storage import write_atomically
from webapp.core.errors import Unavailable

BACKBONES = {
    "mobilenetv3_large_100.ra_in1k": "MobileNetV3",
    "mobilenetv1_100.ra4_e3600_r224_in1k": "MobileNetV1, as in the thesis",
    "mobilenetv2_100.ra_in1k": "MobileNetV2",
    "mobilenetv4_conv_small.e2400_r224_in1k": "MobileNetV4 small",
    "vit_small_patch14_dinov2.lvd142m": "DINOv2 small",
}
LISTING_SCRIPT = "import timm; print(*timm.list_pretrained(), *timm.models.get_deprecated_models())"
LISTING_TIMEOUT_SECONDS = 120


def check_name(name: str) -> None:
    if name in BACKBONES or name in _list_pretrained_names():
        return
    close_matches = difflib.get_close_matches(name.lower(), _list_pretrained_names(), 1)
    advice = (
        f"did you mean {close_matches[0]}?" if close_matches else f"try {next(iter(BACKBONES))}, or a .safetensors file"
    )
    raise InputError(f"timm has no pretrained model called {name[:100]}; {advice}")


@functools.cache
def _list_pretrained_names() -> frozenset[str]:
    """Importing timm takes seconds and loads PyTorch, so a subprocess does it, once for each version of timm."""
    file = settings.HOME / "cache" / f"timm-{version('timm')}.txt"
    if not file.is_file():
        try:
            listing = subprocess.check_output(
                [sys.executable, "-P", "-c", LISTING_SCRIPT], timeout=LISTING_TIMEOUT_SECONDS
            )
        except subprocess.SubprocessError:
            raise Unavailable("timm could not list its models. Run `immlab doctor` on the server.") from None
        file.parent.mkdir(exist_ok=True)
        write_atomically(file, listing)
    names = file.read_text().split()
    # An architecture without a tag stands for its default weights.
    return frozenset([*names, *(name.partition(".")[0] for name in names)])
