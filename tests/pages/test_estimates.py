"""The launch page's estimate of the training time."""

import json

import pytest
from playwright.sync_api import expect

from detector.recipe import build_recipe
from tests.fixtures.data import TRAINED
from webapp.jobs.models import Worker
from webapp.runs.estimates import WORKLOAD_SETTINGS, estimate_run
from webapp.runs.templatetags.ui import rough_duration


@pytest.fixture
def worker(db, settings):
    settings.LEASE_SECONDS = 3600
    return Worker.objects.create(name="train-1@here", queue="train", host="here", pid=1, device="CPU (test)")


@pytest.fixture
def reference_run(trained_run, worker):
    """A run of the TRAINED settings that took 100 s on the worker's machine."""
    trained_run.update_fields(worker="train-0@here", summary=trained_run.summary | {"seconds": 100})
    return trained_run


def request_estimate(run, **values):
    return estimate_run(build_recipe("default", TRAINED | values), run.dataset)


def test_the_first_limit_to_be_reached_determines_the_other_value(reference_run):
    epochs = TRAINED["epochs"]
    for values, expected_seconds in (
        ({}, 100),
        ({"epochs": 2 * epochs}, 200),
        ({"epochs": 2 * epochs, "minutes": 60}, 200),
        ({"epochs": 2 * epochs, "minutes": 2}, 120),
    ):
        estimate = request_estimate(reference_run, **values)
        assert (estimate.seconds, estimate.epochs) == pytest.approx((expected_seconds, epochs * expected_seconds / 100))
        assert estimate.reference_run == reference_run


@pytest.mark.parametrize(
    "values", [{"image_size": 512}, {"width": 200}, {"epochs": 10_000}, {"teacher": "builtin:voc"}]
)
def test_another_workload_or_a_far_longer_run_has_no_estimate(reference_run, values):
    assert request_estimate(reference_run, **values).seconds is None


@pytest.mark.parametrize("fields", [{"worker": "train-0@elsewhere"}, {"resumed_step": 5}, {"status": "stopped"}])
def test_an_interrupted_run_or_one_from_another_machine_is_no_reference(reference_run, fields):
    reference_run.update_fields(**fields)
    assert request_estimate(reference_run).seconds is None


def test_a_cpu_run_is_no_reference_for_a_gpu(reference_run):
    Worker.objects.update(gpus=1)
    values = reference_run.model_card.recipe.model_dump(include=WORKLOAD_SETTINGS)
    assert request_estimate(reference_run, **values | {"device": "auto"}).seconds is None
    assert request_estimate(reference_run, **values | {"device": "cpu"}).seconds == pytest.approx(100)


def test_the_page_reports_and_previews_tiled_training(client, dataset):
    def post_panel(name, tile):
        return client.post(f"/runs/new/{name}", {"dataset": dataset.pk, "recipe": "default", "set-tile": tile})

    assert "tiles of" not in post_panel("estimate", "").text
    response = post_panel("estimate", "96")
    assert "It will train on tiles of 96 px." in response.text
    assert response.context["estimate"].image_count > len(dataset.load().indices("train"))
    context = post_panel("augmentation", "96").context
    outlines = [tile_outline["box"] for tile_outline in json.loads(context["layout"])["boxes"]]
    assert 96 in {right - left for left, _, right, _ in outlines}
    assert len(context["scenes"]) == min(4, len(outlines))


def test_an_estimate_is_rounded():
    rounded = map(rough_duration, (12.2, 94, 290, 3700, 5000, 40_000))
    assert list(rounded) == ["12 s", "1 min 30 s", "5 min", "1 h", "1 h 25 min", "11 h"]


def test_the_estimate_and_the_fields_follow_the_form(page, dataset, worker):
    page.goto("/runs/new")
    expect(page.locator("[name=recipe][value=default]")).to_be_checked()
    expect(page.get_by_label("inflation", exact=True)).to_be_hidden()
    page.get_by_role("button", name="10 min").click()
    expect(page.locator("#estimate")).to_contain_text("10 min")
    page.get_by_label("thesis", exact=True).check()
    inflation = page.get_by_label("inflation", exact=True)
    expect(inflation).to_have_attribute("placeholder", "2")
    assert inflation.bounding_box()["y"] < page.locator("#budget").bounding_box()["y"]
    expect(page.locator("#estimate")).to_contain_text("416 px")
    expect(page.get_by_label("edge_passes", exact=True)).to_be_disabled()
