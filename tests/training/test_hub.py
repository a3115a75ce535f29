"""The first download of a backbone, from a local mock of the hub."""

import http.server
import json
import os
import socket
import subprocess
import threading
import time

import huggingface_hub
import pytest
from huggingface_hub import constants

from detector.errors import InputError
from detector.model.pretrained import find_weights
from tests.helpers import find_free_port
from tests.training.conftest import read_events, read_summary
from tests.training.test_resume import build_command

BACKBONE = "test_efficientnet.r160_in1k"


@pytest.fixture
def hub_url(toy_backbone):
    """Serve a weights file. The first path segment selects a failure: `hanging`, `xet` or a status code."""
    content = toy_backbone.read_bytes()
    test_ended = threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            mode = self.path.split("/")[1]
            if mode == "hanging":
                test_ended.wait()
            headers = {"ETag": '"1"', "X-Repo-Commit": "0" * 40, "Content-Length": len(content)}
            if mode == "xet":
                headers |= {"X-Xet-Hash": "1" * 64, "X-Xet-Refresh-Route": f"{url}/token"}
            self.send_headers(int(mode) if mode.isdecimal() else 200, headers)

        def do_GET(self):
            if self.path == "/token":
                token = {"casUrl": f"{url}/400", "accessToken": "token", "exp": int(time.time()) + 3600}
                headers = {"X-Xet-Cas-Url": token["casUrl"], "X-Xet-Access-Token": "token"}
                self.send_headers(200, headers | {"X-Xet-Token-Expiration": token["exp"]})
                self.wfile.write(json.dumps(token).encode())
            elif self.path.startswith("/400"):
                self.send_headers(400, {"Content-Length": 0})
            else:
                self.do_HEAD()
                test_ended.wait(1)
                self.wfile.write(content)

        def send_headers(self, status, headers):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield url
        test_ended.set()
        server.shutdown()


@pytest.fixture
def download_from(monkeypatch, tmp_path):
    """Return a function that downloads the backbone from an endpoint into an empty cache, without token or proxy."""
    for name in [name for name in os.environ if name.upper().endswith(("_PROXY", "_HUB_TOKEN", "HF_TOKEN"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_XET_CACHE", str(tmp_path / "xet"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)

    def download(endpoint):
        url_template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        huggingface_hub.close_session()  # A session reads the proxy variables once.
        return find_weights(BACKBONE)

    yield download
    huggingface_hub.close_session()


@pytest.mark.slow
def test_a_download_shows_progress_and_the_command_prints_only_our_messages(hub_url, shapes, toy, tmp_path):
    variables = {"HF_ENDPOINT": hub_url, "HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_DISABLE_XET": "1"}
    variables |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], str(10**9))
    arguments = build_command(shapes, tmp_path / "run", toy | {"backbone": BACKBONE})
    result = subprocess.run(arguments, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert any(
        event["name"] == "downloading the backbone" and event["done"]
        for event in read_events(tmp_path / "run", "phase")
    )
    assert read_summary(tmp_path / "run")["steps"] == 8
    expected_prefixes = (
        "horizontal_flip=",
        "Training on",
        "step ",
        "predictor",
        "The dataset",
        "Downloading",
        *"012345",
    )
    assert [line for line in result.stderr.splitlines() if not line.strip().startswith(expected_prefixes)] == []


@pytest.mark.parametrize(
    ("mode", "expected_message"),
    [("401", "answered 401. Set HF_TOKEN"), ("403", "answered 403"), ("xet", "400.*HF_HUB_DISABLE_XET=1")],
)
def test_a_failing_hub_gives_an_input_error(hub_url, download_from, mode, expected_message):
    with pytest.raises(InputError, match=expected_message):
        download_from(f"{hub_url}/{mode}")


def test_a_hanging_or_absent_hub_is_not_retried(hub_url, download_from, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.3)
    for endpoint in (f"{hub_url}/hanging", f"http://127.0.0.1:{find_free_port()}"):
        with pytest.raises(InputError, match="cannot be reached"):
            download_from(endpoint)


def test_a_rejected_token_is_named_but_not_shown(hub_url, download_from, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(InputError, match="Correct or unset HF_TOKEN") as raised:
        download_from(f"{hub_url}/401")
    assert "hf_expired" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["socks5", "socks4"])
def test_a_failing_socks_proxy_gives_an_input_error(hub_url, download_from, monkeypatch, scheme):
    def reply_with_garbage():
        connection, _ = listener.accept()
        with connection:
            connection.recv(1024)
            connection.sendall(b"not SOCKS")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        if scheme == "socks5":  # httpx2 rejects socks4 without connecting.
            threading.Thread(target=reply_with_garbage, daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://user:secret@127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(InputError, match="ALL_PROXY") as raised:
            download_from(hub_url)
    assert "secret" not in str(raised.value)
