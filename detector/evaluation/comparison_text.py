"""The sentences that state a comparison's verdict. The command, the API and the page all show them."""

from typing import Any

from detector.evaluation.comparison import CONFIDENCE

MIN_DECIMALS = 3
MAX_DECIMALS = 6


def describe_verdict(comparison: dict[str, Any], name_a: str, name_b: str) -> str:
    """Return one sentence: which side leads, by how much AP, with what interval, and where."""
    difference = comparison["ap_difference"]
    sign = -1 if difference < 0 else 1
    leader, other = (name_a, name_b) if sign < 0 else (name_b, name_a)
    low, high = sorted(sign * bound + 0.0 for bound in comparison["interval"])
    if not (low or high):
        return f"Too close to tell: {name_a} and {name_b} have the same AP."
    # A lead must not be shown with an interval that seems to start at zero.
    decimals = next((count for count in range(MIN_DECIMALS, MAX_DECIMALS) if round(low, count)), MAX_DECIMALS)
    low_text, high_text = (f"{bound:.{decimals}f}".replace("-", "\N{MINUS SIGN}") for bound in (low, high))
    gap = f"{abs(difference):.{decimals}f} AP"
    interval = f"{CONFIDENCE:.0%} interval {low_text} to {high_text}"
    if not comparison["leader"]:
        return f"Too close to tell: {leader} is {gap} above {other} ({interval})."
    slices = [
        template.format(name)
        for key, template in (("sizes", "{} objects"), ("classes", "the class {}"))
        if (name := _find_largest_lead(comparison[key], comparison["leader"])) is not None
    ]
    location = f", most on {' and on '.join(slices)}" if slices else ""
    return f"{leader} leads {other} by {gap} ({interval}){location}."


def describe_basis(comparison: dict[str, Any]) -> str:
    """Return what the interval was computed from, and what it does not cover."""
    text = f"The interval is from a paired bootstrap over {_format_count(comparison['images'], 'image')}"
    if comparison["groups"] < comparison["images"]:
        text += f" in {_format_count(comparison['groups'], 'group')} of related images"
    text += ". Each side is one seed, so it does not cover how much another training run would differ."
    if count := comparison["images_left_out"]:
        text += f" Left out, because a side was trained on them or has no predictions for them: {count:,}."
    return text


def _find_largest_lead(slices: dict[str, dict[str, Any]], leader: str) -> str | None:
    """Return the slice with the largest lead among those whose interval excludes zero, unless it is the only slice."""
    leads = {name: abs(row["difference"]) for name, row in slices.items() if row["leader"] == leader}
    has_several_slices = sum(row["objects"] > 0 for row in slices.values()) > 1
    return max(leads, key=leads.__getitem__, default=None) if has_several_slices else None


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
