"""Links, anchors and images lead somewhere, and the README leads to every page."""

import re

import pytest

from support.doc_pages import PAGES, ROOT, prose_of


def links_of(page):
    """Each local link's file and anchor."""
    prose = re.sub(r"`[^`\n]*`", "code", prose_of(page))
    parts = (target.partition("#") for target in re.findall(r"\]\(([^)]+)\)", prose) if "://" not in target)
    return [((page.parent / file).resolve() if file else page.resolve(), anchor) for file, _, anchor in parts]


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    names = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{earlier}" if (earlier := names[:at].count(name)) else name for at, name in enumerate(names)}


@pytest.mark.parametrize("page", PAGES)
def test_every_link_resolves(page):
    links = links_of(PAGES[page])
    assert [link for link in links if not link[0].exists() or (link[1] and link[1] not in anchors_of(link[0]))] == []


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links_of(PAGES["README"])}
    assert {page.resolve() for name, page in PAGES.items() if name != "README"} - linked == set()


def test_every_image_is_shown():
    linked = {file for page in PAGES.values() for file, _ in links_of(page)}
    assert {image.resolve() for image in ROOT.glob("docs/images/*")} - linked == set()
