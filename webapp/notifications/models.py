from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from webapp.notifications.sender import call_apprise
from webapp.notifications.services import SERVICES, identify_service


class Trigger(models.TextChoices):
    FINISHED = "finished"
    FAILED = "failed"
    DIVERGED = "diverged"
    STALLED = "stalled"


class AllowedService(models.Model):
    """A service that an admin lets members use."""

    key = models.CharField(max_length=20, primary_key=True)


def list_allowed_services(user: User) -> list[str]:
    member_keys = set(AllowedService.objects.values_list("key", flat=True))
    return [key for key in SERVICES if user.is_superuser or key in member_keys]


class Target(models.Model):
    """A destination for notifications about the runs that `owner` owns."""

    owner = models.ForeignKey(User, models.CASCADE, related_name="notification_targets")
    name = models.CharField(max_length=100)
    url = models.TextField()  # an Apprise URL, which is a secret: never render or log it
    triggers = models.JSONField(default=list)
    created_at = models.DateTimeField(default=timezone.now)
    attempted_at = models.DateTimeField(null=True)
    error = models.TextField(blank=True)  # of the last attempt

    @property
    def service_label(self) -> str:
        return SERVICES[identify_service(self.url)].label

    @property
    def is_allowed(self) -> bool:
        return identify_service(self.url) in list_allowed_services(self.owner)

    def send_message(self, title: str, body: str, notify_type: str) -> str:
        """Send a message if the service is still allowed. Store and return the error text, which is "" on success."""
        if self.is_allowed:
            error = call_apprise(self.url, {"title": title, "body": body, "notify_type": notify_type})
        else:
            error = f"An admin has not allowed members to use {self.service_label} targets."
        Target.objects.filter(pk=self.pk).update(attempted_at=timezone.now(), error=error)
        return error


class Delivery(models.Model):
    """A claim on one notification, so that only one worker sends it, and only once."""

    target = models.ForeignKey(Target, models.CASCADE, related_name="deliveries")
    run = models.ForeignKey("runs.Run", models.CASCADE, related_name="+")
    occurrence = models.CharField(max_length=60)  # distinguishes the ends and stalls of one run

    class Meta:
        constraints = [models.UniqueConstraint(fields=["target", "run", "occurrence"], name="delivery_once")]
