"""Crawls one page of each view, and audits it at 1440 px in the light theme and at 390 px in the dark theme.

The `page` fixture fails a test on any console error or request to another host.
"""

from urllib.parse import urlsplit

import pytest
from django.urls import resolve

from tests.pages.history import create_noisy_run, make_run
from webapp.datasets.models import Dataset
from webapp.evaluations.services import evaluate
from webapp.studies.models import Member, Study

HOSTILE_NAME = "<img src=x onerror=alert(1)> =1+1"
THEMES_AND_WIDTHS = [("light", 1440), ("dark", 390)]
LIST_HREFS_SCRIPT = "all => all.map(link => link.getAttribute('href'))"
IS_THEME_APPLIED_SCRIPT = (
    "theme => document.documentElement.dataset.theme === theme && !document.querySelector('#model-state .spinner')"
)
IS_RENDERED_SCRIPT = """() =>
    !document.querySelector('.htmx-request, .chart[data-figure] .plot:empty:not([data-blank])')
    && !document.querySelector('#scale .plot:empty:not([data-blank]), #augmentation .spinner')"""
AXE_SCRIPT = """async () => (await axe.run({resultTypes: ['violations']})).violations
    .filter(({impact}) => ['serious', 'critical'].includes(impact))
    .flatMap(({id, nodes}) => nodes.slice(0, 3).map(node => `${id}: ${node.html.slice(0, 150)}`))"""


@pytest.fixture
def audit_page(page, axe_source):
    """Return a function that opens a URL and lists the page's accessibility violations and horizontal overflow."""

    def audit_url(url):
        page.goto(url)
        page.wait_for_function(IS_RENDERED_SCRIPT)
        page.evaluate(axe_source)
        violations = []
        for theme, width in THEMES_AND_WIDTHS:
            page.emulate_media(color_scheme=theme)
            page.set_viewport_size({"width": width, "height": 900})
            page.wait_for_function(IS_THEME_APPLIED_SCRIPT, arg=theme)
            violations += [f"{url} in {theme}: {finding}" for finding in page.evaluate(AXE_SCRIPT)]
            if page.evaluate("document.documentElement.scrollWidth > innerWidth"):
                violations.append(f"{url} overflows horizontally at {width} px")
        return violations

    return audit_url


def test_every_page_of_a_populated_installation_passes_the_audit(
    page, audit_page, client, trained_run, owner, run_jobs, inline_rpc, builtin_model
):
    dataset = trained_run.dataset
    dataset.get_queryset().update(name=HOSTILE_NAME)
    trained_run.get_queryset().update(name=HOSTILE_NAME, tags=[HOSTILE_NAME])
    evaluate(owner, trained_run, dataset, None)
    run_jobs()
    study = Study.objects.create(name=HOSTILE_NAME, owner=owner, dataset=dataset, fixed={}, axes=[["seed", [0]]])
    Member.objects.create(study=study, run=trained_run)
    failed_run = make_run(status="failed", error=HOSTILE_NAME)
    create_noisy_run(20, 3, status="running", owner=owner)
    make_run(status="queued")
    Dataset.objects.create(name="broken", status="failed", error=HOSTILE_NAME)

    start_urls = [f"/runs/{trained_run.pk}", "/runs", f"/studies/compare?runs={trained_run.pk},{failed_run.pk}"]
    url_queue = [*start_urls, f"/datasets/{dataset.pk}", f"/runs/{trained_run.pk}/predictors/0"]
    visited_views = set()
    violations = []
    for url in url_queue:
        view_name = resolve(urlsplit(url).path).view_name
        if view_name in visited_views or view_name.startswith("api"):
            continue
        visited_views.add(view_name)
        response = client.get(url, follow=True)
        assert response.status_code == 200, url
        if response["Content-Type"].startswith("text/html") and "Content-Disposition" not in response:
            violations += audit_page(url)
            url_queue += page.locator("a[href^='/']").evaluate_all(LIST_HREFS_SCRIPT)
    assert not violations + audit_page(f"/runs/{failed_run.pk}")
    assert visited_views >= {
        "runs:launch",
        "evaluations:errors",
        "detection:inspect",
        "studies:detail",
        "accounts:account",
    }


def test_the_pages_of_an_empty_installation_pass_the_audit(page, audit_page, builtin_model, inline_rpc):
    violations = [violation for url in ("/runs", "/datasets", "/studies", "/detect") for violation in audit_page(url)]
    page.context.clear_cookies()
    assert not violations + audit_page("/login")
    page.evaluate("document.querySelector('main').append(document.createElement('button'))")
    assert "button-name" in page.evaluate(AXE_SCRIPT)[0], "axe must report the injected unnamed button"


def test_a_long_path_in_an_error_fits_a_narrow_screen(page, audit_page):
    without_files = Dataset.objects.create(name="shapes", status="finished")
    assert not audit_page(f"/runs/{make_run(dataset=without_files).pk}/evaluate")
    assert without_files.key in page.locator(".empty").inner_text()
    page.problems.clear()  # Chromium logs the 422
