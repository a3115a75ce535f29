"""PostgreSQL and Redis servers that a test starts on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import redis

from tests.helpers import find_free_port, wait_until

PASSWORD = "onlyForTests1"


def find_postgres_directory():
    """Return the directory of initdb, which is not on PATH on Debian, or None."""
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return initdb and Path(initdb).resolve().parent


def create_certificate(directory):
    """Write a self-signed certificate for 127.0.0.1, and return its file and its key's file."""
    certificate = directory / "certificate.pem"
    key = directory / "key.pem"
    command = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


class Redis:
    def __init__(self, *options):
        self.port = find_free_port()
        self.options = options
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self.process = subprocess.Popen([*command, *self.options, "--requirepass", PASSWORD], stdout=subprocess.DEVNULL)
        wait_until(self._is_responding, what="Redis")
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _is_responding(self):
        try:
            with redis.Redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


class Postgres:
    def __init__(self):
        self.port = find_free_port()
        self.url = f"postgresql://immlab:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self.user = "postgres" if os.geteuid() == 0 else None  # PostgreSQL does not run as root.

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="immlab-postgres-"))
        (self.directory / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.directory, self.user)
        self.run("initdb", "-D", "data", "-U", "immlab", "-E", "UTF8", "-A", "md5", "--pwfile", "password", "--no-sync")
        return self.start()

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.directory)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -F"
        self.run("pg_ctl", "start", "-D", "data", "-o", options, "-l", "log", "--wait")
        psycopg.connect(self.url).close()
        return self

    def kill(self):
        self.run("pg_ctl", "stop", "-D", "data", "-m", "immediate")

    def run(self, program, *arguments):
        command = [find_postgres_directory() / program, *arguments]
        subprocess.run(command, cwd=self.directory, user=self.user, stdout=subprocess.DEVNULL, check=True)
