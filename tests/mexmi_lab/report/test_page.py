"""Both reports in Chromium: on a desktop, on a phone, in the dark and on paper."""

import re

import pytest

from mexmi_lab.report import write_audit, write_report
from tests.support import made_up_results as made_up
from tests.support.browser import browser_page

PRINTED_WIDTHS = {"A4": 703, "Letter": 725}
"""In pixels, inside the margins."""
CUT_OFF = """[...document.querySelectorAll('td, p, li, img, pre')]
    .filter(each => each.getBoundingClientRect().right > innerWidth + 1
        || each.scrollWidth > each.clientWidth + 1).map(each => each.textContent)"""
COLOURS = """[...document.querySelectorAll('p, td, small, h2 span')]
    .map(e => getComputedStyle(e).color)"""


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    write_report(
        next(r for r in map(made_up.generated, range(9)) if not r.arenas[0].missing), folder
    )
    write_audit(made_up.AUDIT, folder)
    return folder


@pytest.fixture(params=["report.html", "audit.html"])
def page(request, browser, folder):
    browser.emulate_media(media="screen", color_scheme="light")
    browser.goto((folder / request.param).as_uri())
    return browser


@pytest.mark.parametrize("width", [1280, 390])
def test_no_figure_is_off_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate(CUT_OFF) == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert set(page.evaluate("[...document.images].map(i => i.naturalWidth > 0)")) == {True}


def test_the_verdicts_and_the_recommendation_are_on_the_first_screen(browser, folder):
    browser.emulate_media(media="screen")
    browser.set_viewport_size({"width": 1280, "height": 720})
    browser.goto((folder / "report.html").as_uri())
    boxes = [each.bounding_box() for each in browser.locator(".card, .advice").all()[:4]]
    assert [box["y"] + box["height"] <= 720 for box in boxes] == [True] * 4


@pytest.mark.parametrize("paper", PRINTED_WIDTHS)
def test_print_cuts_nothing_off_and_leaves_nothing_out(page, paper):
    page.set_viewport_size({"width": PRINTED_WIDTHS[paper], "height": 1000})
    page.emulate_media(media="print")
    assert page.locator("details:not([open]) td").count() > 0
    assert page.evaluate("[...document.querySelectorAll('td')].every(e => e.checkVisibility())")
    assert page.evaluate(CUT_OFF) == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_can_be_read_against_the_page(page, scheme):
    def luminance(colour):
        channels = [((int(c) / 255 + 0.055) / 1.055) ** 2.4 for c in re.findall(r"\d+", colour)]
        return 0.05 + sum(map(float.__mul__, channels, (0.2126, 0.7152, 0.0722), strict=False))

    page.emulate_media(color_scheme=scheme)
    behind = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (behind < 0.1) == (scheme == "dark")
    for ink in map(luminance, set(page.evaluate(COLOURS))):
        assert max(ink / behind, behind / ink) > 4.5
