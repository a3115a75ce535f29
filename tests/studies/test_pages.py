import re

from playwright.sync_api import expect

from tests.fixtures.data import TINY
from webapp.studies.services import get_runs

NAME = "<b>=1+1</script>"


def test_the_form_checks_the_grid_as_it_is_typed_and_then_launches_it(page, dataset):
    page.goto("/studies/new")
    expect(page.locator("#plan")).to_contain_text("6 runs")
    page.get_by_role("button", name="Add a setting").click()
    page.get_by_label("Setting", exact=True).last.select_option("matcher")
    row = page.locator(".axis").last
    expect(row).to_contain_text("Any of: imm, argmax")
    row.get_by_label("Values").fill("imm, greedy")
    expect(row.locator(".field-error")).to_contain_text("not 'greedy'")
    row.get_by_label("Values").fill("imm, argmax")
    page.get_by_role("button", name="Remove this setting").first.click()
    page.get_by_label("Seeds").fill("0, 1")
    expect(page.locator("#plan")).to_contain_text("8 runs")
    page.get_by_role("button", name="Launch the study").click()
    expect(page.locator("#done")).to_have_text("0 of 8 runs finished")
    page.get_by_role("button", name="Stop all").click()
    expect(page.locator("h1")).to_contain_text("Stopped")


def test_a_study_is_drawn_as_it_trains_and_saved_as_a_file_that_needs_no_server(
    page, new_page, launch, run_jobs, tmp_path
):
    fixed = TINY | {"epochs": 1, "image_size": 96, "width": 32}
    study = launch(recipe="thesis", name=NAME, set=fixed, grid={"inflation": [0, 2]})
    page.goto(f"/studies/{study.pk}")
    expect(page.locator("#done")).to_have_text("0 of 2 runs finished")
    run_jobs()
    assert [(run.status, run.error) for run in get_runs(study)] == [("finished", "")] * 2
    expect(page.locator("#done")).to_have_text("2 of 2 runs finished")
    scale = page.locator("#scale-3")
    scale.scroll_into_view_if_needed()
    expect(scale.locator(".scatterlayer .trace")).to_have_count(6)
    expect(page.locator("[data-part=results]")).to_contain_text(f"{get_runs(study).last().summary['max_iou']:.3f}")

    with page.expect_download() as html_download:
        page.locator("summary", has_text="Download").click()
        page.get_by_role("link", name="one HTML file").click()
    html_download.value.save_as(tmp_path / "study.html")
    offline = new_page("file:", offline=True)
    offline.goto((tmp_path / "study.html").as_uri())
    expect(offline.locator("h1")).to_contain_text(NAME)
    expect(offline.locator("#scale-3 .scatterlayer .trace")).to_have_count(6)
    with offline.expect_download() as svg_download:
        offline.locator("#scale-3 summary").click()
        offline.locator("#scale-3").get_by_role("button", name="SVG").click()
    assert re.search(r"I = 0.*I = 2", svg_download.value.path().read_text())
    with offline.expect_download() as csv_download:
        offline.locator("#spread-ap summary").click()
        offline.locator("#spread-ap").get_by_role("button", name="CSV").click()
    assert '"inflation","AP","standard deviation","runs"' in csv_download.value.path().read_text()


def test_panels_that_were_never_scrolled_to_have_margins_for_their_axes_when_printed(page):
    page.goto("/studies")
    figure = {
        "panels": ["a", "b"],
        "lines": [{"name": "a", "x": [0, 1], "y": [100, 300], "panel": index} for index in (0, 1)],
    }
    page.evaluate(
        """async (figure) => {
            document.body.insertAdjacentHTML("beforeend", '<div class="chart panelled"><div class="plot"></div></div>');
            document.body.lastChild.style.marginTop = "300vh";
            (await import("/static/js/charts/charts.js")).drawChart(document.body.lastChild, figure);
        }""",
        figure,
    )
    is_tick_visible = (
        "document.querySelector('.ytick')?.getBoundingClientRect().x >= document.body.getBoundingClientRect().x"
    )
    page.wait_for_function(f"() => {is_tick_visible}")
