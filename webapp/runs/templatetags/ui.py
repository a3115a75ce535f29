"""The design system's template tags."""

from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django import template
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString, mark_safe

from webapp.charts.responses import encode_figure
from webapp.core.access import can_change

register = template.Library()
register.filter(can_change)

# Paths on a 24 x 24 grid.
ICONS = {
    "alert": "M12 3 2 20h20zM12 10v4M12 17v.1",
    "bolt": "M13 3 5 14h6l-1 7 8-11h-6z",
    "box": "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5M9 9h6v6H9z",
    "camera": "M3 7h4l2-3h6l2 3h4v13H3zM8.5 13a3.5 3.5 0 1 0 7 0 3.5 3.5 0 1 0-7 0",
    "chart": "M4 4v16h16M8 15l4-5 3 3 5-7",
    "check": "m5 13 4 4L19 7",
    "close": "M6 6l12 12M18 6 6 18",
    "code": "m8 7-5 5 5 5M16 7l5 5-5 5",
    "copy": "M9 9h11v11H9zM5 15H4V4h11v1",
    "download": "M12 4v11M7 11l5 5 5-5M5 20h14",
    "edit": "M4 20l1-5L16 4l4 4L9 19zM13 7l4 4",
    "folder": "M3 5h6l2 3h10v11H3z",
    "grid": "M4 4h6v6H4zM14 4h6v6h-6zM4 14h6v6H4zM14 14h6v6h-6z",
    "image": "M3 4h18v16H3zM3 17l6-6 5 5 3-3 4 4M16 8.5v.1",
    "left": "m15 5-7 7 7 7",
    "more": "M4 12a1 1 0 1 0 2 0 1 1 0 1 0-2 0M11 12a1 1 0 1 0 2 0 1 1 0 1 0-2 0M18 12a1 1 0 1 0 2 0 1 1 0 1 0-2 0",
    "pause": "M8 5v14M16 5v14",
    "play": "M7 4.5v15l12-7.5z",
    "plus": "M12 5v14M5 12h14",
    "redo": "m15 14 5-5-5-5M20 9H10a6 6 0 0 0 0 12h3",
    "refresh": "M20 12a8 8 0 1 1-2.5-5.8L20 8.5M20 3.5v5h-5",
    "right": "m9 5 7 7-7 7",
    "search": "M4 10.5a6.5 6.5 0 1 0 13 0 6.5 6.5 0 1 0-13 0M15.5 15.5 20 20",
    "server": "M3 4h18v7H3zM3 13h18v7H3zM7 7.5v.1M7 16.5v.1",
    "stop": "M6 6h12v12H6z",
    "theme": "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5",
    "trash": "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
    "undo": "M9 14 4 9l5-5M4 9h10a6 6 0 0 1 0 12h-3",
    "upload": "M12 16V5M7 9l5-5 5 5M5 20h14",
    "user": "M8 8a4 4 0 1 0 8 0 4 4 0 1 0-8 0M4 21c1-8 15-8 16 0",
    "video": "M3 6h13v12H3zM16 10l5-3v10l-5-3",
}

MAIN_LINKS = {
    "Datasets": "datasets:list",
    "Runs": "runs:list",
    "Studies": "studies:list",
    "Detect": "detection:home",
    "Releases": "releases:list",
    "Workers": "jobs:workers",
    "Manual": "manual:home",
}
RUN_LINKS = {
    "Live": "runs:detail",
    "Evaluate": "evaluations:evaluation",
    "Errors": "evaluations:errors",
    "Predictors": "evaluations:predictors",
    "Detect": "detection:detect",
    "Inspect": "detection:inspect",
    "Use": "exports:use",
}
PREDICTIONS_LINKS = {label: RUN_LINKS[label] for label in ("Evaluate", "Errors")}  # the pages that need no weights
PRESERVED_QUERY_KEYS = ("dataset", "split", "version")


@register.simple_tag
def icon(name: str) -> SafeString:
    return format_html('<svg class="icon" viewBox="0 0 24 24" aria-hidden="true"><path d="{}"/></svg>', ICONS[name])


@register.simple_tag
def status(name: str) -> SafeString:
    return format_html('<span class="badge status {}">{}</span>', name, name.capitalize())


@register.simple_tag
def sampled(is_sample: bool) -> SafeString:
    """Marks a score that was measured on a part of the validation images."""
    title = "Measured on a sample of the validation images. The whole split can score differently."
    return format_html(' <abbr class="sampled" title="{}">sample</abbr>', title) if is_sample else SafeString()


@register.simple_tag(takes_context=True)
def main_links(context: template.Context) -> SafeString:
    path = context["request"].path
    # A ready model's URL is like a run's, but it is reached from Detect.
    return _render_links(reverse(MAIN_LINKS["Detect"]) if "/builtin:" in path else path, MAIN_LINKS, "")


@register.simple_tag(takes_context=True)
def run_links(context: template.Context, run_id: int) -> SafeString:
    request = context["request"]
    query = urlencode({key: request.GET[key] for key in PRESERVED_QUERY_KEYS if request.GET.get(key)})
    links = PREDICTIONS_LINKS if context["run"].is_predictions else RUN_LINKS
    return _render_links(request.path, links, query and f"?{query}", run_id)


def _render_links(path: str, names: dict[str, str], query: str, *args: int) -> SafeString:
    """Render navigation links. The one whose URL is the longest prefix of `path` is marked as current."""
    urls = {label: reverse(name, args=args) for label, name in names.items()}
    current = max((url for url in urls.values() if path.startswith(url)), key=len, default=None)
    attributes = {current: mark_safe(' aria-current="page"')}
    links = ((url + query, attributes.get(url, ""), label) for label, url in urls.items())
    return format_html_join("", '<a href="{}"{}>{}</a>', links)


@register.inclusion_tag("partials/chart.html", takes_context=True)
def chart(context: template.Context, id: str, figure: dict[str, Any] | None = None, **options: Any) -> dict[str, Any]:
    """Render a chart card. Without a figure it stays empty until a script calls `drawChart`."""
    texts = {key: figure[key] for key in ("title", "help") if figure and key in figure}
    defaults = {"empty": "Nothing to draw yet", "offline": context.get("offline")}
    return {"id": id, "data": figure and script_json(figure)} | defaults | texts | options


@register.filter
def script_json(value: Any) -> SafeString:
    """Return JSON that is safe in a script element. Unlike `json_script`, this accepts NumPy arrays and NaN."""
    return mark_safe(encode_figure(value).decode().replace("<", "\\u003c"))


@register.filter
def duration(seconds: float | None) -> str:
    if not isinstance(seconds, int | float):
        return "—"
    minutes, remainder = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {remainder} s" if minutes else f"{remainder} s"


@register.filter
def rough_duration(seconds: float) -> str:
    """Format an estimate, rounded to a step that grows with it."""
    if seconds >= 3 * 3600:
        return f"{seconds / 3600:,.0f} h"
    step = 300 if seconds >= 3600 else 60 if seconds >= 180 else 10 if seconds >= 30 else 1
    return duration(step * round(seconds / step)).removesuffix(" 0 s").removesuffix(" 0 min")


@register.filter
def metric(value: float | None) -> str:
    """Format a fraction such as AP, or return a dash for None."""
    return f"{value:.3f}" if isinstance(value, int | float) else "—"


@register.filter
def ago(moment: datetime) -> SafeString:
    seconds = (timezone.now() - moment).total_seconds()
    units = (("d", 86400), ("h", 3600), ("min", 60))
    text = next((f"{seconds // size:.0f} {unit} ago" for unit, size in units if seconds >= size), "just now")
    exact = f"{moment:%Y-%m-%d %H:%M %Z}"
    return format_html('<time datetime="{}" title="{}">{}</time>', moment.isoformat(timespec="seconds"), exact, text)
