"""Drives the system's Firefox through WebDriver BiDi. Playwright sends commands that Firefox ESR does not support."""

import itertools
import json
import subprocess
from contextlib import contextmanager, suppress

from websockets.sync.client import connect

from tests.helpers import find_free_port, wait_until


class Firefox:
    """Controls one tab. `problems` collects its console errors and uncaught exceptions."""

    def __init__(self, socket):
        self.socket = socket
        self.request_ids = itertools.count()
        self.problems = []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        request_id = next(self.request_ids)
        self.socket.send(json.dumps({"id": request_id, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(120))).get("id") != request_id:
            if message["params"].get("level") == "error":
                self.problems.append(message["params"]["text"])
        if message["type"] == "error":
            raise RuntimeError(f"{method}: {message['message']}")
        return message["result"]

    def goto(self, url):
        self.send("browsingContext.navigate", context=self.tab, url=url, wait="complete")

    def wait_for_expression(self, expression):
        """Poll a JavaScript expression, and return its first truthy value as a BiDi RemoteValue."""

        def evaluate_expression():
            with suppress(RuntimeError):  # Evaluation fails during a navigation.
                call = {"expression": f"({expression}) || null", "target": {"context": self.tab}, "awaitPromise": False}
                result = self.send("script.evaluate", **call).get("result", {"type": "null"})
                return result["type"] != "null" and result

        return wait_until(evaluate_expression, what=expression)

    def find_element(self, selector, text=""):
        predicate = f"node => node.textContent.includes({json.dumps(text)}) && node.checkVisibility()"
        return self.wait_for_expression(f"[...document.querySelectorAll({json.dumps(selector)})].find({predicate})")

    def click(self, selector, text=""):
        target = {"sharedId": self.find_element(selector, text)["sharedId"]}
        scroll_call = {"functionDeclaration": "node => node.scrollIntoView({block: 'center'})", "arguments": [target]}
        self.send("script.callFunction", **scroll_call, target={"context": self.tab}, awaitPromise=False)
        move_action = {"type": "pointerMove", "x": 0, "y": 0, "origin": {"type": "element", "element": target}}
        actions = [move_action, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}]
        self.send(
            "input.performActions", context=self.tab, actions=[{"type": "pointer", "id": "mouse", "actions": actions}]
        )

    def choose_file(self, selector, file):
        file_input = self.wait_for_expression(
            f"document.readyState === 'complete' && document.querySelector({json.dumps(selector)})"
        )
        self.send("input.setFiles", context=self.tab, element={"sharedId": file_input["sharedId"]}, files=[str(file)])


@contextmanager
def launch_firefox(executable, profile_directory):
    port = find_free_port()
    profile_directory.mkdir()
    command = [
        executable,
        "--headless",
        "--no-remote",
        "--profile",
        profile_directory,
        "--remote-debugging-port",
        str(port),
    ]

    def try_connect():
        with suppress(OSError):
            return connect(f"ws://127.0.0.1:{port}/session", proxy=None)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            with wait_until(try_connect, what="Firefox") as socket:
                yield Firefox(socket)
        finally:
            process.terminate()
