"""Child processes that never outlive their parent: each exits when the pipe on its standard input closes."""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

log = logging.getLogger(__name__)

MIN_RESTART_INTERVAL_SECONDS = 2
# Matches the command's own "Error: ...", or the exception line of a traceback.
ERROR_LINE = re.compile(r"^(?:Error: (.+)|([\w.]+(?:Error|Exception): .+))", re.MULTILINE)


def start_module(module: str, *arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    # -P prevents a directory in the user's working directory from shadowing one of our packages.
    # In a new session the child does not receive Ctrl-C, so the parent controls the shutdown order.
    command = [sys.executable, "-P", "-m", module, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)


def kill_tree(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    if process.stdin:
        process.stdin.close()


def extract_last_error(output: str) -> str:
    """Return the last error in a process's output. It need not be the last line: CUDA appends debugging hints."""
    matches = ERROR_LINE.findall(output)
    return ("".join(matches[-1]) if matches else output.strip().rpartition("\n")[2]).strip()


def watch_parent_exit(callback: Callable[[], object]) -> None:
    def wait_for_eof() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        callback()

    threading.Thread(target=wait_for_eof, daemon=True).start()


class ShutdownFlag:
    """Records SIGINT or SIGTERM as a shutdown request. SIGINT after a request exits the process at once."""

    def __init__(self) -> None:
        self.is_requested = False
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, self._handle_signal)

    def request(self) -> None:
        self.is_requested = True

    def _handle_signal(self, signal_number: int, _: object) -> None:
        if self.is_requested and signal_number == signal.SIGINT:
            os._exit(128 + signal_number)
        self.request()


class SupervisedProcess:
    """A Python module in a subprocess, which the parent restarts if it exits."""

    def __init__(self, module: str, *arguments: str) -> None:
        self.command = (module, *arguments)
        self._start()

    def restart_if_exited(self) -> None:
        if self.process.poll() is not None and time.monotonic() - self._start_time > MIN_RESTART_INTERVAL_SECONDS:
            log.warning("%s exited with status %s; restarting it", " ".join(self.command), self.process.returncode)
            kill_tree(self.process)
            self._start()

    def request_exit(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def join(self, timeout: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        kill_tree(self.process)

    def _start(self) -> None:
        self.process = start_module(*self.command)
        self._start_time = time.monotonic()
