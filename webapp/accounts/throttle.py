"""Limits password guesses. The count is in the database, so it holds across processes and restarts."""

from datetime import timedelta

from django.utils import timezone

from webapp.accounts.models import SignInAttempt

WINDOW_MINUTES = 5
MAX_PER_NAME_AND_ADDRESS = 5
MAX_PER_NAME_OR_ADDRESS = 30


def record_attempt(username: str, address: str) -> bool:
    """Record an attempt, and return whether it is within the limits.

    Call this before checking the password, so that concurrent guesses are counted too.
    """
    attempts = SignInAttempt.objects
    attempts.filter(time__lt=timezone.now() - timedelta(minutes=WINDOW_MINUTES)).delete()
    attempt = attempts.create(username=username, address=address)
    is_allowed = (
        attempts.filter(username=username, address=address).count() <= MAX_PER_NAME_AND_ADDRESS
        and attempts.filter(username=username).count() <= MAX_PER_NAME_OR_ADDRESS
        and attempts.filter(address=address).count() <= MAX_PER_NAME_OR_ADDRESS
    )
    if not is_allowed:
        attempt.delete()
    return is_allowed


def clear_failed_logins(username: str, address: str) -> None:
    SignInAttempt.objects.filter(username=username, address=address).delete()
