"""Finds a font that can render a class name. OpenCV's built-in font covers Latin, Cyrillic, Arabic and Hebrew."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import platformdirs

FONT_DIRECTORIES = (
    Path("/usr/share/fonts"),
    Path("/usr/local/share/fonts"),
    Path("/System/Library/Fonts"),
    Path("/Library/Fonts"),
    Path(os.environ.get("WINDIR", "C:/Windows"), "Fonts"),
    platformdirs.user_fonts_path(),
)
FONT_SUFFIXES = (".ttf", ".otf", ".ttc")

_loaded_fonts = [cv2.FontFace("sans")]


@functools.cache
def find_font(text: str) -> cv2.FontFace | None:
    """Return a font with a glyph for each character of `text`. Neither this function nor the font is thread-safe."""
    for font in _iterate_fonts():
        # OpenCV renders a question mark for a missing glyph.
        fallback_glyph = _render_glyph(font, "?")
        glyphs = (_render_glyph(font, character) for character in set(text) - {"?"})
        if fallback_glyph.any() and not any(np.array_equal(glyph, fallback_glyph) for glyph in glyphs):
            if font not in _loaded_fonts:
                _loaded_fonts.append(font)
            return font
    return None


def _iterate_fonts() -> Iterator[cv2.FontFace]:
    yield from _loaded_fonts
    paths = [
        path for directory in FONT_DIRECTORIES for path in directory.rglob("*") if path.suffix.lower() in FONT_SUFFIXES
    ]
    # Bold, italic and serif faces come last.
    for path in sorted(paths, key=lambda path: ("Regular" not in path.name, "Sans" not in path.name, len(path.name))):
        font = cv2.FontFace()
        if font.set(str(path)):
            yield font


def _render_glyph(font: cv2.FontFace, character: str) -> np.ndarray:
    bitmap = np.zeros((48, 48), np.uint8)
    cv2.putText(bitmap, character, (12, 32), (255,), font, 20, 400)
    return bitmap
