"""Links, anchors and images lead somewhere, and the README leads to every page."""

import re
from collections import Counter

import pytest

from support.doc_pages import PAGES, ROOT, prose_of


def links_of(page):
    """Each local link's file and anchor."""
    prose = re.sub(r"`[^`\n]*`", "code", prose_of(page))
    links = []
    for target in re.findall(r"\]\(([^)]+)\)", prose):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            path = page.parent / file if file else page
            links.append((path.resolve(), anchor))
    return links


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    counts = Counter(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)
    repeated = {f"{name}-{number}" for name, count in counts.items() for number in range(1, count)}
    return set(counts) | repeated


@pytest.mark.parametrize("page", PAGES)
def test_every_link_resolves(page):
    for file, anchor in links_of(PAGES[page]):
        assert file.exists()
        if anchor:
            assert anchor in anchors_of(file), f"{file} has no such heading."


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links_of(PAGES["README"])}
    assert {page.resolve() for name, page in PAGES.items() if name != "README"} - linked == set()


def test_every_image_is_shown():
    linked = {file for page in PAGES.values() for file, _ in links_of(page)}
    assert {image.resolve() for image in ROOT.glob("docs/images/*")} - linked == set()
