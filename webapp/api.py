"""The JSON API: every app's routes, with one authentication scheme and one error format."""

import codecs
from importlib.metadata import version
from typing import Any

import msgspec
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from ninja import NinjaAPI, Swagger
from ninja.errors import HttpError, ValidationError
from ninja.parser import Parser
from ninja.renderers import BaseRenderer
from ninja.responses import NinjaJSONEncoder
from ninja.security import HttpBearer, django_auth

from webapp.core.exception_mapping import build_error_body


class Bearer(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Any:
        # SignInMiddleware has checked the token, as it does for pages and stored files.
        return request.user if request.user.is_authenticated else None


class StrictParser(Parser):
    """Rejects NaN and lone surrogates, which the `json` module accepts but a database cannot store."""

    def parse_body(self, request: HttpRequest) -> Any:
        return msgspec.json.decode(request.body.removeprefix(codecs.BOM_UTF8))


class Renderer(BaseRenderer):
    """Writes NaN as null, which browsers can read."""

    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> bytes:
        return msgspec.json.encode(data, enc_hook=_to_json_value)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, str):  # a subclass, such as Django's SafeString
        return str.__str__(value)
    return value.tolist() if hasattr(value, "tolist") else NinjaJSONEncoder().default(value)


api = NinjaAPI(
    title="immlab",
    version=version("immlab"),
    description="Send `Authorization: Bearer TOKEN`. Errors are `{detail, code}`.",
    urls_namespace="api",
    auth=[Bearer(), django_auth],
    parser=StrictParser(),
    renderer=Renderer(),
    docs=Swagger(settings={"validatorUrl": None}),
)

for app in (
    "datasets",
    "runs",
    "detection",
    "releases",
    "exports",
    "evaluations",
    "studies",
    "labelling",
    "imports",
    "jobs",
):
    api.add_router("", f"webapp.{app}.api.router")


def _create_error_response(request: HttpRequest, status: int, detail: Any) -> HttpResponse:
    return api.create_response(request, build_error_body(status, detail), status=status)


@api.exception_handler(PermissionDenied)
def handle_permission_denied(request: HttpRequest, error: PermissionDenied) -> HttpResponse:
    return _create_error_response(request, 403, str(error))


@api.exception_handler(Http404)
def handle_not_found(request: HttpRequest, error: Http404) -> HttpResponse:
    return _create_error_response(request, 404, "Not Found")


@api.exception_handler(HttpError)
def handle_http_error(request: HttpRequest, error: HttpError) -> HttpResponse:
    return _create_error_response(request, error.status_code, str(error))


@api.exception_handler(ValidationError)
def handle_validation_error(request: HttpRequest, error: ValidationError) -> HttpResponse:
    return _create_error_response(request, 422, error.errors)
