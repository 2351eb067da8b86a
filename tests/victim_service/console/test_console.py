"""The console and the API reference, in a real browser."""

import os
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser_page, console_page, sign_in
from tests.support.census import census, made_up, send
from tests.support.processes import ADMIN_KEY, API_KEY, Server, wait_until

MARKUP = '<img src=x onerror="document.title=1">'
ROWS = census(1000, seed=2).drop(columns="label")


def rob(server, name):
    key = server.new_key(name=name, price=2.5, quota=1000)
    send(server, made_up(ROWS[:100]), key["secret"])
    wait_until(lambda: server.admin("GET", "/keys")[key["id"] - 1]["suspicion"] >= 1)
    return key


def confirm(page, name, title):
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("heading")).to_contain_text(title)
    dialog.get_by_role("button", name=name, exact=True).click()
    return dialog


@pytest.fixture(scope="module")
def busy(census_victim, postgres, tmp_path_factory):
    folder, database = tmp_path_factory.mktemp("console"), postgres.new_database()
    with Server(census_victim, folder, "--workers", 2, database=database, fresh=True) as server:
        send(server, ROWS[:200], API_KEY)
        send(server, ROWS[:5], server.new_key(name="first ", quota=5)["secret"])
        yield server, rob(server, MARKUP)


def test_only_the_admin_key_signs_in(busy):
    with browser_page() as page:
        assert page.goto(busy[0].url).status == 401
        sign_in(page, API_KEY)
        expect(page.get_by_role("alert")).to_have_text("That is not the admin key.")
        expect(page.get_by_role("table")).to_have_count(0)


def test_an_operator_understands_an_alert_and_acts_on_it(busy):
    server, suspect = busy
    with console_page(server) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        rows, alert = page.locator("#keys tbody tr"), page.locator(".alert").last
        expect(rows.first).to_contain_text(MARKUP)
        expect(rows.filter(has_text="first␣")).to_contain_text("quota spent")
        expect(alert).to_contain_text(re.compile(r"\d+% of its last \d+ .* against about \d+% of"))

        # A worse key arrives, and nothing moves until the operator asks.
        rob(server, "newcomer")
        expect(rows.last).to_contain_text("newcomer")
        expect(page.locator("#alerts")).not_to_contain_text("newcomer")
        rows.first.get_by_role("button", name="Block").dblclick()
        confirm(page, "Block", MARKUP)
        expect(rows.first).to_contain_text("blocked")
        assert send(server, ROWS[:1], suspect["secret"]).status_code == 403
        page.get_by_role("button", name=re.compile(r"\d newer")).click()
        expect(page.locator(".alert").first).to_contain_text("newcomer")
        page.get_by_role("button", name="Used").click()
        expect(rows.first.get_by_role("link")).to_have_text("first")

        alert.get_by_role("link", name="See its queries").click()
        expect(page.locator("#title")).to_contain_text(MARKUP)
        expect(page.locator("#queries figure").first).to_contain_text("odd")
        expect(page.locator("#detectors h2").first).not_to_have_text("PRADA")
        alert.get_by_role("button", name="Dismiss").click()
        page.get_by_label("Why").fill("A load test")
        confirm(page, "Dismiss", MARKUP)
        expect(alert).to_contain_text("Dismissed: A load test")
        expect(page.locator("#log tbody td:nth-child(2)")).to_have_text(
            ["dismiss", "block", "create"]
        )
        page.get_by_role("link", name="All keys").click()
        expect(page.locator("#queries figure")).to_have_count(24)
        page.locator("#query-pages").get_by_role("button", name="Older").click()
        expect(page.locator("#queries figure").first).to_have_attribute(
            "title", re.compile("query 76,")
        )
        page.goto(f"{server.url}/admin#key=999")
        expect(page.get_by_text("There is no key 999.")).to_be_visible()
        expect(page.get_by_role("button", name="Block")).to_have_count(0)
        assert (errors, page.title()) == ([], "MExMI Lab console")


def test_a_key_is_made_changed_and_revoked_on_a_phone(busy):
    server = busy[0]
    with console_page(server) as page:
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.get_by_role("button", name="New key").click()
        page.get_by_role("dialog").get_by_label("Name").fill("first")
        dialog = confirm(page, "Create", "New key")
        expect(dialog).to_contain_text("A key named 'first' already exists.")
        dialog.get_by_label("Name").fill("acme")
        dialog.get_by_label("Price").fill("1.5")
        secret = confirm(page, "Create", "New key").locator("code").inner_text()
        dialog.get_by_role("button", name="Done").click()
        page.locator("#keys").get_by_role("link", name="acme").click()
        page.get_by_role("button", name="Change").click()
        dialog.get_by_label("Quota").fill("3")
        confirm(page, "Save", "acme")
        expect(page.locator("#figures")).to_contain_text("Quota3Rate limit–Price of 1,0001.5")
        assert secret not in page.content()
        assert send(server, ROWS[:3], secret).status_code == 200
        page.get_by_role("button", name="Revoke").click()
        confirm(page, "Revoke", "acme")
        expect(page.locator("#figures")).to_contain_text("revoked")
        assert send(server, ROWS[:1], secret).status_code == 401


def test_a_hung_server_shows_and_pages_load_nothing_from_elsewhere(victim, digits, tmp_path):
    with Server(victim.folder, tmp_path) as server, console_page(server) as page:
        server.infer(digits[:30])
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.reload()
        assert page.locator("#queries img").first.evaluate("image => image.naturalWidth") == 28
        os.kill(server.process.pid, signal.SIGSTOP)
        try:
            expect(page.get_by_role("alert")).to_contain_text("does not answer", timeout=15_000)
        finally:
            os.kill(server.process.pid, signal.SIGCONT)
        page.goto(f"{server.url}/docs")
        expect(page.get_by_text("Classify (ModelArts)")).to_be_visible(timeout=30_000)
    assert [url for url in requested if not url.startswith((server.url, "data:"))] == []


@pytest.mark.parametrize("kind", ["table", "image"])
def test_every_example_in_the_reference_works_and_is_harmless(busy, server, kind):
    server, tried = busy[0] if kind == "table" else server, 0
    key = server.new_key(price=2.5)
    for path, operations in server.client.get("/openapi.json").json()["paths"].items():
        for method, operation in operations.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            if body:
                example = body.get("example") or body["schema"]["examples"][0]
                secret = ADMIN_KEY if operation["security"] == [{"admin": []}] else key["secret"]
                url, headers = path.format(key_id=key["id"]), {"x-auth-token": secret}
                assert server.client.request(method, url, json=example, headers=headers).is_success
                tried += 1
    after = server.admin("GET", f"/keys/{key['id']}")
    assert (tried >= 5, after["price"], after["rate_limit"]) == (True, 2.5, None)
