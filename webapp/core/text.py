"""Normalisation of text that users supply."""

import re

from django.utils.text import slugify


def collapse_whitespace(text: str) -> str:
    """Return `text` as one line: each run of whitespace, control characters and surrogates becomes one space."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text).split())


def make_model_file_stem(model_name: str) -> str:
    """Return the stem of a downloaded model's file name. It holds only letters, digits, hyphens and underscores."""
    return slugify(model_name.replace("=", "").replace(":", "-"), allow_unicode=True)[:80] or "model"
