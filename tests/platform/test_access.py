import csv
import http.client
import io
import re

import pytest
from django.test import Client
from django.urls import URLResolver, get_resolver

from webapp.accounts.owner import ensure_owner
from webapp.core.csv import build_csv_response

PUBLIC_PATHS = {"/login", "/login/link"}


def iter_url_paths(patterns=None, prefix="/"):
    for entry in get_resolver().url_patterns if patterns is None else patterns:
        route = prefix + re.sub(r"<[^>]+>", "1", str(entry.pattern))
        yield from iter_url_paths(entry.url_patterns, route) if isinstance(entry, URLResolver) else [route]


def is_login_required(response):
    return response.status_code == 401 or (response.status_code == 302 and response.url.startswith("/login?next="))


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer "}])
def test_every_route_needs_sign_in(anonymous, run, headers):
    paths = set(iter_url_paths()) - PUBLIC_PATHS
    assert {"/api/runs/1/events", "/api/openapi.json", "/api/docs", "/runs/1", "/workers"} <= paths
    for path in paths:
        for method in ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
            assert is_login_required(anonymous.generic(method, path, headers=headers)), f"{method} {path}"


def test_no_route_accepts_a_write_without_the_csrf_token(owner, run):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(owner)
    for path in set(iter_url_paths()):
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            assert browser.generic(method, path).status_code in (403, 405), f"{method} {path}"


def test_a_token_needs_no_csrf_token(run):
    script = Client(enforce_csrf_checks=True, headers={"Authorization": f"Bearer {ensure_owner()[1]}"})
    assert script.post(f"/api/runs/{run.pk}/stop").status_code == 200


def test_the_home_directory_is_not_served(client, settings):
    for path in ("/token", "/static/token", f"/static/{settings.HOME}/token", f"/static/../../..{settings.HOME}/token"):
        assert client.get(path).status_code == 404


def test_only_the_health_check_accepts_any_host(client, anonymous):
    assert client.get("/workers", headers={"Host": "elsewhere.invalid"}).status_code == 400
    assert anonymous.get("/healthz", headers={"Host": "elsewhere.invalid"}).status_code == 200


@pytest.mark.parametrize("path", ["/login", "/workers", "/api/runs", "/api/docs", "/nothing-here"])
def test_responses_forbid_foreign_scripts_and_framing(client, path):
    response = client.get(path)
    assert "default-src 'self'; script-src 'self';" in response["Content-Security-Policy"]
    assert (response["X-Frame-Options"], response["X-Content-Type-Options"]) == ("DENY", "nosniff")


def test_a_large_body_without_sign_in_is_refused_before_it_is_sent(stack):
    connection = http.client.HTTPConnection("127.0.0.1", stack.port, timeout=60)
    connection.request("POST", "/api/datasets", headers={"Content-Length": str(1 << 30)})
    assert connection.getresponse().status == 401
    connection.close()


def test_a_large_body_passes_with_a_token_or_a_session(stack):
    image = {"image": bytes(5 << 20)}
    assert stack.api.post("/api/runs/999999/detect", files=image).status_code == 404
    with type(stack.api)(base_url=stack.url, trust_env=False) as browser:
        browser.get(stack.sign_in_url)
        assert "CSRF" in browser.post("/api/runs/999999/detect", files=image).text


def test_formulas_stay_text_in_csv():
    cells = ["=1+1", " +x", "@a", "-1+1", "\tx", 'a,"b"', -1.5]
    rows = list(csv.reader(io.StringIO(build_csv_response('a"\u00e9.csv', ["=h"], [cells]).text)))
    assert rows == [["'=h"], ["'=1+1", "' +x", "'@a", "'-1+1", "'\tx", 'a,"b"', "-1.5"]]


def test_the_api_reference_works_without_the_internet(page):
    page.goto("/api/docs")
    page.get_by_text("Launch Run").click()
    assert page.get_by_role("button", name="Try it out").inner_text()
