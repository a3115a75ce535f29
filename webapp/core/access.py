"""Permission checks for modifying objects and for reading paths on the server."""

from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest

from detector.errors import InputError


def get_request_user(request: HttpRequest) -> User:
    if not isinstance(request.user, User):
        raise PermissionDenied("Sign in first.")
    return request.user


def can_change(user: User, instance: Any) -> bool:
    return user.is_superuser or instance.owner_id == user.pk


def require_modify_permission(user: User, instance: Any) -> None:
    if not can_change(user, instance):
        raise PermissionDenied(f"Only its owner or an admin can change this {instance._meta.verbose_name}.")


def resolve_server_path(user: User, text: str) -> Path:
    """Return the resolved path that `text` names. Raise `InputError` unless it exists and `user` may read it."""
    text = text.strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":  # Windows' "Copy as path" adds quotes.
        text = text[1:-1]
    if not text:
        raise InputError("Give a path on the server.")
    try:
        path = Path(text).expanduser().resolve()
        # Check permission before existence, so that the error does not reveal which other paths exist.
        if not user.is_superuser and not any(path.is_relative_to(root) for root in settings.DATA_ROOTS):
            roots = ", ".join(map(str, settings.DATA_ROOTS)) or "IMMLAB_DATA_ROOTS, which is not set"
            raise InputError(f"{text}: only an admin can use a server path outside {roots}")
        path.stat()
    except OSError as error:
        raise InputError(f"{text}: {error.strerror} on the server") from None
    except ValueError, RuntimeError:
        raise InputError(f"{text!r} is not a usable path") from None
    return path
