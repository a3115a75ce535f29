"""The link from a chart's help to its section of docs/charts.md."""

from django import template
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()

CHART_IDS_BY_ANCHOR = {
    "predictor-map": ("map",),
    "why-predictors-specialise": ("assignment",),
    "scale-and-aspect-ratio": ("scale", "aspect_ratio", "matched_scale", "matched_aspect_ratio", "width", "height"),
    "match-ratio-and-sampled-share": ("match_ratio", "sampled_share"),
    "size-spread": ("size_spread",),
    "average-precision": ("ap", "ap50"),
    "max-iou": ("max_iou",),
    "losses": ("losses", "loss_terms", "loc_loss"),
    "speed": ("images_per_second",),
    "time-and-hardware": ("time", "load", "memory"),
    "learning-rate": ("learning_rate",),
    "probability-as-inflation-rises": ("inflation",),
    "precision-against-recall": ("pr",),
    "confidence-threshold": ("thresholds",),
    "confusion-matrix": ("confusion",),
    "class-balance": ("balance",),
    "box-sizes": ("sizes",),
    "study-summaries": ("heat", "spread"),
}
ANCHORS = {chart_id: anchor for anchor, chart_ids in CHART_IDS_BY_ANCHOR.items() for chart_id in chart_ids}


def find_anchor(chart_id: str) -> str | None:
    """Return the anchor of the first known part of a hyphenated `chart_id`, such as `heat-ap50` or `scale-5`."""
    return next((ANCHORS[part] for part in chart_id.split("-") if part in ANCHORS), None)


@register.simple_tag
def manual_link(chart_id: str) -> SafeString:
    url = reverse("manual:page", args=["charts"], fragment=find_anchor(chart_id))
    return format_html('<a class="manual-link" href="{}" title="This chart in the manual">More</a>', url)
