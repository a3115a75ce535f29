from collections.abc import Callable

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.template.loader import render_to_string
from django.utils.deprecation import MiddlewareMixin

from detector.errors import ErrorCode
from detector.recipe import RecipeError
from webapp.core.exception_mapping import build_error_body, get_http_status, to_user_error


class HealthCheckMiddleware:
    """Responds before the Host check and the HTTPS redirect, because probes use an IP address and plain HTTP."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return HttpResponse("ok\n", content_type="text/plain")
        return self.get_response(request)


class PrivateCacheMiddleware(MiddlewareMixin):
    """Keeps responses out of shared caches."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        response.headers.setdefault("Cache-Control", "private, no-cache")
        return response


class ApiErrorMiddleware(MiddlewareMixin):
    """Converts Django's own error responses, such as for an unknown route or method, to the API's JSON format."""

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        status = response.status_code
        if not is_api_request(request) or status < 400 or "json" in response.get("Content-Type", ""):
            return response
        headers = {name: response[name] for name in ("Allow", "Content-Range") if name in response}
        return JsonResponse(build_error_body(status, response.reason_phrase), status=status, headers=headers)


class UserErrorMiddleware(MiddlewareMixin):
    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return build_error_response(request, error)


def is_api_request(request: HttpRequest) -> bool:
    return request.path.startswith("/api/") and request.path != "/api/docs"


def build_error_response(request: HttpRequest, error: Exception) -> HttpResponse | None:
    """Return the JSON or HTML response for a user-facing error, or None if `error` is a bug in immlab."""
    user_error = to_user_error(error)
    if user_error is None:
        return None
    status = get_http_status(user_error)
    if is_api_request(request):
        body = build_error_body(status, str(user_error), user_error.code)
        if isinstance(error, RecipeError):
            body["problems"] = error.problems
        return JsonResponse(body, status=status)
    # Given the request, the base template queries the database for the current user.
    template_request = None if user_error.code == ErrorCode.DATABASE_UNAVAILABLE else request
    return HttpResponse(render_to_string("error.html", {"message": str(user_error)}, template_request), status=status)
