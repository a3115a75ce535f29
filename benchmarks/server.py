"""Starts `immlab serve` on loopback with a separate IMMLAB_HOME, and signs Chromium in to it."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from playwright.sync_api import Page, sync_playwright

from benchmarks.common import IMMLAB, create_scratch_directory


@dataclass
class Server:
    home: Path
    api: httpx2.Client

    def get(self, path: str, **query: Any) -> Any:
        return self.api.get(path, params=query or None).raise_for_status().json()

    def post(self, path: str, /, **body: object) -> Any:
        return self.api.post(path, json=body).raise_for_status().json()

    def wait_for_job(self, path: str, poll_seconds: float = 0.2) -> Any:
        """Poll the job at `path` until it ends, and return the last response. Exit if the job failed."""
        while (job := self.get(path))["status"] in ("importing", "queued", "running"):
            time.sleep(poll_seconds)
        if job["status"] == "failed":
            sys.exit(str(job))
        return job

    def detect(self, run: int, image: Path) -> None:
        self.api.post(f"/api/runs/{run}/detect", files={"image": image.read_bytes()}).raise_for_status()

    def download(self, path: str) -> bytes:
        return self.api.get(path).raise_for_status().content

    def add_dataset(self, directory: Path) -> int:
        return self.wait_for_job(f"/api/datasets/{self.post('/api/datasets', path=str(directory))['id']}")["id"]


@contextmanager
def start_server(home: Path | None = None, extra_workers: int = 0) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with create_scratch_directory() as directory, (directory / "log").open("w") as log:
        home = (home or directory / "home").absolute()

        def spawn(*arguments: str) -> subprocess.Popen[bytes]:
            env = os.environ | {"IMMLAB_HOME": str(home)}
            return subprocess.Popen([*IMMLAB, *arguments], env=env, stdout=log, stderr=log)

        processes = [spawn("serve", "--no-browser", "--port", str(port))]
        transport = httpx2.HTTPTransport(retries=8)  # Connections fail while the server starts.
        try:
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, timeout=600) as api:
                api.get("/healthz")
                api.headers["Authorization"] = f"Bearer {(home / 'token').read_text()}"
                processes += [spawn("worker", "--queue", "train") for _ in range(extra_workers)]
                yield Server(home, api)
        finally:
            for process in processes:
                process.send_signal(signal.SIGINT)
                process.wait()


@contextmanager
def open_signed_in_page(server: Server, **options: Any) -> Iterator[Page]:
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        defaults = {"base_url": str(server.api.base_url), "viewport": {"width": 1440, "height": 900}}
        page = browser.new_page(**defaults | options)
        page.set_default_timeout(600_000)
        page.goto(f"/login/link?token={(server.home / 'token').read_text()}")
        yield page
