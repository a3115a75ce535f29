import re
import stat
import time
from datetime import timedelta

import httpx2
import pytest
from django.contrib.auth.models import User
from django.contrib.auth.tokens import default_token_generator
from django.db.models import F
from django.test import Client
from playwright.sync_api import expect

from tests.stack import Stack
from webapp.accounts.models import SignInAttempt, Token
from webapp.accounts.owner import create_link_key, ensure_owner, find_owner_token

PASSWORD = "a long password"


def get_token_status(secret):
    return Client().get("/api/runs", headers={"Authorization": f"Bearer {secret}"}).status_code


def post_login(client, password, **extra):
    return client.post("/login", {"username": "member", "password": password}, **extra).status_code


def test_the_owners_secrets_are_private_and_stable(owner, settings):
    secret = (settings.HOME / "token").read_text()
    assert ensure_owner() == (owner, secret)
    assert get_token_status(secret) == 200
    assert secret not in str(list(Token.objects.values()))
    assert {stat.S_IMODE((settings.HOME / name).stat().st_mode) for name in ("token", "secret_key")} == {0o600}


@pytest.mark.slow
def test_files_are_private_in_a_world_readable_home(tmp_path):
    (tmp_path / "home").mkdir(0o755)
    with Stack(tmp_path / "home", options=["--no-workers"]) as stack:
        modes = {path.name: path.stat().st_mode for path in stack.home.iterdir()}
    assert "immlab.sqlite3-wal" in modes
    assert [name for name, mode in modes.items() if mode & 0o077 and not name.startswith("broker")] == []


def test_deleting_the_token_file_replaces_the_token(owner, settings):
    _, old_secret = ensure_owner()
    (settings.HOME / "token").unlink()
    _, new_secret = ensure_owner()
    assert (get_token_status(old_secret), get_token_status(new_secret)) == (401, 200)


def test_only_the_owners_token_makes_a_sign_in_link(owner, member, anonymous):
    for invalid_token in ("", "wrong", Token.issue(member, "script")):
        assert anonymous.get("/login/link", {"token": invalid_token}).url == "/login"
    assert anonymous.get("/login/link", {"token": ensure_owner()[1]}).url == "/"
    assert anonymous.get("/api/runs").status_code == 200


def test_the_link_that_the_browser_gets_works_once(owner):
    once = {"once": default_token_generator.make_token(owner)}
    assert [Client().get("/login/link", once).url for _ in range(2)] == ["/", "/login"]


def test_a_token_is_shown_once_and_can_be_revoked(member_client, client):
    created = member_client.post("/account/tokens", {"name": "script"}, follow=True)
    assert created.redirect_chain == [("/account", 302)]  # A reload does not repeat the POST.
    secret = re.search(r'id="new-token">(\w+)', created.text)[1]
    assert secret not in member_client.get("/account").text
    revoke = f"/account/tokens/{Token.find(secret).pk}/revoke"
    assert (client.post(revoke).status_code, get_token_status(secret)) == (404, 200)
    assert (member_client.post(revoke).status_code, get_token_status(secret)) == (302, 401)


def test_failed_logins_are_throttled_within_the_window(member, anonymous):
    assert [post_login(anonymous, "wrong") for _ in range(6)] == [200] * 5 + [429]
    assert post_login(anonymous, PASSWORD) == 429
    assert post_login(Client(), PASSWORD, REMOTE_ADDR="127.0.0.2") == 302
    SignInAttempt.objects.update(time=F("time") - timedelta(minutes=6))
    assert post_login(anonymous, PASSWORD) == 302


def test_only_admins_manage_accounts(client, member_client, owner):
    form = {"username": "ada", "password1": PASSWORD, "password2": PASSWORD}
    assert member_client.post("/account/members", form | {"is_superuser": "on"}).status_code == 403
    assert member_client.post(f"/account/members/{owner.pk}/active").status_code == 403
    assert client.post("/account/members", form).status_code == 302
    assert not User.objects.get(username="ada").is_superuser
    assert client.post(f"/account/members/{owner.pk}/active").status_code == 409


def test_a_disabled_account_loses_its_sessions_and_tokens(client, member, member_client):
    secret = Token.issue(member, "script")
    for active in ("false", "true"):
        client.post(f"/account/members/{member.pk}/active", {"active": active})
        assert (member_client.get("/api/runs").status_code, get_token_status(secret)) == (401, 401)
    assert (client.get("/api/runs").status_code, post_login(Client(), PASSWORD)) == (200, 302)


def test_changing_a_password_needs_the_old_one(member_client):
    form = {"new_password1": "another password", "new_password2": "another password"}
    assert member_client.post("/account/password", form).status_code == 200
    assert member_client.post("/account/password", form | {"old_password": PASSWORD}).status_code == 302
    assert (post_login(Client(), PASSWORD), post_login(Client(), "another password")) == (200, 302)


def test_the_printed_link_holds_no_token_and_the_command_prints_another(stack):
    assert stack.token not in stack.log.read_text()
    assert stack.spawn("link").wait(120) == 0
    links = re.findall(r"http://\S+/login/link\S+", stack.log.read_text())
    assert len(links) == 2
    for link in links:
        assert httpx2.get(link, trust_env=False).headers["Location"] == "/"


def test_a_printed_link_expires(owner, monkeypatch):
    key = {"key": create_link_key()}
    assert Client().get("/login/link", key).url == "/"
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert Client().get("/login/link", key).url == "/login"


def test_revoking_the_token_file_replaces_it_and_invalidates_links(client, settings):
    old_secret = ensure_owner()[1]
    key = create_link_key()
    client.post(f"/account/tokens/{find_owner_token().pk}/revoke")
    assert (get_token_status(old_secret), get_token_status((settings.HOME / "token").read_text())) == (401, 200)
    assert [Client().get("/login/link", {"key": key}).url for key in (key, create_link_key())] == ["/login", "/"]


@pytest.mark.parametrize(
    ("referrer", "expected_url"), [("http://testserver/runs?q=a", "/runs?q=a"), ("http://else.invalid/a", "/")]
)
def test_login_after_a_rejected_form_redirects_to_its_page(owner, member, referrer, expected_url):
    by_password = Client()
    by_link = Client()
    login = by_password.post("/runs/1/stop", headers={"Referer": referrer}).url
    assert by_password.post(login, {"username": "member", "password": PASSWORD}).url == expected_url
    by_link.get(login)
    assert by_link.get("/login/link", {"key": create_link_key()}).url == expected_url


def test_the_error_of_a_refused_account_is_on_screen(page):
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto("/account")
    for name, text in {"username": "ada", "password1": "short", "password2": "short"}.items():
        page.fill(f"[name={name}]", text)
    page.get_by_role("button", name="Add an account").click()
    expect(page.get_by_text("too short")).to_be_in_viewport()
