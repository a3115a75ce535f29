import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from playwright.sync_api import expect

from tests.pages.history import make_run
from webapp.runs.models import Run


def list_run_names(client, **query):
    return [run.name for run in client.get("/runs", query).context["page"]]


def test_search_looks_in_names_datasets_and_tags(client):
    make_run(name="first try", tags=["größe", "old"])
    make_run(name="second try", dataset_name="Chess", tags=["older", 'a "b"'], status="failed")
    assert list_run_names(client, q="TRY") == ["second try", "first try"]
    assert (
        list_run_names(client, q="try chess")
        == list_run_names(client, status="failed")
        == list_run_names(client, tag='a "b"')
    )
    assert list_run_names(client, q="größ") == list_run_names(client, tag="old") == ["first try"]
    assert (
        list_run_names(client, q="%")
        == list_run_names(client, q="x" * 60_000)
        == list_run_names(client, q="x\0 " * 999)
        == []
    )


def test_search_ignores_case_in_any_script_and_sees_tags_as_they_were_typed(client):
    make_run(name="Échecs", tags=["実験"])
    make_run(name="run 5", tags=["Шахматы"])
    assert (
        list_run_names(client, q="échecs")
        == list_run_names(client, q="e\u0301CHECS")
        == list_run_names(client, q="実")
        == ["Échecs"]
    )
    assert list_run_names(client, q="5") == list_run_names(client, q="шахм") == ["run 5"]
    assert list_run_names(client, tag="Шахматы") == ["run 5"]


def test_tags_keep_the_search_and_the_order(page):
    for name in ("apple", "pear"):
        make_run(name=name, tags=["fruit"])
    page.goto("/runs?sort=name")
    page.get_by_role("link", name="fruit").first.click()
    page.get_by_label("Search runs").fill("pear")
    expect(page.locator("#runs tbody tr")).to_have_count(1)
    page.get_by_label("Stop filtering by the tag").click()
    expect(page).to_have_url(re.compile(r"/runs\?q=pear&status=&sort=name$"))


def test_a_deleted_run_is_deselected(page):
    runs = [make_run(name=name) for name in ("apple", "pear", "plum")]
    page.goto("/runs")
    for run in runs:
        page.get_by_label(f"Compare {run.name}").check()
    runs[0].delete()
    page.goto("/runs?q=plum")
    expect(page.locator("#compare [name=runs]")).to_have_value(f"{runs[1].pk},{runs[2].pk}")


def test_runs_without_a_score_sort_last_either_way(client):
    for name, ap50 in [("b", 0.2), ("none", None), ("A", 0.7)]:
        make_run(name=name, ap50=ap50)
    assert list_run_names(client, sort="-ap50") == list_run_names(client, sort="name") == ["A", "b", "none"]
    assert list_run_names(client, sort="ap50") == ["b", "A", "none"]
    assert list_run_names(client, sort="token", page="x") == ["A", "none", "b"]


def test_the_list_shows_queue_position_time_left_and_error(client):
    make_run(status="queued")
    make_run(status="queued")
    make_run(status="running", progress=0.25, seconds_left=95)
    make_run(status="failed", error="The disk is <full>")
    page = client.get("/runs").text
    for text in ("next in the queue", "number 2 in the queue", "1 min 35 s left", "The disk is &lt;full&gt;"):
        assert text in page
    assert "No train worker is running" in page


def test_the_number_of_queries_does_not_grow_with_the_runs(client, owner):
    query_counts = []
    for added_count in (2, 60):
        for _ in range(added_count):
            make_run(status="queued", owner=owner, tags=["x"])
        with CaptureQueriesContext(connection) as queries:
            client.get("/runs")
        query_counts.append(len(queries))
    assert query_counts[0] == query_counts[1]


def test_renaming_and_tagging_return_to_the_filtered_list(client):
    run = make_run()
    response = client.post(f"/runs/{run.pk}/edit?next=/runs%3Fq%3Dnew", {"name": "new", "tags": "a, b,,a"})
    run.refresh_from_db()
    assert (response.url, run.name, run.tags) == ("/runs?q=new", "new", ["a", "b"])
    assert "tags" in client.post(f"/runs/{run.pk}/edit", {"name": "new", "tags": "x" * 99}).context["form"].errors


@pytest.mark.parametrize("target", ["https://example.invalid/", "//example.invalid", "runs:list"])
def test_an_action_never_redirects_to_another_site(client, target):
    run = make_run(status="queued")
    assert client.post(f"/runs/{run.pk}/stop?next={target}").url == f"/runs/{run.pk}"
    assert Run.objects.get().status == "stopped"


@pytest.mark.parametrize("action", ["stop", "resume", "edit", "delete"])
def test_only_the_owner_is_offered_and_allowed_a_change(member_client, owner, action):
    run = make_run(owner=owner, status="queued")
    assert f"/runs/{run.pk}/{action}" not in member_client.get("/runs").text
    assert member_client.post(f"/runs/{run.pk}/{action}", {"name": "mine"}).status_code == 403


def test_a_rejected_resume_names_the_cause(client):
    run = make_run(status="stopped")
    assert "dataset has been deleted" in client.post(f"/runs/{run.pk}/resume", follow=True).text


def test_a_failed_run_shows_its_cause_and_log(client):
    run = make_run(status="failed", error="No space left")
    run.directory.mkdir(parents=True)
    run.log_path.write_text("last <words>")
    page = client.get(f"/runs/{run.pk}").text
    assert "No space left" in page
    assert "last &lt;words&gt;" in page


def test_a_refresh_in_flight_does_not_close_a_row_menu(page):
    make_run(name="waiting", status="queued")
    page.goto("/runs")
    held_routes = []
    page.route("**/runs", lambda route: held_routes.append(route), times=1)
    page.wait_for_event("request", lambda request: "hx-request" in request.headers)
    page.get_by_label("Actions for waiting").click()
    page.evaluate("document.addEventListener('htmx:afterRequest', () => { window.isRefreshed = true; })")
    held_routes[0].continue_()
    page.wait_for_function("() => window.isRefreshed")
    assert page.get_by_role("link", name="Rename or tag").is_visible()
