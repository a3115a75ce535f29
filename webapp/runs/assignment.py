"""The recorded label assignment of a run, for the replay on its live page."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404

from detector.events import AssignmentEvent
from webapp.charts.responses import make_figure_response
from webapp.runs.curves import read_events
from webapp.runs.models import Run


def get_assignments(request: HttpRequest, run_id: int) -> HttpResponse:
    """Return the probe boxes and one frame for each recorded step, or only `seq` if the parameter `seq` is current."""
    rows = get_object_or_404(Run, pk=run_id).events.filter(kind="assignment")
    seq = rows.order_by("seq").values_list("seq", flat=True).last() or 0
    if str(seq) == request.GET.get("seq"):
        return make_figure_response({"seq": seq})
    # A resume records the step of its checkpoint again, and the later event replaces the earlier one.
    events = {event.step: event for event in read_events(rows) if isinstance(event, AssignmentEvent)}
    # A run that began before 0.4.0 has no event at step 0, and so no probes.
    probes = events[0].probes if 0 in events else []
    frames = [{"step": step, "boxes": event.boxes} for step, event in events.items() if len(event.boxes) == len(probes)]
    return make_figure_response({"seq": seq, "probes": probes, "frames": frames if probes else []})
