from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth.views import redirect_to_login
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.utils.deprecation import MiddlewareMixin

from webapp.accounts.models import Token
from webapp.core.exception_mapping import build_error_body
from webapp.core.middleware import build_error_response, is_api_request

DETECTION_VIEW_NAMES = ("api:detect", "api:detect_with_release")


def parse_bearer_secret(authorization: str) -> str | None:
    scheme, _, secret = authorization.partition(" ")
    return secret if scheme.lower() == "bearer" else None


class SignInMiddleware(MiddlewareMixin):
    """Requires a session or a token for every view that is not marked `login_not_required`."""

    def process_view(self, request: HttpRequest, view: Callable[..., Any], *_: Any) -> HttpResponse | None:
        try:
            return self._reject_unauthenticated(request, view)
        except DatabaseError as error:
            if response := build_error_response(request, error):
                return response
            raise

    def _reject_unauthenticated(self, request: HttpRequest, view: Callable[..., Any]) -> HttpResponse | None:
        secret = parse_bearer_secret(request.headers.get("Authorization", ""))
        if secret is not None:
            token = Token.find(secret)
            if not token:
                return _build_unauthorized_response("This token is unknown or revoked.")
            view_name = request.resolver_match.view_name if request.resolver_match else None
            if token.detect_only and view_name not in DETECTION_VIEW_NAMES:
                return JsonResponse(build_error_body(403, "This token is limited to detection."), status=403)
            token.record_use()
            request.user = token.user
            # Another site cannot make a browser send this header.
            request._dont_enforce_csrf_checks = True  # type: ignore[attr-defined]
        if request.user.is_authenticated or not getattr(view, "login_required", True):
            return None
        if is_api_request(request):
            return _build_unauthorized_response("Sign in, or send 'Authorization: Bearer TOKEN'.")
        if "HX-Request" in request.headers:
            return HttpResponse(status=401, headers={"HX-Refresh": "true"})
        next_url = request.get_full_path() if request.method in ("GET", "HEAD") else _get_referrer_path(request)
        return redirect_to_login(next_url)


def _get_referrer_path(request: HttpRequest) -> str:
    """Return the path of the page that submitted a form, because the form's action may accept only POST."""
    try:
        referrer = urlsplit(request.headers.get("Referer", ""))
    except ValueError:
        return "/"
    return referrer._replace(scheme="", netloc="").geturl() if referrer.netloc == request.get_host() else "/"


def _build_unauthorized_response(detail: str) -> HttpResponse:
    return JsonResponse(build_error_body(401, detail), status=401, headers={"WWW-Authenticate": "Bearer"})
