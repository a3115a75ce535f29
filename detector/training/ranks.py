"""Multi-process training: `launch_processes` starts one process for each rank, and each runs this module.

torchrun's rendezvous listens on every network interface. These processes meet through a file, and then use loopback.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import msgspec
from torch import distributed

from detector.cpu import get_cpu_count
from detector.device import resolve_device
from detector.errors import DetectorError, ErrorCode, TrainingError
from detector.event_log import EventTail
from detector.events import Listener, event_to_dict
from detector.recipe import Recipe
from detector.run_directory import EVENTS_FILE
from detector.training.group import ProcessGroup
from detector.training.process import TrainingProcess

POLL_SECONDS = 0.1
# The time for the main process to log a failure that another process met first.
FAILURE_LOG_TIMEOUT_SECONDS = 5
# The other processes wait while the main process validates.
PROCESS_GROUP_TIMEOUT = timedelta(hours=6)


class Job(msgspec.Struct):
    data_path: str
    output_directory: str
    recipe: dict[str, Any]
    uses_gpu: bool
    start_unix_time: float


class Failure(msgspec.Struct):
    message: str
    code: ErrorCode


def launch_processes(
    data_path: Path,
    recipe: Recipe,
    output_directory: Path,
    listener: Listener | None,
    should_stop: Callable[[], bool],
    start_time: float,
) -> None:
    """Train in `recipe.processes` child processes, and pass their events to `listener` until they exit."""
    uses_gpu = resolve_device(recipe.device, recipe.processes, rank=None) != "cpu"
    start_unix_time = time.time() - time.monotonic() + start_time
    job = Job(str(data_path), str(output_directory), recipe.model_dump(), uses_gpu, start_unix_time)
    tail = EventTail(output_directory / EVENTS_FILE)
    initial_seq = max((event.seq for event in tail), default=0)
    with ExitStack() as stack:
        rendezvous = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="immlab-")))
        (rendezvous / "job").write_bytes(msgspec.json.encode(job))
        ranks = range(recipe.processes)
        processes = [stack.enter_context(_start_process(rendezvous, rank, recipe.processes)) for rank in ranks]
        while True:
            exit_codes = [process.poll() for process in processes]
            if any(exit_codes):
                with suppress(subprocess.TimeoutExpired):
                    processes[0].wait(FAILURE_LOG_TIMEOUT_SECONDS)
            for event in tail:
                if listener and event.seq > initial_seq:
                    listener(event_to_dict(event))
            if any(exit_codes):
                raise _read_failure(rendezvous, output_directory, exit_codes)
            if None not in exit_codes:
                return
            if should_stop():
                (rendezvous / "stop").touch()
            time.sleep(POLL_SECONDS)


def _start_process(rendezvous: Path, rank: int, process_count: int) -> subprocess.Popen[bytes]:
    """Start a process that exits when its standard input is closed."""
    loopback = socket.if_indextoname(1)
    defaults = {"OMP_NUM_THREADS": str(max(1, get_cpu_count() // process_count))}
    env = defaults | dict(os.environ) | {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    command = [sys.executable, "-P", "-m", __name__, str(rendezvous), str(rank)]
    # In a new session it does not receive Ctrl-C, which would end it before it saves.
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=env, start_new_session=True)


def _read_failure(rendezvous: Path, output_directory: Path, exit_codes: list[int | None]) -> TrainingError:
    if any(code and code < 0 for code in exit_codes) or not (rendezvous / "failure").exists():
        return TrainingError(f"{output_directory}: a training process was killed, perhaps for lack of memory")
    failure = msgspec.json.decode((rendezvous / "failure").read_bytes(), type=Failure)
    return TrainingError(failure.message, code=failure.code)


def _write_failure(rendezvous: Path, rank: int, error: Exception) -> None:
    if isinstance(error, DetectorError):
        failure = Failure(str(error), error.code)
    else:
        traceback.print_exception(error)
        failure = Failure(traceback.format_exception_only(error)[0].strip(), ErrorCode.TRAINING_FAILED)
    path = rendezvous / f"failure-{rank}"
    path.write_bytes(msgspec.json.encode(failure))
    # The first failure is the cause. The other processes then fail only because that process has exited.
    with suppress(FileExistsError):
        (rendezvous / "failure").hardlink_to(path)


def _watch_parent_exit() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main(rendezvous: Path, rank: int) -> None:
    threading.Thread(target=_watch_parent_exit, daemon=True).start()
    job = msgspec.json.decode((rendezvous / "job").read_bytes(), type=Job)
    recipe = Recipe.model_validate(job.recipe)
    start_time = time.monotonic() - (time.time() - job.start_unix_time)
    try:
        # Control messages use gloo on the CPU, so that they never synchronise a GPU.
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if job.uses_gpu else "gloo",
            timeout=PROCESS_GROUP_TIMEOUT,
            world_size=recipe.processes,
            rank=rank,
            store=distributed.FileStore(str(rendezvous / "store")),
        )
        group = ProcessGroup(rank, recipe.processes)
        should_stop = (rendezvous / "stop").exists
        TrainingProcess(
            Path(job.data_path), recipe, Path(job.output_directory), group, None, should_stop, start_time
        ).run()
    except Exception as error:
        _write_failure(rendezvous, rank, error)
        os._exit(1)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
