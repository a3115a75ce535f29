"""The page of notification targets and allowed services, and the status that a run's tab polls."""

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_POST

from webapp.core.access import get_request_user
from webapp.jobs.models import Status
from webapp.notifications.content import describe_run
from webapp.notifications.forms import TargetForm
from webapp.notifications.models import AllowedService, Target, list_allowed_services
from webapp.notifications.services import SERVICES
from webapp.runs.models import Run


@sensitive_post_parameters("url")
def manage_targets(request: HttpRequest) -> HttpResponse:
    user = get_request_user(request)
    form = TargetForm(user, request.POST if request.method == "POST" else None)
    if form.is_valid():
        target = Target.objects.create(owner=user, **form.cleaned_data)
        messages.success(request, f"Added {target.name}. Send a test to check it.")
        return redirect("notifications:targets")
    context = {
        "form": form,
        "targets": user.notification_targets.order_by("pk"),
        "allowed_labels": [SERVICES[key].label for key in list_allowed_services(user)],
        "services": SERVICES.items(),
        "member_keys": set(AllowedService.objects.values_list("key", flat=True)),
        "stall_minutes": settings.STALL_SECONDS // 60,
    }
    return render(request, "notifications/targets.html", context, status=422 if form.errors else 200)


@require_POST
def send_test_message(request: HttpRequest, target_id: int) -> HttpResponse:
    target = get_object_or_404(Target, pk=target_id, owner=get_request_user(request))
    if error := target.send_message("Test from immlab", "Notifications about your runs will arrive here.", "info"):
        messages.error(request, f"The test did not reach {target.name}. {error}")
    else:
        messages.success(request, f"Sent a test to {target.name}.")
    return redirect("notifications:targets")


@require_POST
def delete_target(request: HttpRequest, target_id: int) -> HttpResponse:
    get_object_or_404(Target, pk=target_id, owner=get_request_user(request)).delete()
    return redirect("notifications:targets")


@require_POST
def set_allowed_services(request: HttpRequest) -> HttpResponse:
    if not get_request_user(request).is_superuser:
        raise PermissionDenied("Only an admin can change the allowed services.")
    with transaction.atomic():
        AllowedService.objects.all().delete()
        keys = SERVICES.keys() & request.POST.getlist("services")
        AllowedService.objects.bulk_create([AllowedService(key=key) for key in keys], ignore_conflicts=True)
    messages.success(request, "Saved the allowed services.")
    return redirect("notifications:targets")


def get_run_status(request: HttpRequest, run_id: int) -> JsonResponse:
    """Return the `label` for a tab's title, and the browser `notification` of a run that has finished or failed."""
    run = Run.objects.filter(pk=run_id).first()
    if run is None:
        # A page keeps polling while its run is being deleted, which is not an error.
        return JsonResponse({"status": "deleted"})
    has_progress = run.shown_status == Status.RUNNING and run.progress is not None
    notification = describe_run(run) if run.status in (Status.FINISHED, Status.FAILED) else None
    return JsonResponse(
        {
            "status": run.status,
            "active": run.is_active,
            "label": f"{int(100 * (run.progress or 0))}%" if has_progress else run.shown_status.capitalize(),
            "notification": notification and {"title": notification.title, "body": notification.body},
        }
    )
