"""The WSGI server."""

import socket
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
import waitress
from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.core.wsgi import get_wsgi_application
from django.db import Error as DatabaseError
from django.db import close_old_connections
from django.http import parse_cookie
from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.proxy_headers import proxy_headers_middleware
from waitress.utilities import Error

from detector.errors import ErrorCode
from webapp.accounts.middleware import parse_bearer_secret
from webapp.accounts.models import Token
from webapp.core import disk
from webapp.core.exception_mapping import DATABASE_UNAVAILABLE_MESSAGE, DISK_FULL_MESSAGE, build_error_body
from webapp.core.uploads import remove_abandoned_uploads

THREAD_COUNT = 16
MAX_ANONYMOUS_BODY_BYTES = 4 << 20


class EarlyErrorResponse(Error):
    """An error response in the API's format, which the server sends before the request reaches Django."""

    def __init__(self, status: int, detail: str, error_code: ErrorCode | None = None) -> None:
        self.code = status
        self.body = detail
        self.error_code = error_code

    def to_response(self, ident: str | None = None) -> tuple[str, list[tuple[str, str]], bytes]:
        status = f"{self.code} {HTTPStatus(self.code).phrase}"
        body = msgspec.json.encode(build_error_body(self.code, self.body, self.error_code))
        return status, [("Content-Type", "application/json")], body


class DiskAwareBuffer(OverflowableBuffer):
    """Buffers a request body, or discards it if disk space is short.

    The rest of the body is still read, because a browser ignores a response until it has sent the whole request.
    """

    def __init__(self, max_memory_bytes: int, content_length: int) -> None:
        super().__init__(max_memory_bytes)
        self.content_length = content_length
        self.stored_bytes = 0
        self.is_discarded = False

    def append(self, data: bytes) -> None:
        expected_bytes = max(self.content_length, self.stored_bytes + len(data))
        # Django's upload handler writes a second copy.
        self.is_discarded |= expected_bytes >= self.overflow and not disk.has_free_space(
            2 * expected_bytes - self.stored_bytes
        )
        try:
            if not self.is_discarded:
                super().append(data)
                self.stored_bytes += len(data)
        except OSError:
            self.is_discarded = True
        if self.is_discarded:
            with suppress(OSError):
                self.close()
            self.buf = None


class GuardedParser(HTTPRequestParser):
    """Rejects large anonymous bodies early. Waitress buffers a body before Django runs, so they could fill the disk."""

    is_authenticated = False
    error: Error | None

    def parse_header(self, header: bytes) -> None:
        super().parse_header(header)
        if self.body_rcv is not None:
            self.body_rcv.buf = DiskAwareBuffer(self.adj.inbuf_overflow, self.content_length)

    def received(self, data: bytes) -> int:
        consumed_bytes: int = super().received(data)
        if error_response := self._check_request():
            self.error, self.completed, self.expect_continue = error_response, True, False
        return consumed_bytes

    def _check_request(self) -> EarlyErrorResponse | None:
        if self.error and self.error.code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return EarlyErrorResponse(
                413, f"An upload may hold {settings.MAX_UPLOAD_BYTES >> 30} GB (IMMLAB_MAX_UPLOAD_GB)."
            )
        if not self.is_authenticated and max(self.content_length, self.body_bytes_received) > MAX_ANONYMOUS_BODY_BYTES:
            try:
                self.is_authenticated = _has_credentials(self.headers)
            except DatabaseError:
                return EarlyErrorResponse(503, DATABASE_UNAVAILABLE_MESSAGE, ErrorCode.DATABASE_UNAVAILABLE)
            if not self.is_authenticated:
                return EarlyErrorResponse(401, "Sign in to upload.")
        if self.completed and self.body_rcv is not None and self.body_rcv.buf.is_discarded:
            return EarlyErrorResponse(503, DISK_FULL_MESSAGE, ErrorCode.DISK_FULL)
        return None


class GuardedChannel(HTTPChannel):
    parser_class = GuardedParser


def create_web_server(listener: socket.socket) -> Any:
    _configure_upload_directory()
    application = get_wsgi_application()
    server = waitress.create_server(
        wrap_with_proxy_headers(application) if settings.BEHIND_TLS else application,
        sockets=[listener],
        threads=THREAD_COUNT,
        connection_limit=500,
        asyncore_use_poll=True,
        recv_bytes=1 << 18,
        max_request_body_size=settings.MAX_UPLOAD_BYTES,
        ident="immlab",
        clear_untrusted_proxy_headers=not settings.BEHIND_TLS,
    )
    server.channel_class = GuardedChannel
    return server


def wrap_with_proxy_headers(application: WSGIApplication) -> WSGIApplication:
    """Apply the X-Forwarded headers of IMMLAB_TRUSTED_PROXIES. Waitress itself trusts either one address or all."""
    trusted_headers = {"x-forwarded-for", "x-forwarded-proto"}
    proxied_application: WSGIApplication = proxy_headers_middleware(
        application, "*", trusted_proxy_headers=trusted_headers
    )

    def dispatch(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        peer = ip_address(environ["REMOTE_ADDR"])
        if any(peer in network for network in settings.TRUSTED_PROXIES):
            return proxied_application(environ, start_response)
        if "HTTP_X_FORWARDED_PROTO" in environ:  # Ignoring it would cause an endless HTTPS redirect.
            error_response = EarlyErrorResponse(
                403, f"If {peer} is this server's proxy, add it to IMMLAB_TRUSTED_PROXIES."
            )
            return list(error_response.wsgi_response(environ, start_response))
        return application(environ, start_response)

    return dispatch


def _has_credentials(headers: dict[str, str]) -> bool:
    close_old_connections()
    if secret := parse_bearer_secret(headers.get("AUTHORIZATION", "")):
        return Token.find(secret) is not None
    return SESSION_KEY in SessionStore(parse_cookie(headers.get("COOKIE", "")).get(settings.SESSION_COOKIE_NAME))


def _configure_upload_directory() -> None:
    # The system's temporary directory is often small, or in memory.
    tempfile.tempdir = str(settings.FILE_UPLOAD_TEMP_DIR)
    remove_abandoned_uploads()
