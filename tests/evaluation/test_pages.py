import json
import re
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import expect

from detector.evaluation.evalset import DetectionTable, EvalSet, GroundTruthTable
from detector.evaluation.report import build_report
from detector.evaluation.store import save_evalset
from tests.helpers import wait_until
from webapp.evaluations.models import Evaluation
from webapp.jobs.models import new_key

MAX_CHIPS = 60


def test_opening_the_tab_evaluates_the_run_and_its_charts_lead_to_images(page, trained_run, run_jobs):
    page.goto(f"/runs/{trained_run.pk}/evaluate")
    expect(page.get_by_text("No interactive worker is running")).to_be_visible()
    run_jobs()
    report = Evaluation.objects.get().load_report()
    expect(page.locator("#ap")).to_have_text(f"{report['ap']:.3f}")

    line = page.locator("#pr-curves .js-line").first
    line.wait_for(state="attached")
    click_until_navigation(page, line.evaluate(PATH_MIDPOINT_SCRIPT))
    # A barely trained model's curves lie on one another, so the click may reach any of them.
    url_pattern = re.compile(rf"/errors\?.*label=({'|'.join(report['pr_curves'])})&score=0\.\d+")
    expect(page).to_have_url(url_pattern)
    expect(page.get_by_label("Class")).to_have_value(url_pattern.search(page.url)[1])

    page.go_back()
    cell = page.locator("#confusion .heatmap-label text").filter(has_text=re.compile(r"\d")).first
    cell.scroll_into_view_if_needed()
    box = cell.bounding_box()
    click_until_navigation(page, (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))
    expect(page.locator("#narrowed")).to_be_visible()
    expect(page.locator("#position")).to_contain_text("1 of")


PATH_MIDPOINT_SCRIPT = """path => {
  const { x, y } = path.getPointAtLength(path.getTotalLength() / 2).matrixTransform(path.getScreenCTM());
  return [x, y];
}"""


def click_until_navigation(page, point):
    """Plotly takes a click only on a point that it has had time to hover."""
    wait_until(lambda: page.mouse.click(*point, delay=100) or "/errors" in page.url)


def test_the_error_browser_follows_keys_sliders_and_filters(page, evaluation):
    ranking = page.request.get(f"/api/evaluations/{evaluation.pk}/images").json()
    worst, second = ranking["images"][:2]
    findings = page.locator(".findings .chip")
    page.goto(evaluation.build_url("errors"))
    expect(page.locator("#file")).to_have_text(worst["file"])
    page.keyboard.press("ArrowRight")
    expect(page.locator("#file")).to_have_text(second["file"])
    counts = second["counts"][0]
    expect(findings.filter(has_text="FP")).to_have_count(min(counts["fp"], MAX_CHIPS))
    if sum(counts[verdict] for verdict in ("fp", "fn", "tp")) <= MAX_CHIPS:
        expect(findings.filter(has_text="TP")).to_have_count(counts["tp"])

    # With the ranking left unanswered, the picture must still follow the sliders.
    page.route("**/images?*", lambda route: None)
    page.locator("[name=score]").fill("1")
    truth = page.request.get(f"/api/evaluations/{evaluation.pk}/images/{second['image']}").json()["truth"]
    class_counts = Counter(box["label"] for box in truth)
    assert class_counts.total() == counts["tp"] + counts["fn"]
    expect(findings).to_have_text(
        [f"FN {label} \u00d7 {count}" if count > 1 else f"FN {label}" for label, count in class_counts.items()]
    )
    expect(page).to_have_url(re.compile("score=1"))
    page.reload()
    expect(page.locator("#file")).to_have_text(second["file"])
    expect(findings.filter(has_text="FP")).to_have_count(0)

    page.unroute("**/images?*")
    page.get_by_role("button", name="Duplicate").click()
    expect(page.get_by_text("No such images")).to_be_visible()


def test_two_runs_are_shown_on_the_same_image(page, evaluation):
    page.goto(evaluation.build_url("errors", versus=evaluation.run_id, score=0.01, versus_score=1))
    first, second = page.locator(".findings").all()
    expect(first).to_contain_text("FP")
    expect(second).to_contain_text("FN")
    expect(second).not_to_contain_text("FP")
    sources = page.locator("box-viewer img").evaluate_all("images => images.map((image) => image.src)")
    assert sources[0] == sources[1]


def test_a_predictors_page_shows_crops_that_lead_to_their_images(page, evaluation):
    predictors = page.request.get(f"/api/evaluations/{evaluation.pk}/predictors").json()["predictors"]
    busiest = max(predictors, key=lambda predictor: predictor["wins"])
    page.goto(evaluation.build_url("predictors"))
    page.get_by_role("link", name=re.compile(f"of P{busiest['predictor']}$")).click()
    expect(page.locator("#wins")).to_have_text(str(busiest["wins"]))
    expect(page.locator(".crop")).to_have_count(busiest["wins"])
    expect(page.locator(".crop img").first).not_to_have_js_property("naturalWidth", 0)
    page.locator(".crop a").first.click()
    # The list of findings may be cut short before it comes to the correct ones.
    expect(page.locator(".findings .chip").first).to_be_visible()
    drawn = page.locator(".side box-viewer").evaluate("viewer => viewer.visibleBoxes")
    assert {box["predictor"] for box in drawn if box.get("kind") == "correct"} == {busiest["predictor"]}


SPECIAL_NAMES = ["1", "2", "constructor", "__proto__"]


@pytest.fixture
def special_name_evaluation(evaluation):
    """Classes with names that Plotly misreads. In one image each is taken for the next, once more than the last."""
    corners = [(20 * index, 0, 20 * index + 15, 15) for index in range(12)]
    actual = np.array([0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 0, 1])
    detected = np.append((actual[:10] + 1) % 4, actual[10:])
    image_positions = np.zeros(12, np.int64)
    boxes = np.array(corners, float)
    truth = GroundTruthTable(image_positions, boxes, actual, np.zeros(12, np.uint8), np.full(12, 225.0))
    evalset = EvalSet(
        SPECIAL_NAMES,
        evaluation.load_evalset().images[:1],
        truth,
        DetectionTable(image_positions, boxes, detected, np.full(12, 0.9), image_positions),
    )
    evaluation.get_queryset().update(key=new_key())  # the first folder is in the cache of loaded detections
    evaluation.refresh_from_db()
    evaluation.directory.mkdir()
    save_evalset(evalset, evaluation.evalset_path)
    evaluation.report_path.write_text(json.dumps(build_report(evalset)))
    evaluation.get_queryset().update(threshold=evaluation.load_report()["best"]["threshold"])
    return evaluation


def get_centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_cell_lies_under_its_class_names_whatever_they_are_and_opens_just_its_boxes(page, special_name_evaluation):
    page.goto(special_name_evaluation.build_url("evaluation"))
    matrix = page.locator("#confusion")
    expect(matrix.locator(".xtick")).to_have_text([*SPECIAL_NAMES, "(missed)"])
    with page.expect_download() as saved:
        matrix.locator("summary").click()
        matrix.get_by_role("button", name="CSV").click()
    assert '"__proto__","constructor",3' in saved.value.path().read_text()

    matrix.scroll_into_view_if_needed()
    cell = get_centre(matrix.locator(".heatmap-label text").filter(has_text="3"))
    ticks = (
        get_centre(matrix.locator(".xtick", has_text="__proto__")),
        get_centre(matrix.locator(".ytick", has_text="constructor")),
    )
    assert cell == pytest.approx((ticks[0][0], ticks[1][1]), abs=8)
    click_until_navigation(page, cell)
    expect(page.locator(".findings .chip")).to_have_text([re.compile("^FP __proto__ 0.90, labelled constructor")] * 3)
    expect(page.locator(".totals")).to_contain_text("3 marked")
    drawn = page.locator(".side box-viewer").evaluate("viewer => viewer.visibleBoxes")
    assert [(box["label"], "dashed" in box) for box in drawn] == [("__proto__", False)] * 3 + [
        ("constructor", True)
    ] * 3


def test_the_missed_column_keeps_its_label_when_labels_are_slanted(page, special_name_evaluation):
    page.set_viewport_size({"width": 390, "height": 900})
    page.goto(special_name_evaluation.build_url("evaluation"))
    label = page.locator("#confusion .xtick text").last
    expect(label).to_have_attribute("transform", re.compile("rotate"))
    expect(label).to_have_text("(missed)")
    expect(label).to_be_visible()
    expect(label).to_have_css("opacity", "1")


def test_any_threshold_can_be_made_the_default(page, evaluation):
    page.goto(evaluation.build_url("evaluation"))
    page.get_by_role("slider").fill("0.07")
    expect(page.locator("#threshold")).to_contain_text(
        f"recall {evaluation.load_report()['thresholds']['recall'][7]:.3f}"
    )
    page.get_by_role("button", name="Make it the default").click()
    expect(page.locator("#threshold")).to_contain_text("detects at 0.07 by default")
    expect(page.get_by_role("slider")).to_have_value("0.07")
