from typing import Any

import msgspec
import numpy as np
from django.http import HttpResponse

FLOAT32_DIGITS = 7


def encode_figure(value: Any) -> bytes:
    """Encode `value`, which may hold NumPy values, as JSON. NaN becomes null."""
    return msgspec.json.encode(value, enc_hook=_to_builtin)


def make_figure_response(value: Any) -> HttpResponse:
    return HttpResponse(encode_figure(value), content_type="application/json")


def _to_builtin(value: Any) -> Any:
    if isinstance(value, str):  # rendered HTML is a subclass of str
        return str.__str__(value)
    if not isinstance(value, np.ndarray | np.generic):
        raise NotImplementedError(f"a figure cannot hold a {type(value).__name__}")
    if value.dtype != np.float32:
        return value.tolist()
    # Without rounding, a float32 0.1 would be sent as 0.10000000149011612.
    doubles = value.astype(np.float64)
    with np.errstate(all="ignore"):
        scale = 10.0 ** (FLOAT32_DIGITS - np.ceil(np.log10(np.abs(doubles)))).clip(0, 22)
        return (np.round(doubles * scale) / scale).tolist()
