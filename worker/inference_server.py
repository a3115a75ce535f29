"""Serves `webapp.jobs.rpc.call_worker`. It is a separate process, so that no job holds its threads or its GIL."""

import logging
import operator
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from multiprocessing import AuthenticationError
from multiprocessing.connection import Listener
from pathlib import Path

import msgspec
import redis
from django.conf import settings
from django.db import close_old_connections

from detector.errors import DetectorError
from webapp.core.bootstrap import setup_django
from webapp.core.processes import watch_parent_exit

log = logging.getLogger("worker.inference_server")

THREAD_COUNT = 4


def handle_request(payload: bytes) -> bytes:
    """Decode a request, run its handler, and return the encoded `Success` or `Failure`."""
    from webapp.jobs.rpc import Failure, Success, encode_message
    from worker.registry import RPC_HANDLERS

    try:
        request = msgspec.msgpack.decode(payload, type=reduce(operator.or_, RPC_HANDLERS))
        return encode_message(Success(RPC_HANDLERS[type(request)](request)))
    except Exception as error:
        if not isinstance(error, DetectorError):
            log.exception("An RPC request failed")
        return encode_message(Failure.from_exception(error))


def _serve_socket_request(listener: Listener) -> None:
    with suppress(OSError, EOFError, AuthenticationError), listener.accept() as connection:
        payload = connection.recv_bytes()
        close_old_connections()
        connection.send_bytes(handle_request(payload))


def _serve_redis_request() -> None:
    from webapp.jobs.rpc import REQUEST_LIST_KEY, TIMEOUT_SECONDS, get_redis_client

    client = get_redis_client()
    try:
        popped = client.brpop([REQUEST_LIST_KEY], timeout=10)
        if popped and (payload := client.getdel(popped[1])):
            close_old_connections()
            response_key = popped[1] + b":reply"
            response = handle_request(payload)
            client.pipeline().lpush(response_key, response).expire(response_key, TIMEOUT_SECONDS).execute()
    except redis.RedisError:
        time.sleep(1)


def _serve_forever(serve_request: Callable[[], None]) -> None:
    while True:
        serve_request()


def main(socket_path: str) -> None:
    parent_exited = threading.Event()
    watch_parent_exit(parent_exited.set)
    setup_django()
    from webapp.jobs.rpc import derive_socket_key
    from worker.registry import load_tasks

    load_tasks()
    serve_request: Callable[[], None] = _serve_redis_request
    if not settings.REDIS_URL:
        Path(socket_path).unlink(missing_ok=True)
        serve_request = partial(_serve_socket_request, Listener(socket_path, backlog=128, authkey=derive_socket_key()))
        Path(socket_path).chmod(0o600)
    for _ in range(THREAD_COUNT):
        threading.Thread(target=_serve_forever, args=[serve_request], daemon=True).start()
    parent_exited.wait()
    if socket_path:
        Path(socket_path).unlink(missing_ok=True)
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1])
