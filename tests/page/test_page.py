"""The page in headless Chromium, over a real processor and a real app."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.apps import start_app
from tests.support.model_server import ModelServer, by_tools, call, tool_names
from tests.support.processor import wait_until

TOOL = '"><img src=x onerror=alert(1)></text>'
LOOPING = "<script>alert(2)</script>"
PAGING = "a/b?c=d&e#f +%20 '\"><b>{{7*7}}\n日本語"
SERVICE = "<marquee>shop"


def script(body):
    return call(TOOL, order="A-1") if TOOL in tool_names(body) else by_tools(body)


@pytest.fixture(scope="module", autouse=True)
def run_job(processor):
    settings = {"OTEL_SERVICE_NAME": SERVICE, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with (
        ModelServer(script, delay_s=0.05) as model,
        start_app("tests/page/agents.py", model=model, otlp=processor.grpc, **settings) as app,
    ):

        def run(*job):
            print(json.dumps(job), file=app.stdin, flush=True)
            return json.loads(app.stdout.readline())

        try:
            assert run(PAGING, "list_rows", 20) == {"answer": None}
            assert run(LOOPING, TOOL, 30)["reason"] == "retry"
            wait_until(processor.incidents)
            yield run
        finally:
            app.kill()


def live_table(page):
    return page.get_by_role("region", name="Live on this processor")


def open_session(page, session):
    live_table(page).get_by_role("link", name=" ".join(session.split())).click()


def assert_no_markup_came_alive(page):
    assert page.locator("main :is(img, script, b, marquee)").count() == 0


def test_sessions_are_ranked_by_spend_and_names_stay_text(page):
    page.get_by_role("link", name="Spend").click()
    expect(page.locator("th[aria-sort]")).to_have_text("Spend")
    rows = live_table(page).locator("tbody tr").filter(has_text=SERVICE)
    expect(rows.nth(0)).to_contain_text(PAGING)
    expect(rows.nth(1)).to_contain_text(LOOPING)
    expect(rows.nth(1)).to_contain_text("stopped: retry")
    expect(page.get_by_role("region", name="Latest incidents")).to_contain_text(TOOL)
    assert_no_markup_came_alive(page)


def test_a_loop_is_plain_to_see(page):
    open_session(page, LOOPING)
    expect(page.get_by_role("heading", level=1)).to_have_text(LOOPING)
    expect(page.locator(".notice.bad")).to_contain_text(TOOL)
    timeline = page.locator("table.timeline")
    expect(timeline.locator("tbody th")).to_have_text([TOOL])
    first, *repeats = timeline.locator(".step").all_text_contents()
    assert first.strip() == "A, new, failed"
    assert {text.strip() for text in repeats} == {"A, nothing new, failed"}
    expect(timeline.locator("tfoot")).to_contain_text("nudge")
    expect(timeline.locator("tfoot .badge").last).to_have_text("stop")
    expect(page.locator(".graph .edge.stuck text")).to_have_text(f"{len(repeats)}×")
    expect(page.get_by_role("img", name=re.compile(r"\$0\.0\d+ over \d+ turns"))).to_be_visible()
    assert_no_markup_came_alive(page)


def test_good_work_shows_no_alarm(page):
    open_session(page, PAGING)
    expect(page.locator(".timeline .step").nth(2)).to_have_text("C, new")
    assert page.locator("main :is(.timeline .stale, g.stuck, .bad)").count() == 0
    assert_no_markup_came_alive(page)


def test_an_incident_keeps_its_pictures_and_leads_to_the_session(page):
    page.get_by_role("link", name="Incidents", exact=True).click()
    page.get_by_role("row").filter(has_text=LOOPING).get_by_role("link").click()
    expect(page.locator(".notice.bad")).to_contain_text("Stopped by the")
    expect(page.locator(".timeline .stale").first).to_be_visible()
    assert_no_markup_came_alive(page)
    page.get_by_role("link", name="This session now").click()
    expect(page.locator("summary")).to_have_text(["Resume…", "Stop…"])


def test_incidents_can_be_filtered(page, processor):
    page.goto(f"{processor.http}/incidents")
    for session, found in ((LOOPING, 1), ('"><b>nobody', 0)):
        page.get_by_label("Session", exact=True).fill(session)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_have_count(found)
        expect(page.get_by_label("Session", exact=True)).to_have_value(session)


def test_stop_and_resume_by_keyboard_reach_the_app(page, run_job):
    def press(control):
        expect(page.locator("summary")).to_have_text(control)
        for _ in range(10):
            page.keyboard.press("Tab")
            if page.locator("summary:focus").count():
                break
        for key in ("Enter", "Escape", "Enter", "Tab", "Enter"):
            page.keyboard.press(key)

    open_session(page, PAGING)
    press("Stop…")
    expect(page.locator(".notice.bad")).to_contain_text("Stopped by an operator")
    wait_until(lambda: run_job(PAGING, "list_rows", 1).get("decided_by") == "operator")
    press("Resume…")
    expect(page.locator("summary")).to_have_text("Stop…")
    wait_until(lambda: run_job(PAGING, "list_rows", 1) == {"answer": None})


def test_the_page_says_when_it_is_out_of_date(page):
    page.context.set_offline(True)
    expect(page.get_by_role("status")).to_be_visible()


def test_searching_for_an_unknown_session_says_so(page):
    page.get_by_label("Session id").fill("<b>nobody")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("no session '<b>nobody'")
    assert_no_markup_came_alive(page)


def test_dark_and_narrow_screens(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    open_session(page, LOOPING)
    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_a_browser_that_has_not_signed_in_sees_nothing(browser, processor):
    with browser.new_context() as stranger:
        answer = stranger.new_page().goto(processor.http)
        assert answer.status == 401
        assert "loopfuse page" in answer.text()
