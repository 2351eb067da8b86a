"""The installed Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.support.processes import ADMIN_KEY


@contextmanager
def browser_page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page(viewport={"width": 1200, "height": 900})
        browser.close()


def sign_in(page, key):
    page.get_by_label("Admin key").fill(key)
    page.get_by_role("button", name="Sign in").click()


@contextmanager
def console_page(server):
    with browser_page() as page:
        page.goto(f"{server.url}/admin")
        sign_in(page, ADMIN_KEY)
        page.get_by_role("heading", name="All traffic").wait_for()
        yield page
