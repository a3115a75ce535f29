"""A real `immlab serve`, for the tests and the soak script."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import httpx2
import psutil

from tests.helpers import find_free_port, wait_until


class Stack:
    def __init__(self, home, env=None, options=(), program=(sys.executable, "-m", "webapp.cli")):
        self.home = home
        self.options = options
        self.program = program
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        inherited_variables = {name: value for name, value in os.environ.items() if not name.startswith("DJANGO_")}
        self.env = inherited_variables | {"IMMLAB_HOME": str(home)} | (env or {})
        self.log = home.with_suffix(".log")
        self.processes = []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.stop()
            raise

    def __exit__(self, *_):
        self.stop()

    def spawn(self, *arguments):
        with self.log.open("ab") as log:
            command = [*self.program, *arguments]
            process = subprocess.Popen(command, env=self.env, cwd=self.home.parent, stdout=log, stderr=log)
        self.processes.append(process)
        return process

    def start(self):
        self.server = self.spawn("serve", "--no-browser", "--port", str(self.port), *self.options)
        self.api = httpx2.Client(base_url=self.url, timeout=120, trust_env=False)
        wait_until(self._is_responding, what="the server")
        self.token = (self.home / "token").read_text()
        self.sign_in_url = f"{self.url}/login/link?token={self.token}"
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.api.headers.update(self.headers)
        return self

    def stop(self):
        descendants = self.list_processes()
        for process in self.processes:
            process.send_signal(signal.SIGINT)
        for process in self.processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(60)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def list_processes(self, *arguments):
        """Return this stack's processes and their descendants whose command line contains all of `arguments`."""
        processes = []
        for root in self.processes:
            if root.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    processes += [psutil.Process(root.pid), *psutil.Process(root.pid).children(recursive=True)]
        return [process for process in processes if set(arguments) <= set(_read_command_line(process))]

    def get(self, path, /, **parameters):
        return self.api.get(path, params=parameters or None).raise_for_status().json()

    def post(self, path, /, **body):
        response = self.api.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def wait(self, path, status, seconds=300):
        """Wait until the resource at `path` has `status`, and return its JSON."""

        def poll_status():
            response = self.get(path)
            assert response["status"] != "failed" or status == "failed", response
            return response["status"] == status and response

        return wait_until(poll_status, seconds, f"{path} to be {status}")

    def add_dataset(self, directory):
        dataset = self.post("/api/datasets", path=str(directory))["id"]
        self.wait(f"/api/datasets/{dataset}", "ready")
        return dataset

    def launch(self, dataset, values, recipe="default"):
        """Launch a run, and return its API path."""
        return f"/api/runs/{self.post('/api/runs', dataset=dataset, recipe=recipe, set=values)['id']}"

    def fetch_events(self, run):
        events = []
        has_more = True
        while has_more:
            response = self.get(f"{run}/events", after=events[-1]["seq"] if events else 0)
            events += response["events"]
            has_more = response["more"]
        return events

    def _is_responding(self):
        assert self.server.poll() is None, self.log.read_text()
        try:
            return self.api.get("/healthz").is_success
        except httpx2.TransportError:
            return False


def _read_command_line(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []
