"""The live page in Chromium, on synthetic event histories."""

import csv
import io
import math

import PIL.Image
import pytest
from lxml import etree
from playwright.sync_api import expect

from tests.pages.history import (
    create_noisy_run,
    generate_noisy_steps,
    make_run,
    make_start_event,
    make_step_event,
    make_validation_event,
    record_events,
)

LIST_TRACES_SCRIPT = """id => document.querySelector(`#${id} .plot`).data
    .map(({name, x, y, visible}) => ({name, x, y, visible}))"""


def wait_for_step(page, step_number, chart="scale"):
    has_step_script = "([id, step]) => document.querySelector(`#${id} .plot`).data?.at(-1).x.at(-1) === step"
    page.wait_for_function(has_step_script, arg=[chart, step_number])


def open_live_page(page, run):
    page.goto(f"/runs/{run.pk}")
    wait_for_step(page, run.step)


@pytest.fixture
def run(page):
    run = create_noisy_run(30, 3, status="running")
    open_live_page(page, run)
    return run


def test_incrementally_updated_curves_equal_those_of_a_reloaded_page(page, run):
    for first, end in [(30, 390), (390, 431), (431, 432), (432, 437)]:
        record_events(run, generate_noisy_steps(range(first, end), 3))
        wait_for_step(page, end - 1)
    kept_seq = run.last_seq - 20
    record_events(
        run, [{"kind": "resume", "step": 416, "kept": kept_seq}, *generate_noisy_steps(range(417, 425), 3, seed=1)]
    )
    wait_for_step(page, 424)
    record_events(run, generate_noisy_steps(range(425, 460), 3))
    wait_for_step(page, 459)
    incremental_traces = page.evaluate(LIST_TRACES_SCRIPT, "scale")
    open_live_page(page, run)
    assert incremental_traces == page.evaluate(LIST_TRACES_SCRIPT, "scale")
    assert incremental_traces[0]["x"][0] == 0


def test_zoom_highlight_and_hidden_lines_survive_updates(page, run):
    record_events(run, [make_validation_event(29)])  # the loss chart has a legend from its second line on
    area = page.locator("#scale .nsewdrag").bounding_box()
    page.mouse.move(area["x"] + 100, area["y"] + 40)
    page.mouse.down()
    page.mouse.move(area["x"] + 250, area["y"] + 42, steps=4)
    page.mouse.up()
    x_axis = "document.querySelector('#scale .plot').layout.xaxis"
    zoomed_range = page.wait_for_function(f"() => {x_axis}.autorange === false && {x_axis}.range").json_value()
    page.locator("#map [data-predictor='1'] circle").click()
    expect(page.get_by_role("button", name="P1")).to_have_attribute("aria-pressed", "true")
    page.locator("#losses .legend .traces", has_text="training").locator(".legendtoggle").click()
    page.wait_for_function("() => document.querySelector('#losses .plot').data.some(t => t.visible === 'legendonly')")

    record_events(run, [*generate_noisy_steps(range(30, 60), 3), make_validation_event(59)])
    wait_for_step(page, 59, "losses")
    traces = page.evaluate(LIST_TRACES_SCRIPT, "losses")
    assert [line["name"] for line in traces if line["visible"] == "legendonly"][-1] == "training"
    page.locator("#scale").scroll_into_view_if_needed()
    wait_for_step(page, 59)
    assert page.evaluate(x_axis)["range"] == zoomed_range
    assert page.evaluate("document.querySelector('#scale .plot').data.map(t => t.opacity < 1)") == [True, False, True]
    assert "highlight=1" in page.url


def test_nearly_equal_aspect_ratios_look_alike_on_an_axis_with_ticks(page):
    open_live_page(
        page,
        record_events(
            make_run(), [make_start_event(), *(make_step_event(n, aspect=(0.6, 0.63, 0.66)) for n in range(9))]
        ),
    )
    expect(page.locator("#aspect_ratio .ytick")).to_have_text(["0.5", "1", "2"])
    assert page.locator("#scale .ytick").count() >= 3


def test_the_map_draws_boxes_to_scale_and_replays_from_step_zero(page):
    later_steps = [make_step_event(n, scale=(32, 64, 128)) for n in range(1, 200)]
    open_live_page(
        page, record_events(make_run(), [make_start_event(), make_step_event(0, scale=(32, 32, 32)), *later_steps])
    )

    def get_box_widths():
        return page.locator("#map [data-predictor] rect").evaluate_all("all => all.map(r => r.width.baseVal.value)")

    small, *larger = get_box_widths()
    assert larger == pytest.approx([2 * small, 4 * small], rel=0.01)
    page.get_by_label("Step shown on the map").press("Home")
    expect(page.locator("#map output")).to_have_text("step 0")
    assert get_box_widths() == pytest.approx([small] * 3, rel=0.01)
    page.get_by_role("button", name="Replay training").click()
    expect(page.locator("#map output")).not_to_have_text("step 0")


def test_the_map_draws_size_spread_and_kmeans_centres_on_its_axes(page):
    octave = math.log(2)
    steps = [make_step_event(n, scale=(32, 64, 128), spread=(octave / 2, octave, 0)) for n in range(9)]
    open_live_page(page, record_events(make_run(), [make_start_event() | {"kmeans": [[64, 64]]}, *steps]))
    ellipses = page.locator("#map ellipse").evaluate_all(
        "all => all.map(e => [e.cx.baseVal.value, e.rx.baseVal.value])"
    )
    (first, half), (second, full), (_, none) = ellipses
    assert [half, full, none] == pytest.approx([(second - first) / 2, second - first, 0], abs=0.1)
    page.get_by_label("k-means").check()
    assert page.locator("#map .centre").evaluate("mark => mark.getBBox().x + 4") == pytest.approx(second, abs=0.1)


def test_a_run_stopped_before_its_first_step_notices_a_resume(page):
    run = make_run(status="stopped")
    page.goto(f"/runs/{run.pk}")
    run.get_queryset().update(status="running")
    record_events(run, [make_start_event(), make_step_event(0), make_step_event(1)])
    expect(page.locator("#map [data-predictor]")).to_have_count(3)


def test_charts_download_as_svg_png_and_csv(page, run):
    def download_chart(card, text):
        page.locator(f"{card} summary").click()
        with page.expect_download() as download_info:
            page.locator(card).get_by_text(text).click()
        return download_info.value.path().read_bytes()

    for card in ("#scale", "#map"):
        assert "P2" in list(etree.fromstring(download_chart(card, "as SVG")).itertext())
        image = PIL.Image.open(io.BytesIO(download_chart(card, "as PNG")))
        assert image.width > 1500
        assert len(image.convert("RGB").getcolors(1 << 24)) > 100
    assert len(list(csv.reader(io.StringIO(download_chart("#scale", "as CSV").decode())))) == 1 + 30
    assert len(list(csv.reader(io.StringIO(download_chart("#map", "as CSV").decode())))) == 1 + 3 * 30


def test_the_page_follows_a_stop_a_resume_and_a_failure_without_a_reload(page, run):
    run.get_queryset().update(status="stopped")
    expect(page.locator("#run-head .badge")).to_have_text("Stopped")
    run.get_queryset().update(status="running")
    record_events(run, generate_noisy_steps(range(30, 40), 3))
    wait_for_step(page, 39)

    run.get_queryset().update(status="failed", error="The disk is <b>full</b>")
    expect(page.get_by_role("alert")).to_contain_text("The disk is <b>full</b>")
    expect(page.locator("#run-head .badge")).to_have_text("Failed")


def test_the_validation_slider_shows_the_detections_of_each_validation(page, trained_run):
    detection_lists = [[], [{"label": "x", "score": 0.99, "box": [5, 5, 50, 50], "predictor": 0}]]
    events = [
        make_validation_event(900 + index) | {"previews": [{"image": 0, "detections": detections}]}
        for index, detections in enumerate(detection_lists)
    ]
    page.goto(f"/runs/{record_events(trained_run, events).pk}")
    viewer = page.locator("#previews box-viewer")
    viewer.scroll_into_view_if_needed()
    expect(viewer).to_have_attribute("data-drawn", "1")
    page.get_by_label("Validation shown").press("ArrowLeft")
    expect(page.locator("#previews .replay output")).to_have_text("step 900")
    expect(viewer).to_have_attribute("data-drawn", "0")


def test_selected_runs_persist_across_a_search_and_open_in_the_comparison(page):
    first, second = (create_noisy_run(5, 3, name=name) for name in ("apple", "pear"))
    page.goto("/runs")
    page.get_by_label("Compare apple").check()
    page.get_by_label("Search runs").fill("pear")
    expect(page.locator("#runs tbody tr")).to_have_count(1)
    assert "q=pear" in page.url
    page.get_by_label("Compare pear").check()
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url(f"**/studies/compare?runs={first.pk}%2C{second.pk}")
