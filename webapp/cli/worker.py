import importlib
import socket
from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer()


class QueueName(StrEnum):
    TRAIN = "train"
    INTERACTIVE = "interactive"


@app.command()
def worker(
    queue: Annotated[
        QueueName, typer.Option(help="train takes one run at a time. interactive detects, imports and evaluates.")
    ] = QueueName.TRAIN,
    device: Annotated[str, typer.Option(help="cpu, cuda:N for one GPU, or auto or cuda for all of them.")] = "auto",
    ping: Annotated[
        bool, typer.Option("--ping", help="Only check that such a worker is alive on this machine.")
    ] = False,
    supervised: Annotated[bool, typer.Option(hidden=True, help="Exit when standard input closes.")] = False,
) -> None:
    """Take jobs from the app that uses the same IMMLAB_HOME, database and broker."""
    from webapp.core.bootstrap import setup_django

    setup_django()
    if ping:
        return _require_live_worker(queue.value)
    # Import by name, because `webapp` must not depend on `worker`.
    importlib.import_module("worker.service").main(queue.value, device, supervised=supervised)


def _require_live_worker(queue: str) -> None:
    from webapp.core import database
    from webapp.core.errors import Unavailable
    from webapp.jobs.models import Worker

    if not (database.is_current() and Worker.filter_alive(queue).filter(host=socket.gethostname()).exists()):
        raise Unavailable(f"No {queue} worker is alive on this machine.")
