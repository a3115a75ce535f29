"""Edge cases of the web server and the broker: a TLS proxy, a full disk, outages and unusual settings."""

import http.client
import json
import re
import shutil
import socket
import ssl
import tempfile
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from django.db import OperationalError, connection
from kombu.exceptions import OperationalError as BrokerError
from waitress import wasyncore

from tests.helpers import find_free_port
from tests.services import PASSWORD, Redis, create_certificate
from tests.stack import Stack
from webapp.accounts.owner import ensure_owner
from webapp.core import disk, environment
from webapp.jobs import broker
from webapp.server.wsgi import create_web_server

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@contextmanager
def run_tls_proxy(port, backend_port, certificate, key):
    class ProxyHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            headers = dict(self.headers) | {"X-Forwarded-Proto": "https", "X-Forwarded-For": self.client_address[0]}
            with closing(http.client.HTTPConnection("127.0.0.1", backend_port)) as upstream:
                upstream.request(self.command, self.path, body, headers)
                response = upstream.getresponse()
                self.send_response_only(response.status)
                for header in response.getheaders():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(response.read())

        do_POST = do_GET

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", port), ProxyHandler) as proxy:
        proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield
        proxy.shutdown()


@needs_openssl
@pytest.mark.slow
def test_login_works_behind_a_tls_proxy_and_other_peers_are_not_trusted(tmp_path):
    certificate, key = create_certificate(tmp_path)
    port = find_free_port()
    url = f"https://127.0.0.1:{port}"
    with (
        Stack(tmp_path / "home", {"IMMLAB_URL": url}, ["--no-workers"]) as stack,
        run_tls_proxy(port, stack.port, certificate, key),
        httpx2.Client(base_url=url, verify=ssl.create_default_context(cafile=certificate), trust_env=False) as browser,
    ):

        def submit(page, action, **fields):
            csrf = re.search(r'name="csrfmiddlewaretoken" value="(\w+)', browser.get(page).text)[1]
            return browser.post(action, data=fields | {"csrfmiddlewaretoken": csrf}, headers={"Origin": url})

        browser.get(re.search(rf"{url}/login/link\S+", stack.log.read_text())[0])
        submit("/account", "/account/password", new_password1=PASSWORD, new_password2=PASSWORD)
        browser.cookies.clear()
        assert browser.get("/api/runs").status_code == 401
        assert submit("/login", "/login", username="owner", password=PASSWORD).status_code == 302
        response = browser.get("/api/runs")
        assert (response.status_code, "Strict-Transport-Security" in response.headers) == (200, True)
        assert all(cookie.secure for cookie in browser.cookies.jar)

        assert stack.api.get("/api/runs").status_code == 301
        with httpx2.Client(transport=httpx2.HTTPTransport(local_address="127.0.0.2"), trust_env=False) as other:
            rejected = other.get(f"{stack.url}/api/runs", headers=stack.headers | {"X-Forwarded-Proto": "https"})
        assert rejected.json() == {
            "detail": "If 127.0.0.2 is this server's proxy, add it to IMMLAB_TRUSTED_PROXIES.",
            "code": "forbidden",
        }


@pytest.fixture
def server_client(transactional_db, monkeypatch):
    """A client of the production server, which runs in this process."""
    monkeypatch.setattr(tempfile, "tempdir", tempfile.tempdir)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = create_web_server(listener)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    headers = {"Authorization": f"Bearer {ensure_owner()[1]}"}
    with httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False) as client:
        yield client
    server.task_dispatcher.shutdown()
    server.trigger.pull_trigger(lambda: wasyncore.close_all(server._map))
    thread.join()


def test_an_upload_that_exceeds_the_free_space_gets_503(server_client, monkeypatch):
    monkeypatch.setattr(disk, "_get_free_bytes", lambda: 30 << 20)
    for body in (bytes(20 << 20), iter([bytes(1 << 20)] * 30)):
        response = server_client.post("/api/runs/1/detect", content=body)
        assert (response.status_code, "disk is too full" in response.json()["detail"]) == (503, True)
    assert server_client.post("/api/runs/1/detect", files={"image": bytes(5 << 20)}).status_code == 404


def test_an_oversized_upload_gets_a_json_error_before_it_is_sent(server_client):
    with closing(http.client.HTTPConnection("127.0.0.1", server_client.base_url.port, timeout=60)) as http_connection:
        http_connection.request(
            "POST", "/api/datasets/upload", headers=dict(server_client.headers) | {"Content-Length": str(65 << 30)}
        )
        response = http_connection.getresponse()
        assert (response.status, json.load(response)) == (
            413,
            {"detail": "An upload may hold 64 GB (IMMLAB_MAX_UPLOAD_GB).", "code": "too_large"},
        )


def test_every_api_error_has_a_detail_and_a_code(client):
    responses = [
        client.get("/api/nothing"),
        client.put("/api/runs"),
        client.post("/api/runs", {"name": "a" * (30 << 20)}, content_type="application/json"),
    ]
    assert [response.status_code for response in responses] == [404, 405, 413]
    assert all(response.json()["detail"] for response in responses)
    assert [response.json()["code"] for response in responses] == ["not_found", "method_not_allowed", "too_large"]


@pytest.mark.parametrize("table", ["django_session", "runs_run"])
def test_a_database_outage_is_named_by_pages_and_the_api(client, table):
    def raise_outage(execute, sql, *rest):
        if table in sql:
            raise OperationalError("connection refused")
        return execute(sql, *rest)

    with connection.execute_wrapper(raise_outage):
        api = client.get("/api/runs")
        page = client.get("/runs")
    assert (api.status_code, page.status_code) == (503, 503)
    assert api.json()["detail"] in page.text


@pytest.fixture
def new_celery_app():
    """Return a function that builds a Celery app from the current settings, bypassing the cached one."""
    return broker.get_celery_app.__wrapped__


def test_the_embedded_broker_accepts_any_home_name(settings, tmp_path, new_celery_app):
    settings.HOME = tmp_path / "a%20b;c?d#e f"
    settings.HOME.mkdir()
    with new_celery_app().connection_for_write() as broker_connection:
        broker_connection.default_channel.queue_declare("train")
    assert [path.name for path in tmp_path.rglob("*")] == [settings.HOME.name, "broker.sqlite3"]


@needs_openssl
@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs Redis")
@pytest.mark.slow
def test_redis_over_tls_must_show_a_known_certificate(settings, tmp_path, monkeypatch, new_celery_app):
    certificate, key = create_certificate(tmp_path)
    port = find_free_port()

    def connect(query):
        monkeypatch.setenv("IMMLAB_BROKER_URL", f"rediss://:{PASSWORD}@127.0.0.1:{port}/0{query}")
        settings.REDIS_URL = environment.parse_redis_url()
        with new_celery_app().connection_for_write() as broker_connection:
            broker_connection.ensure_connection(max_retries=0)
            return broker_connection.default_channel.client.connection_pool.connection_kwargs

    with Redis(
        "--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"
    ):
        with pytest.raises(BrokerError, match="certificate verify failed"):
            connect("")
        assert connect(f"?ssl_ca_certs={certificate}")["socket_timeout"] == 10
