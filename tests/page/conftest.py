import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processor import running_processor

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def processor():
    with running_processor() as running:
        yield running


@pytest.fixture
def page(browser, processor):
    """Signed in. Any dialog, script error, blocked content or outside request fails the test."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
        page.on("request", lambda r: r.url.startswith(processor.http) or faults.append(r.url))
        page.goto(processor.link())
        yield page
    assert faults == []
