"""Synchronous calls from the web process to an interactive worker.

A call has no state to persist, and a user is waiting for it. It therefore bypasses the job queue and its polling: it
goes through a Redis list if Redis is configured, and otherwise directly to the worker's Unix socket.
"""

import hashlib
import time
from functools import cache
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client
from typing import Any, Self, cast

import msgspec
import redis
from django.conf import settings

from detector.errors import DetectorError, ErrorCode, InputError, InvalidModelError
from webapp.core.errors import Unavailable, describe_error
from webapp.jobs.models import Queue, Worker, new_key

REQUEST_LIST_KEY = "immlab:calls"
TIMEOUT_SECONDS = 120
WORKER_START_TIMEOUT_SECONDS = 15
NO_WORKER_MESSAGE = "No interactive worker is running. Start one with: immlab worker --queue interactive"
NO_RESPONSE_MESSAGE = (
    f"The interactive worker closed the connection or did not respond within {TIMEOUT_SECONDS} s. Try again."
)


class Request[Result](msgspec.Struct, tag=True, frozen=True):
    """The base of every RPC request. The class name is the tag, and `Result` is what the handler returns."""


class Success(msgspec.Struct, tag=True):
    result: Any


class Failure(msgspec.Struct, tag=True):
    """An exception that a handler raised. For an `InvalidModelError`, `message` is its reason."""

    code: ErrorCode
    message: str
    is_input_error: bool
    model_path: str | None = None

    @classmethod
    def from_exception(cls, error: Exception) -> Self:
        if isinstance(error, InvalidModelError):
            return cls(error.code, error.reason, is_input_error=True, model_path=str(error.path))
        if isinstance(error, DetectorError):
            return cls(error.code, str(error), is_input_error=not isinstance(error, Unavailable))
        return cls(ErrorCode.INTERNAL_ERROR, describe_error(error), is_input_error=False)

    def to_exception(self) -> DetectorError:
        if self.model_path is not None:
            return InvalidModelError(self.model_path, self.message)
        error_class = InputError if self.is_input_error else Unavailable
        return error_class(self.message, code=self.code)


_RESPONSE_DECODER = msgspec.msgpack.Decoder(Success | Failure)


def call_worker[Result](request: Request[Result]) -> Result:
    """Return the result of the handler that `worker.registry.register_rpc_handler` registered for this request type.

    If the handler fails, raise `InputError` or `Unavailable` with the code and the message of its exception.
    """
    response = _RESPONSE_DECODER.decode(send_request(encode_message(request)))
    if isinstance(response, Failure):
        raise response.to_exception()
    return cast(Result, response.result)


def encode_message(message: msgspec.Struct) -> bytes:
    return msgspec.msgpack.encode(message, enc_hook=lambda array: array.tolist())


def derive_socket_key() -> bytes:
    return hashlib.sha256(f"calls {settings.SECRET_KEY}".encode()).digest()


@cache
def get_redis_client() -> Any:
    assert settings.REDIS_URL
    return redis.Redis.from_url(settings.REDIS_URL, socket_connect_timeout=2, socket_timeout=30)


def send_request(payload: bytes) -> bytes:
    """Send an encoded request, and return the encoded response."""
    if not Worker.filter_alive(Queue.INTERACTIVE).exists():
        raise Unavailable(NO_WORKER_MESSAGE)
    return _send_through_redis(payload) if settings.REDIS_URL else _send_through_socket(payload)


def _send_through_socket(payload: bytes) -> bytes:
    deadline = time.monotonic() + WORKER_START_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        for address in Worker.filter_alive(Queue.INTERACTIVE).exclude(address="").values_list("address", flat=True):
            try:
                connection = Client(address, authkey=derive_socket_key())
            except OSError, EOFError, AuthenticationError:
                continue
            try:
                with connection:
                    connection.send_bytes(payload)
                    if connection.poll(TIMEOUT_SECONDS):
                        return connection.recv_bytes()
            except OSError, EOFError:
                pass
            raise Unavailable(NO_RESPONSE_MESSAGE)
        time.sleep(0.1)
    raise Unavailable(NO_WORKER_MESSAGE)


def _send_through_redis(payload: bytes) -> bytes:
    client = get_redis_client()
    request_key = f"{REQUEST_LIST_KEY}:{new_key()}"
    try:
        # The payload has its own key with TTL `TIMEOUT_SECONDS`, so Redis deletes it when the caller times out.
        client.pipeline().set(request_key, payload, ex=TIMEOUT_SECONDS).lpush(REQUEST_LIST_KEY, request_key).execute()
        for _ in range(TIMEOUT_SECONDS // 2):
            response = client.brpop([f"{request_key}:reply"], timeout=2)
            if response:
                return bytes(response[1])
            if not Worker.filter_alive(Queue.INTERACTIVE).exists():
                break
        client.delete(request_key)
    except redis.RedisError as error:
        raise Unavailable(f"Redis cannot be reached: {error}") from None
    raise Unavailable(NO_RESPONSE_MESSAGE)
