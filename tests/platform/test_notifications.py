"""Notification targets, against an HTTP server that each test starts on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from django.utils import timezone

from detector.errors import InputError
from tests.helpers import wait_until
from tests.pages.history import create_noisy_run, make_run, make_step_event, record_events
from webapp.notifications import sender
from webapp.notifications.dispatcher import Dispatcher
from webapp.notifications.models import AllowedService, Target, Trigger
from webapp.notifications.services import identify_service, normalize_url

PAGE_URL = "/account/notifications"
SECRET = "s3cret-token"

pytestmark = pytest.mark.slow


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.messages.append(body | {"path": self.path})
        self.server.may_respond.wait()
        self.send_response(self.server.status_code)
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def webhook():
    with ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        server.messages = []
        server.status_code = 200
        server.may_respond = threading.Event()
        server.may_respond.set()
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}?key=1"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.may_respond.set()
        server.shutdown()


def create_target(owner, webhook, triggers=Trigger.values):
    return Target.objects.create(owner=owner, name="hook", url=normalize_url(webhook.url), triggers=triggers)


def dispatch_and_wait(dispatcher):
    return [future.result() for future in dispatcher.dispatch_notifications()]


def test_a_target_is_added_and_tested_and_its_secret_is_never_shown(client, webhook, caplog, capfd):
    fields = {"name": "hook", "url": webhook.url, "triggers": ["finished"]}
    pages = [client.post(PAGE_URL, fields | {"url": f"ftp://{SECRET}"}), client.post(PAGE_URL, fields, follow=True)]
    assert [page.status_code for page in pages] == [422, 200]
    assert not webhook.messages
    test_url = f"{PAGE_URL}/{Target.objects.get().pk}/test"
    pages.append(client.post(test_url, follow=True))
    assert "Sent a test to hook" in pages[-1].text
    assert [(message["title"], message["path"]) for message in webhook.messages] == [
        ("Test from immlab", f"/{SECRET}?key=1")
    ]
    webhook.status_code = 500
    pages.append(client.post(test_url, follow=True))
    assert "Not delivered" in pages[-1].text
    assert SECRET not in "".join([*(page.text for page in pages), caplog.text, *capfd.readouterr()])


def test_a_member_can_use_only_the_services_that_an_admin_allows(client, member, member_client, webhook):
    fields = {"name": "hook", "url": webhook.url, "triggers": ["finished"]}
    assert member_client.post(f"{PAGE_URL}/services", {"services": ["webhook"]}).status_code == 403
    assert "has not allowed" in member_client.post(PAGE_URL, fields).text
    client.post(f"{PAGE_URL}/services", {"services": ["webhook", "unknown"]})
    assert AllowedService.objects.get().key == "webhook"
    assert member_client.post(PAGE_URL, fields).status_code == 302
    target_url = f"{PAGE_URL}/{Target.objects.get(owner=member).pk}"
    assert [client.post(f"{target_url}/{action}").status_code for action in ("test", "delete")] == [404, 404]
    client.post(f"{PAGE_URL}/services", {"services": ["slack"]})
    assert "has not allowed" in member_client.post(f"{target_url}/test", follow=True).text
    assert not webhook.messages
    member_client.post(f"{target_url}/delete")
    assert not Target.objects.exists()


@pytest.mark.parametrize(
    "url",
    [
        "slack://A/B/C?template=template.json",
        "https://hooks.slack.com/services/A/B/C?template=template.json",
        "slack://A/B/C, json://localhost",
        "mailto://localhost?to=a@localhost;pgppub=key.asc",
        "json://localhost?redirect=yes",
        "syslog://",
    ],
)
def test_a_url_that_reaches_beyond_its_service_is_rejected(url):
    with pytest.raises(InputError):
        identify_service(normalize_url(url))


def test_each_end_of_a_run_is_sent_once_to_its_owner(transactional_db, owner, member, webhook):
    make_run(owner=owner, name="before the target", ended_at=timezone.now())
    create_target(owner, webhook)
    create_target(owner, webhook, ["stalled"])
    ended = {"owner": owner, "ended_at": timezone.now()}
    make_run(name="a", ap50=0.5, **ended)
    make_run(name="b", status="failed", error="The disk is full.", **ended)
    divergence = {"kind": "error", "step": 3, "code": "diverged", "message": "Lower learning_rate."}
    record_events(make_run(name="c", status="failed", **ended), [divergence])
    make_run(name="stopped", status="stopped", **ended)
    make_run(name="of another user", **ended | {"owner": member})
    assert len(dispatch_and_wait(Dispatcher())) == 3
    assert not dispatch_and_wait(Dispatcher())
    bodies = {message["title"]: message["message"] for message in webhook.messages}
    assert bodies.keys() == {"Run finished: a", "Run failed: b", "Run diverged: c"}
    assert "AP50 is 0.500" in bodies["Run finished: a"]
    assert bodies["Run failed: b"] == "The disk is full."


def test_a_run_stalls_only_while_it_writes_no_event(transactional_db, owner, webhook, settings):
    settings.STALL_SECONDS = 1e-6
    create_target(owner, webhook)
    run = create_noisy_run(2, 3, owner=owner, status="running")
    dispatcher = Dispatcher()
    assert not dispatch_and_wait(dispatcher)
    record_events(run, [make_step_event(2)])
    assert [len(dispatch_and_wait(dispatcher)) for _ in range(3)] == [0, 1, 0]
    assert [message["title"] for message in webhook.messages] == ["Run stalled: a run"]


def test_a_target_that_hangs_blocks_nothing_and_times_out(transactional_db, owner, webhook, monkeypatch, caplog):
    webhook.may_respond.clear()
    target = create_target(owner, webhook)
    make_run(owner=owner, ended_at=timezone.now())
    dispatcher = Dispatcher()
    (future,) = dispatcher.dispatch_notifications()
    wait_until(lambda: webhook.messages)
    assert not future.done()
    monkeypatch.setattr(sender, "TIMEOUT_SECONDS", 0.1)
    make_run(owner=owner, ended_at=timezone.now())
    dispatch_and_wait(dispatcher)
    assert f"target {target.pk} was not notified" in caplog.text
    assert "did not respond within 0.1 s" in caplog.text
    assert SECRET not in caplog.text
    webhook.may_respond.set()
    future.result()


def test_the_list_of_runs_has_a_badge_for_a_current_notice(client):
    run = create_noisy_run(3, 3, status="running")
    assert "Training diverged" not in client.get("/runs").text
    record_events(run, [{"kind": "error", "step": 3, "code": "diverged", "message": "Lower learning_rate."}])
    run.update_fields(status="failed")
    assert "Training diverged" in client.get("/runs").text
