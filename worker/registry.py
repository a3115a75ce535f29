"""Maps each job model to its task and each RPC request type to its handler. The modules in `worker.tasks` register."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from webapp.jobs.models import Job
from webapp.jobs.rpc import Request
from worker import tasks

JOB_TASKS: dict[type[Job], Callable[..., None]] = {}
RPC_HANDLERS: dict[type[Request[Any]], Callable[[Any], Any]] = {}


def register_job_task[F: Callable[..., None]](model: type[Job]) -> Callable[[F], F]:
    """Register the task for a job model. It receives an `Attempt`, and must be idempotent, as a crash reruns it."""

    def register(function: F) -> F:
        JOB_TASKS[model] = function
        return function

    return register


def register_rpc_handler[F: Callable[[Any], Any]](request_type: type[Request[Any]]) -> Callable[[F], F]:
    """Register the handler for a request type. It receives the request, and may run on several threads at once."""

    def register(function: F) -> F:
        RPC_HANDLERS[request_type] = function
        return function

    return register


def load_tasks() -> None:
    for module in pkgutil.iter_modules(tasks.__path__):
        importlib.import_module(f"{tasks.__name__}.{module.name}")
