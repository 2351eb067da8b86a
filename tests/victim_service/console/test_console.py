"""The console and the API reference, in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page, console_page, sign_in
from tests.support.processes import API_KEY, Server, wait_until

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def busy(victim, digits, tmp_path_factory):
    with Server(victim.folder, tmp_path_factory.mktemp("console")) as server:
        server.infer(digits[:500])
        suspect = server.new_key(name=MARKUP, price=2.5, quota=1000)
        server.infer(digits[[*range(200), *range(200)]], suspect["secret"])
        wait_until(lambda: server.admin("GET", f"/keys/{suspect['id']}")["evidence"])
        yield server, suspect


def test_only_the_admin_key_signs_in(busy):
    with browser_page() as page:
        assert page.goto(f"{busy[0].url}/admin").status == 401
        sign_in(page, API_KEY)
        expect(page.get_by_role("alert")).to_have_text("That is not the admin key.")
        expect(page.get_by_role("table")).to_have_count(0)


def test_an_operator_finds_the_suspect_and_blocks_it(busy, digits):
    server, suspect = busy
    with console_page(server) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        row = page.locator("#keys tbody tr").first
        expect(row.locator("td").nth(2)).to_have_text("400")
        expect(page.locator("#alerts")).to_contain_text("Mostly repeats")
        expect(page.locator("#queries img")).to_have_count(24)
        assert page.locator("#queries img").first.evaluate("image => image.naturalWidth") == 28

        row.get_by_role("link").click()
        expect(page.locator("#title")).to_have_text(MARKUP)
        expect(page.locator("#detectors polyline")).to_have_count(2)
        expect(page.locator("#detectors rect")).to_have_count(40)
        page.get_by_role("button", name="Block", exact=True).click()
        unblock = page.get_by_role("button", name="Unblock")
        unblock.wait_for()
        assert server.infer(digits[:1], suspect["secret"]).status_code == 403
        unblock.click()
        expect(page.locator("#figures")).to_contain_text("active")
        assert server.infer(digits[600:700], suspect["secret"]).status_code == 200
        expect(page.locator("#figures dd").first).to_have_text(
            re.compile(r"^[1-9]"), timeout=15_000
        )
        assert (errors, page.title()) == ([], "MExMI Lab console")


def test_pages_load_nothing_from_elsewhere(busy):
    server = busy[0]
    with console_page(server) as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.reload()
        page.locator("#queries img").first.wait_for()
        page.goto(f"{server.url}/docs")
        expect(page.get_by_text("Classify (ModelArts)")).to_be_visible(timeout=30_000)
    assert [url for url in requested if not url.startswith((server.url, "data:"))] == []
