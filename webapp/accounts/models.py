import hashlib
import secrets
from contextlib import suppress
from datetime import timedelta
from typing import Self

from django.contrib.auth.models import User
from django.db import OperationalError, models
from django.utils import timezone


def hash_secret(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Token(models.Model):
    """An API token. Only its hash is stored; deleting the row revokes it."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100)
    digest = models.CharField(max_length=64, unique=True)
    detect_only = models.BooleanField(default=False)  # limits it to `middleware.DETECTION_VIEW_NAMES`
    created_at = models.DateTimeField(default=timezone.now)
    used_at = models.DateTimeField(null=True)

    @classmethod
    def issue(cls, user: User, name: str, detect_only: bool = False) -> str:
        secret = secrets.token_hex(24)
        cls.objects.create(user=user, name=name, digest=hash_secret(secret), detect_only=detect_only)
        return secret

    @classmethod
    def find(cls, secret: str) -> Self | None:
        return (
            cls.objects.select_related("user").filter(digest=hash_secret(secret.strip()), user__is_active=True).first()
        )

    def record_use(self) -> None:
        # Write at most once a minute, so that most API reads take no write lock.
        now = timezone.now()
        if not self.used_at or now - self.used_at > timedelta(minutes=1):
            with suppress(OperationalError):  # A full disk must not block the requests that would free space.
                Token.objects.filter(pk=self.pk).update(used_at=now)


class SignInAttempt(models.Model):
    """A password login that has failed or is still being verified."""

    username = models.CharField(max_length=150)
    address = models.CharField(max_length=64)
    time = models.DateTimeField(default=timezone.now, db_index=True)
