"""A figure is plain data that static/js/charts/charts.js draws:

title, help   shown by the {% chart %} tag
x, y          {title, log, zero, format, range}, each optional; y may also `include` a [low, high]
steps         the x values of lines that have none of their own
lines         [{name, y, x, low, high, predictor or color (an index), dash, markers, hollow, smooth, panel}]
panels        titles of small multiples; a line's `panel` is an index into them
traces        Plotly traces, for anything that is not a line; pass users' names through `escape_plot_text`, colour one
              with meta: {color} or {predictor}, and give its CSV more columns with meta: {columns: {title: values}}
layout        Plotly layout, laid over the theme's
"""

import html
from collections.abc import Sequence
from typing import Any

Figure = dict[str, Any]

MAX_TICK_LENGTH = 20


def escape_plot_text(text: str) -> str:
    """Escape `text` for a Plotly label, which interprets tags but does not decode &quot;."""
    return html.escape(text, quote=False)


def build_category_axis(names: Sequence[str]) -> dict[str, Any]:
    """Return an axis that labels the positions 0, 1, 2 and so on with `names`. Traces then use those positions.

    Plotly's own categories take a name such as 1 for a position, and lose `constructor` and `__proto__`.
    """
    labels = (name if len(name) <= MAX_TICK_LENGTH else f"{name[: MAX_TICK_LENGTH - 1]}…" for name in names)
    return {
        "type": "linear",
        "range": [-0.5, len(names) - 0.5],
        "tickvals": list(range(len(names))),
        "ticktext": list(map(escape_plot_text, labels)),
        "names": list(names),
    }
