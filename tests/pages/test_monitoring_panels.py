"""The live page's per-class AP, hard images and hardware charts, and how it names a run's settings and actions."""

import re

import pytest
from playwright.sync_api import expect

from detector.run_directory import STATE_FILE
from tests.pages.history import make_run, make_start_event, make_step_event, make_validation_event, record_events
from tests.pages.test_run_pages import fetch_html
from webapp.runs.charts import build_figure
from webapp.runs.curves import load_curves

pytestmark = pytest.mark.django_db


def make_hardware_event(step, data_seconds=1, **fields):
    seconds = {"data": data_seconds, "step": 2, "validation": 0.5, "checkpoint": 0.5}
    return {"kind": "hardware", "step": step, "seconds": seconds, "cpu_load": 0.5, "memory": 2**31} | fields


def make_hard_images_event(dataset, indices, **fields):
    files = dataset.load().files
    images = [{"image": index, "file": files[index], "part": "box", "loss": 2.5, "tile": None} for index in indices]
    return {"kind": "hard_images", "step": 1, "images": [image | fields for image in images]}


def create_started_run(*events, **fields):
    return record_events(make_run(**fields), [make_start_event(), make_step_event(0), *events])


def test_time_shares_cover_the_whole_run_except_withdrawn_events(client):
    run = create_started_run(*map(make_hardware_event, range(1, 1001)))
    resume = {"kind": "resume", "step": 1000, "kept": run.last_seq}
    record_events(run, [make_hardware_event(1001, data_seconds=9999)])
    record_events(run, [resume, make_hardware_event(1001, gpu_load=0.9)])
    figures = client.get(f"/runs/{run.pk}/hardware").json()["figures"]
    assert figures["time"]["traces"][0]["customdata"] == [1001, 2002, 500.5, 500.5]
    assert figures["time"]["traces"][0]["x"] == [0.25, 0.5, 0.125, 0.125]
    assert [(line["name"], line["y"][-1]) for line in figures["load"]["lines"]] == [("CPU", 0.5), ("GPU", 0.9)]
    assert [(line["name"], line["y"][-1]) for line in figures["memory"]["lines"]] == [("RAM", 2)]


def test_a_run_of_an_earlier_release_has_empty_panels(client):
    run = create_started_run(make_validation_event(1))
    assert client.get(f"/runs/{run.pk}/hardware").json()["figures"] == {}
    assert client.get(f"/runs/{run.pk}/hard-images").json()["images"] == []
    assert client.get(f"/runs/{run.pk}/class-scores").json()["scores"] == []


def test_hard_images_show_the_labels_that_were_trained_on_and_mark_later_edits(client, dataset):
    run = create_started_run(make_hard_images_event(dataset, [3, 5], tile=[0, 0, 64, 64]), dataset=dataset)
    labels = {"boxes": [{"label": "new", "box": [1, 1, 30, 30]}]}
    client.put(f"/api/datasets/{dataset.pk}/images/5/labels", labels, content_type="application/json")
    images = client.get(f"/runs/{run.pk}/hard-images").json()["images"]
    assert [image["is_edited"] for image in images] == [False, True]
    assert images[1]["href"] == f"/datasets/{dataset.pk}/label?image=5&box=0%2C0%2C64%2C64"
    assert [box["box"] for box in images[1]["scene"]["boxes"][1:]] == dataset.load(1).truth(5).boxes.tolist()


@pytest.mark.parametrize("fields", [{"image": 10**6}, {"file": "another.jpg"}])
def test_a_hard_image_that_is_not_in_the_dataset_is_left_out(client, dataset, fields):
    run = create_started_run(make_hard_images_event(dataset, [3], **fields), dataset=dataset)
    assert client.get(f"/runs/{run.pk}/hard-images").json()["images"] == []


def test_a_member_who_cannot_edit_the_dataset_is_linked_to_inspect(client, dataset, django_user_model):
    run = create_started_run(make_hard_images_event(dataset, [3]), dataset=dataset)
    client.force_login(django_user_model.objects.create_user("member"))
    assert client.get(f"/runs/{run.pk}/hard-images").json()["images"][0]["href"] == f"/runs/{run.pk}/inspect?image=3"


def test_loss_terms_have_display_names_and_keep_their_keys_in_the_csv(client):
    run = create_started_run(make_step_event(1) | {"losses": {"total": 3, "gate": 1, "custom": 2}})
    names = [line["name"] for line in build_figure("loss_terms", load_curves(run))["lines"]]
    assert names == ["class", "box", "predictor choice", "custom"]
    csv = client.get(f"/runs/{run.pk}/curves.csv?chart=loss_terms").getvalue()
    assert csv.startswith(b"step,class_loss,box_loss,gate_loss,custom_loss\n")


def test_the_subtitle_lists_what_differs_from_the_recipe(client):
    run = make_run({"minutes": 5, "start_from": "/home/runs/abc/start.safetensors"})
    html = fetch_html(client, f"/runs/{run.pk}")
    subtitle = html.partition('class="run-facts"')[2].partition("</p>")[0]
    assert subtitle.count("</abbr>=") == 3
    for text in ("predictors</abbr>=3", "minutes</abbr>=5", "start_from</abbr>=an earlier run"):
        assert text in subtitle
    assert "start.safetensors" not in html


def test_resume_is_offered_only_where_a_checkpoint_can_continue(client, dataset):
    run = create_started_run(dataset=dataset, status="failed")
    assert "Retry" in client.get(f"/runs/{run.pk}").text
    assert "Resume" not in client.get(f"/runs/{run.pk}").text
    run.directory.mkdir(parents=True)
    (run.directory / STATE_FILE).touch()
    assert "Resume" in client.get(f"/runs/{run.pk}").text
    record_events(run, [{"kind": "error", "step": 1, "code": "diverged", "message": "Lower learning_rate."}])
    assert "Resume" not in client.get(f"/runs/{run.pk}").text


def test_the_first_screen_and_the_panels_follow_a_running_run(page, dataset):
    run = create_started_run(make_validation_event(1, ap50=0.001), dataset=dataset, status="running")
    page.goto(f"/runs/{run.pk}")
    expect(page.locator("#ap .ytick").last).to_have_text(re.compile(r"^0\.0\d$"))
    for chart_id in ("map", "scale", "aspect_ratio", "match_ratio", "ap", "losses"):
        expect(page.locator(f"#{chart_id} .plot")).to_be_in_viewport(ratio=1)

    per_class = {f"<b>{index}": 1 - index / 1000 for index in range(1000)} | {"absent": None}
    validation = make_validation_event(2) | {"per_class": per_class}
    record_events(run, [validation, make_hard_images_event(dataset, range(12)), make_hardware_event(2)])
    expect(page.locator("#class-scores li").first).to_have_text("<b>9990.001")
    page.get_by_label("Filter classes").fill(">12")
    expect(page.locator("#class-scores li")).to_have_count(11)
    expect(page.locator("#time")).to_contain_text("Waiting for data")
    expect(page.locator("#hard-images a")).to_have_count(12)
    record_events(run, [make_hard_images_event(dataset, [20])])
    expect(page.locator("#hard-images a")).to_have_count(1)
    page.locator("#hard-images a").click()
    page.wait_for_url("**/label?image=20")
