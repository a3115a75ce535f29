"""The Celery app and its broker. The web process sends a single task, by name."""

import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from django.conf import settings
from filelock import FileLock

if TYPE_CHECKING:
    from celery import Celery

log = logging.getLogger(__name__)

TASK = "immlab.take_job"
REDIS_TIMEOUTS = {"socket_connect_timeout": 2, "socket_timeout": 10}
_publish_executor = ThreadPoolExecutor(1, "broker")


def get_broker_url() -> str:
    return settings.REDIS_URL or f"sqla+sqlite:///{quote(str(_get_broker_file()))}"


@cache
def get_celery_app() -> Celery:
    from celery import Celery

    app = Celery("immlab", broker=get_broker_url(), fixups=[])
    app.conf.update(
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options=REDIS_TIMEOUTS if settings.REDIS_URL else {},
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    return app


def notify_worker(queue: str) -> None:
    """Notify a worker of a new job in `queue`. A background thread sends the message, so no request blocks."""
    _publish_executor.submit(_publish, queue)


def _publish(queue: str) -> None:
    app = get_celery_app()
    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            app.send_task(TASK, queue=queue, connection=connection)
    except Exception as error:
        # Nothing is lost: the job is in the database, and an idle worker publishes it again.
        log.warning("Publishing to the broker failed: %s", error)


def prepare(queues: list[str]) -> None:
    """Create the embedded broker's tables and queues under a lock, because concurrent creation would fail."""
    if settings.REDIS_URL:
        return
    with FileLock(settings.HOME / "tmp" / "broker.lock"), get_celery_app().connection_for_write() as connection:
        for queue in queues:
            connection.default_channel.queue_declare(queue)
        with closing(sqlite3.connect(_get_broker_file(), timeout=30)) as database:
            database.execute("PRAGMA journal_mode=WAL")


def delete_delivered_messages() -> None:
    """Delete delivered messages from the embedded broker, which kombu never does."""
    if not settings.REDIS_URL:
        with closing(sqlite3.connect(_get_broker_file(), timeout=30)) as database, database:
            database.execute("DELETE FROM kombu_message WHERE NOT visible")


def _get_broker_file() -> Path:
    # Each poll takes a write lock, so the embedded broker does not share the app's database file.
    return Path(settings.HOME, "broker.sqlite3")
