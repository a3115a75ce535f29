from django.http import HttpRequest
from ninja import Router

from webapp.jobs.overview import Overview, build_overview

router = Router(tags=["workers"])


@router.get("/workers", response=Overview)
def list_workers(request: HttpRequest) -> Overview:
    """Each worker's device, memory, load and jobs, and the length of each queue."""
    return build_overview()
