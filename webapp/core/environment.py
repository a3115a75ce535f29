"""Reads the IMMLAB_* variables. An invalid value stops start-up with an error that names the variable."""

import os
import secrets
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, urlsplit

import dj_database_url
from filelock import FileLock

from detector.errors import InputError
from detector.storage import replace_atomically

SQLITE_FILE = "immlab.sqlite3"


def write_private_file(file: Path, text: str) -> None:
    """Write `file` atomically, with mode 0600."""
    with replace_atomically(file) as temporary_file:
        temporary_file.touch(0o600)
        temporary_file.write_text(text)


def prepare_home(home: Path) -> Path:
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / "tmp").mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise InputError(f"{home}: cannot keep files here ({error.strerror}); set IMMLAB_HOME") from None
    return home


def load_secret_key(home: Path) -> str:
    file = home / "secret_key"
    if not file.exists():
        with FileLock(home / "tmp" / "secret_key.lock"):
            if not file.exists():  # Another process may have created it before the lock was acquired.
                write_private_file(file, secrets.token_urlsafe(50))
    return file.read_text().strip()


def parse_database(home: Path) -> dict[str, Any]:
    url = os.environ.get("IMMLAB_DATABASE_URL")
    if not url:
        file = home / SQLITE_FILE
        if not file.exists():
            file.touch(0o600)  # It holds sessions, and other users may have access to the home directory.
        return {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": file,
            "CONN_MAX_AGE": None,
            # Without IMMEDIATE, a transaction that reads and then writes fails instead of waiting for the lock.
            "OPTIONS": {
                "transaction_mode": "IMMEDIATE",
                "timeout": 30,
                "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL",
            },
        }
    try:
        if urlsplit(url).scheme not in ("postgres", "postgresql"):
            raise ValueError
        parsed: dict[str, Any] = dict(dj_database_url.parse(url, conn_max_age=60, conn_health_checks=True))
    except ValueError:
        raise InputError("IMMLAB_DATABASE_URL must look like postgresql://user:password@host:5432/name") from None
    return parsed | {"OPTIONS": {"connect_timeout": 5} | parsed.get("OPTIONS", {})}


def parse_redis_url() -> str | None:
    url = os.environ.get("IMMLAB_BROKER_URL")
    if url and not url.startswith(("redis://", "rediss://")):
        raise InputError("IMMLAB_BROKER_URL must look like redis://:password@host:6379/0")
    if (
        url and url.startswith("rediss://") and "ssl_cert_reqs=" not in url
    ):  # By default Celery accepts any certificate.
        return f"{url}{'&' if '?' in url else '?'}ssl_cert_reqs=required"
    return url or None


def parse_public_url() -> SplitResult | None:
    text = os.environ.get("IMMLAB_URL")
    if not text:
        return None
    url = urlsplit(text.rstrip("/"))
    if url.scheme not in ("http", "https") or not url.hostname or url.path:
        raise InputError(f"IMMLAB_URL must look like https://lab.example.org, not {text!r}")
    return url


def parse_list(name: str, separator: str = ",") -> list[str]:
    return [item.strip() for item in os.environ.get(name, "").split(separator) if item.strip()]


def parse_networks(name: str, default: list[str]) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(item, strict=False) for item in parse_list(name) or default]
    except ValueError:
        raise InputError(f"{name} must look like 10.0.0.5,172.18.0.0/16, not {os.environ[name]!r}") from None


def parse_positive_int(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"{name} must be an integer of at least 1, not {text!r}")
    return int(text)
