"""Implements `immlab serve`: the web server in this process, and one child worker for each queue."""

import errno
import socket
import threading
import time
import webbrowser
from pathlib import Path

from django.conf import settings
from django.contrib.auth.tokens import default_token_generator
from django.contrib.sessions.backends.db import SessionStore
from django.urls import reverse

from detector.errors import InputError
from webapp.accounts.owner import LINK_MAX_AGE_SECONDS, create_link_key, ensure_owner
from webapp.core import database, disk
from webapp.core.processes import ShutdownFlag, SupervisedProcess
from webapp.jobs import broker
from webapp.jobs.models import Queue, Worker, list_job_models
from webapp.server.wsgi import create_web_server

WORKER_START_TIMEOUT_SECONDS = 30
WORKER_EXIT_TIMEOUT_SECONDS = 40


def serve(host: str, port: int, *, open_browser: bool, start_workers: bool) -> None:
    shutdown = ShutdownFlag()
    listener = _create_listener(host, port)
    _prepare_home()
    owner, _ = ensure_owner()
    queues = Queue.values if start_workers else []
    children = [SupervisedProcess("webapp.cli", "worker", "--queue", queue, "--supervised") for queue in queues]
    try:
        server = create_web_server(listener)
        link_url = _build_base_url(host, listener) + reverse("accounts:link")
        _get_link_file().write_text(link_url)
        _wait_for_workers(children, shutdown)
        print(f"immlab keeps its files in {settings.HOME}. Ctrl-C stops it. {build_login_message()}", flush=True)
        threading.Thread(target=server.run, daemon=True).start()
        if open_browser:
            # Other users can read a browser's command line, so it gets a single-use link.
            single_use_url = f"{link_url}?once={default_token_generator.make_token(owner)}"
            threading.Thread(target=webbrowser.open, args=[single_use_url], daemon=True).start()
        while not shutdown.is_requested:
            for child in children:
                child.restart_if_exited()
            time.sleep(0.2)
    finally:
        for child in children:
            child.request_exit()
        for child in children:
            child.join(WORKER_EXIT_TIMEOUT_SECONDS)


def build_login_message() -> str:
    if not _get_link_file().exists():
        raise InputError(f"{settings.HOME}: no server has run here; start one with immlab serve, or set IMMLAB_HOME")
    return (
        f"Sign in at\n\n  {_get_link_file().read_text()}?key={create_link_key()}\n\n"
        f"The link works for {LINK_MAX_AGE_SECONDS // 60} minutes, and `immlab link` prints another."
    )


def _get_link_file() -> Path:
    return Path(settings.HOME, "tmp", "link")


def _prepare_home() -> None:
    database.migrate()
    broker.prepare(Queue.values)
    SessionStore.clear_expired()
    disk.finish_discarding()
    for name in ("cache", *(model.parent_directory_name for model in list_job_models())):
        (settings.HOME / name).mkdir(mode=0o700, exist_ok=True)


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = "the port is in use; choose another with --port" if error.errno == errno.EADDRINUSE else error.strerror
        raise InputError(f"Cannot listen on {host}:{port}: {cause}") from None


def _build_base_url(host: str, listener: socket.socket) -> str:
    if settings.PUBLIC_URL:
        return str(settings.PUBLIC_URL.geturl())
    name = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}.get(host, host)
    if ":" in name:
        name = f"[{name}]"
    return f"http://{name}:{listener.getsockname()[1]}"


def _wait_for_workers(children: list[SupervisedProcess], shutdown: ShutdownFlag) -> None:
    """Wait until each worker has registered or exited, so that the first page does not report a missing worker."""
    deadline = time.monotonic() + WORKER_START_TIMEOUT_SECONDS
    for child in children:
        worker_rows = Worker.objects.filter(host=socket.gethostname(), pid=child.process.pid)
        while not (worker_rows.exists() or shutdown.is_requested):
            if child.process.poll() is not None or time.monotonic() > deadline:
                break
            time.sleep(0.05)
