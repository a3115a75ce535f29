"""The manual in the app, and the links to it."""

import re
from urllib.parse import urljoin, urlsplit

import pytest
from django.conf import settings
from hatchling.builders.wheel import WheelBuilder
from lxml import html

from tests.pages.history import create_noisy_run
from webapp.manual.pages import list_images, list_page_titles, render_page
from webapp.manual.templatetags.manual import ANCHORS, find_anchor
from webapp.runs.charts import CHARTS


def is_resolvable(url):
    parts = urlsplit(url)
    name = parts.path.removeprefix("/manual/")
    if name not in list_page_titles():
        return False
    return not parts.fragment or parts.fragment in {heading.anchor for heading in render_page(name).headings}


def test_every_chart_has_a_section():
    templates = settings.TEMPLATES[0]["DIRS"][0].rglob("*.html")
    pattern = re.compile(r'{%\s+(?:chart|manual_link)\s+"([^"]+)"')
    chart_ids = {*CHARTS, *(chart_id for path in templates for chart_id in pattern.findall(path.read_text()))}
    assert {"map", "confusion", "scale"} <= chart_ids
    assert not [chart_id for chart_id in chart_ids if not find_anchor(chart_id)]
    assert not [anchor for anchor in ANCHORS.values() if not is_resolvable(f"/manual/charts#{anchor}")]


def test_each_chart_of_the_live_page_links_to_its_section(client):
    document = html.fromstring(client.get(f"/runs/{create_noisy_run(3, 3).pk}").text)
    figures = document.xpath("//figure[.//*[@data-download]]")
    assert len(figures) > 10
    for figure in figures:
        (url,) = figure.xpath(".//a[@class='manual-link']/@href")
        assert "#" in url
        assert is_resolvable(url)


def test_every_link_and_image_of_the_manual_resolves(client):
    broken_urls = []
    for name in list_page_titles():
        (article,) = html.fromstring(client.get(f"/manual/{name}").text).xpath("//article")
        urls = [urljoin(f"/manual/{name}", url) for url in article.xpath(".//a[not(@class)]/@href")]
        broken_urls += [(name, url) for url in urls if not urlsplit(url).scheme and not is_resolvable(url)]
        for url in article.xpath(".//img/@src"):
            assert b"".join(client.get(url).streaming_content)
    assert not broken_urls


@pytest.mark.parametrize("url", ["/manual/missing", "/manual/screenshot", "/manual/images/..", "/manual/images/a.png"])
def test_other_files_are_not_served(client, url):
    assert client.get(url).status_code == 404


def test_a_wheel_holds_the_manual_where_the_settings_look_for_it():
    root = settings.MANUAL_DIRECTORY.parent
    paths = {file.distribution_path for file in WheelBuilder(str(root)).recurse_included_files()}
    assert {f"webapp/docs/{name}.md" for name in list_page_titles()} <= paths
    assert {f"webapp/docs/images/{name}" for name in list_images()} <= paths
    assert "webapp/templates/manual/page.html" in paths
