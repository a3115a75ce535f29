"""Renders the Markdown files of docs/ as HTML, with their links rewritten to the app's URLs."""

import functools
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from django.urls import reverse
from markdown_it import MarkdownIt
from markdown_it.token import Token

# The order of the navigation. A page that is not listed follows in alphabetical order.
PAGE_ORDER = (
    "first-run",
    "install",
    "datasets",
    "formats",
    "labelling",
    "recipes",
    "monitoring",
    "charts",
    "imm",
    "evaluation",
)


class Heading(NamedTuple):
    level: int
    anchor: str
    text: str


class Page(NamedTuple):
    html: str
    headings: list[Heading]


@functools.cache
def list_page_titles() -> dict[str, str]:
    """Return each page's first heading by its name, which is its file's stem, in the order of the navigation."""
    paths = {path.stem: path for path in sorted(settings.MANUAL_DIRECTORY.glob("*.md"))}
    names = dict.fromkeys([*(name for name in PAGE_ORDER if name in paths), *paths])
    return {name: paths[name].read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for name in names}


def list_images() -> dict[str, Path]:
    return {path.name: path for path in (settings.MANUAL_DIRECTORY / "images").iterdir()}


@functools.cache
def render_page(name: str) -> Page:
    """Render the page `name`, a key of `list_page_titles`. HTML in its source is escaped."""
    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    tokens = parser.parse((settings.MANUAL_DIRECTORY / f"{name}.md").read_text(encoding="utf-8"))
    headings = []
    slug_counts: Counter[str] = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            text = "".join(child.content for child in tokens[index + 1].children or [])
            # GitHub's rule for anchors, so that one link works there and here.
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            anchor = f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug
            slug_counts[slug] += 1
            token.attrSet("id", anchor)
            headings.append(Heading(int(token.tag[1]), anchor, text))
        _rewrite_links(token.children or [])
    html = parser.renderer.render(tokens, parser.options, {})
    # Regions that scroll must be reachable by keyboard.
    html = html.replace("<table>", '<div class="table-wrap" tabindex="0"><table>').replace("</table>", "</table></div>")
    return Page(html.replace("<pre>", '<pre tabindex="0">'), headings)


def _rewrite_links(tokens: list[Token]) -> None:
    """Rewrite relative links in place. A link to a repository file outside the manual becomes plain text."""
    link_tag = "a"
    for token in tokens:
        if token.type == "image":
            token.attrSet("src", reverse("manual:image", args=[Path(str(token.attrs["src"])).name]))
        elif token.type == "link_close":
            token.tag = link_tag
        elif token.type == "link_open":
            url = urlsplit(str(token.attrs["href"]))
            name = url.path.removesuffix(".md")
            if name in list_page_titles():
                token.attrSet("href", reverse("manual:page", args=[name], fragment=url.fragment or None))
            elif url.path and not url.scheme:
                token.tag = "span"
                token.attrs = {}
            link_tag = token.tag
