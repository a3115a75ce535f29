"""The counts of a tracked video, for its page and the API. A line is applied to the stored tracks on request."""

from typing import Any

import numpy as np
from django.http import Http404

from detector.tracking.lines import Line
from detector.tracking.table import TrackTable
from webapp.charts.figure import Figure
from webapp.core.errors import Conflict
from webapp.detection.models import Video
from webapp.jobs.models import Status

MAX_CHART_POINTS = 1000
MAX_CHART_CLASSES = 12


def load_tracks(video: Video) -> TrackTable:
    if not video.track:
        raise Conflict(f"{video.name} was processed without tracking. Add it again with tracking on.")
    if video.status != Status.FINISHED:
        raise Conflict(f"{video.name} is {video.status}, so it has no tracks.")
    try:
        return TrackTable.load(video.tracks_path)
    except FileNotFoundError:
        raise Http404("The tracks of this video are no longer on the server.") from None


def parse_line(text: str | None) -> Line | None:
    return Line.parse(text) if text and text.strip() else None


def describe_counts(tracks: TrackTable, line: Line | None) -> dict[str, Any]:
    return {
        "width": tracks.width,
        "height": tracks.height,
        "objects": tracks.count_objects(),
        "line": line,
        "crossings": tracks.count_crossings(line) if line else None,
        "tracks": tracks.list_tracks(line),
    }


def build_count_rows(tracks: TrackTable, line: Line | None) -> list[list[Any]]:
    """Return, for each class, its name, its unique objects and, with `line`, its forward and backward crossings."""
    crossings = tracks.count_crossings(line) if line else {}
    return [[name, count, *crossings.get(name, {}).values()] for name, count in tracks.count_objects().items()]


def build_figures(tracks: TrackTable, line: Line | None) -> dict[str, Figure]:
    """Return the charts over time. A long video is divided into intervals, each of which shows its highest count."""
    starts = np.unique(np.linspace(0, len(tracks.times) - 1, MAX_CHART_POINTS).astype(np.intp))
    class_names = list(tracks.count_objects())
    note = f" Only the {MAX_CHART_CLASSES} most frequent classes." if len(class_names) > MAX_CHART_CLASSES else ""
    timelines = {name: tracks.compute_timeline(name) for name in class_names[:MAX_CHART_CLASSES]}

    def build_figure(title: str, help_text: str, y_title: str, lines: list[dict[str, Any]]) -> Figure:
        max_count = max((entry["y"].max() for entry in lines), default=0)
        return {
            "title": title,
            "help": f"{help_text} Click to seek the video.",
            "x": {"title": "Seconds"},
            "y": {"title": y_title, "zero": True, "format": ",d"},
            "steps": tracks.times[starts],
            "lines": [entry | {"y": np.maximum.reduceat(entry["y"], starts)} for entry in lines],
            "layout": {"hovermode": "x", "showlegend": True, "yaxis": {"dtick": 1} if max_count < 8 else {}},
        }

    def build_class_lines(field: str) -> list[dict[str, Any]]:
        return [
            {"name": name, "y": getattr(timeline, field), "color": tracks.classes.index(name)}
            for name, timeline in timelines.items()
        ]

    figures = {
        "visible": build_figure(
            "Objects in view", f"Tracks with a box in each frame.{note}", "Objects", build_class_lines("visible")
        ),
        "unique": build_figure(
            "Unique objects", f"Tracks confirmed so far.{note}", "Objects", build_class_lines("unique")
        ),
    }
    if line:
        directions = tracks.find_crossings(line)
        lines: list[dict[str, Any]] = []
        for name, direction, dash in zip(line.get_direction_names(), (1, -1), ("solid", "dot"), strict=True):
            counts = np.bincount(tracks.observations["frame"][directions == direction], minlength=len(tracks.times))
            color = len(tracks.classes) + len(lines)
            lines.append({"name": name.capitalize(), "y": counts.cumsum(), "dash": dash, "color": color})
        figures["crossings"] = build_figure("Line crossings", "All classes, so far.", "Crossings", lines)
    return figures
