"""The design system and the chart layer as text, for a page that must open with no server."""

import re
from pathlib import Path

from django.contrib.staticfiles import finders
from django.utils.safestring import SafeString, mark_safe

# These are concatenated into one script, so each must follow its imports, and top-level names must be unique.
CHART_MODULES = (
    "js/common/dom.js",
    "js/common/url.js",
    "js/common/palette.js",
    "js/common/predictors.js",
    "js/charts/smoothing.js",
    "js/charts/escaping.js",
    "js/charts/csv.js",
    "js/charts/traces.js",
    "js/charts/layout.js",
    "js/charts/image-export.js",
    "js/charts/charts.js",
    "js/charts/print.js",
)


def _read_static_file(name: str) -> str:
    return Path(str(finders.find(name))).read_text(encoding="utf-8")


def render_inline_assets() -> SafeString:
    """Return the styles and scripts for <head> that draw every {% chart %} tag on the page."""
    modules = "".join(
        re.sub(r"^import [^;]*;", "", _read_static_file(name), flags=re.MULTILINE) for name in CHART_MODULES
    )
    return mark_safe(
        f"<style>{_read_static_file('css/app.css')}{_read_static_file('css/studies.css')}</style>"
        f'<style media="print">{_read_static_file("css/print.css")}</style>'
        f"<script>{_read_static_file('js/common/theme.js')}</script>"
        f"<script>{_read_static_file('plotly/plotly.min.js')}</script>"
        f'<script type="module">{modules}paintPredictors();</script>'
    )
