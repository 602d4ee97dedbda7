"""The API, its guard, and the commands on top of it."""

import json
import os
import subprocess
from itertools import pairwise

import httpx
import pytest

from loopfuse_processor.sessions.session import MAX_CURVE_POINTS
from tests.processor.traffic import Writer, failing_turns, healthy_turns, send, spend
from tests.support.processor import LOOPFUSE, wait_until


@pytest.fixture
def browser(processor):
    with httpx.Client(base_url=processor.http, trust_env=False) as client:
        yield client


def loopfuse(processor, *arguments, **env):
    env = os.environ | {"LOOPFUSE_URL": processor.http, "LOOPFUSE_TOKEN": processor.token} | env
    return subprocess.run([LOOPFUSE, *arguments], env=env, capture_output=True, text=True)


def test_sessions_are_ranked_by_risk_and_by_spend(processor):
    risky, costly = Writer(), Writer()
    send(processor, risky.report(*failing_turns(7)), costly.report(spend(20), spend(None)))
    for order, first, second in (("risk", risky, costly), ("spend", costly, risky)):
        ids = [s["session"] for s in processor.get("sessions", order=order, limit=500)["sessions"]]
        assert ids.index(first.session) < ids.index(second.session)
    assert processor.get("session", id=costly.session)["summary"]["unpriced_calls"] == 1


def test_a_long_session_has_a_bounded_curve_that_spans_it(processor):
    writer = Writer()
    send(processor, writer.report(*healthy_turns(450)))
    view = processor.get("session", id=writer.session)
    turns = [point["turn"] for point in view["cost_curve"]]
    assert MAX_CURVE_POINTS / 2 <= len(turns) <= MAX_CURVE_POINTS + 1
    assert (turns[0], turns[-1]) == (1, 450)
    assert max(b - a for a, b in pairwise(turns)) <= 32
    assert view["cost_curve"][-1]["cost_usd"] == pytest.approx(4.5)
    assert view["timeline"][-1]["tools"] == ["list_rows"]


def test_incidents_are_paged_newest_first(processor):
    writers = [Writer(service="paged") for _ in range(5)]
    send(processor, *(writer.report(*failing_turns()) for writer in writers))
    wait_until(lambda: len(processor.incidents(service="paged")) == 5)
    pages = [processor.get("incidents", service="paged", limit=2)]
    while before := pages[-1]["next"]:
        pages.append(processor.get("incidents", service="paged", limit=2, before=before))
    ids = [each["summary"]["session"] for page in pages for each in page["incidents"]]
    assert ids == [writer.session for writer in reversed(writers)]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("sessions?limit=0", None, 400, "limit"),
        ("sessions?order=age", None, 400, "risk or spend"),
        ("incidents?limit=many", None, 400, "limit"),
        ("incidents?rules=retry", None, 400, "rules"),
        ("incidents/0", None, 404, "no incident"),
        ("stop", '{"id": "never seen"}', 404, "scope"),
        ("stop", '{"id": 3}', 400, "id"),
        ("stop", '{"id": "\\ud800", "scope": "s"}', 400, "surrogate"),
        ("stop", " " * 20_000, 413, "bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_names_its_cause(processor, path, body, status, cause):
    answer = processor.api.request("POST" if body else "GET", f"/api/{path}", content=body)
    assert answer.status_code == status
    assert cause in answer.json()["error"]


def test_an_id_in_two_scopes_needs_its_scope(processor):
    send(processor, *(Writer(session="twin", scope=scope).report() for scope in "ab"))
    assert processor.api.post("/api/stop", json={"id": "twin"}).status_code == 409
    processor.post("stop", id="twin", scope="a")
    assert processor.get("session", id="twin", scope="b")["summary"]["stop"] is None


@pytest.mark.parametrize(
    ("headers", "reason"),
    [
        ({"Authorization": ""}, "token"),
        ({"Authorization": "Bearer guess", "Cookie": "loopfuse=99999999999.0.0"}, "token"),
        ({"Origin": "http://elsewhere.example"}, "origin"),
        ({"Origin": "http://127.0.0.1:1"}, "origin"),
        ({"Origin": "null"}, "origin"),
        ({"Host": "rebound.example"}, "host"),
    ],
)
def test_a_strangers_call_does_nothing_and_is_counted(processor, rise, headers, reason):
    refused, writer = rise("loopfuse_api_refused_total", reason=reason), Writer()
    send(processor, writer.report())
    answer = processor.api.post("/api/stop", json={"id": writer.session}, headers=headers)
    assert answer.status_code == (401 if reason == "token" else 403)
    assert refused() == 1
    assert processor.get("session", id=writer.session)["summary"]["stop"] is None


def test_an_allowed_host_name_is_served(processor):
    assert processor.api.get("/api/status", headers={"Host": "Fuse.example:80"}).is_success


def test_a_link_works_once_and_its_cookie_needs_an_origin_to_act(processor, browser):
    link = processor.link()
    assert browser.get("/", params={"token": processor.token}).status_code == 401
    signed_in = browser.get(link)
    assert (signed_in.status_code, signed_in.headers["location"]) == (303, "/")
    assert {"HttpOnly", "SameSite=strict"} <= set(signed_in.headers["set-cookie"].split("; "))
    assert (
        "default-src 'none'"
        in browser.get("/").raise_for_status().headers["content-security-policy"]
    )
    assert browser.post("/api/link").status_code == 403
    assert browser.post("/api/link", headers={"Origin": processor.http}).is_success
    browser.cookies.clear()
    assert browser.get(link).status_code == 401
    assert processor.token not in link + processor.output
    assert "token=" not in processor.output


def test_the_commands_list_stop_and_resume(processor):
    id = "[bold]a/b?\x1b[2J"
    send(processor, Writer(session=id, scope="commands").report(spend(30)))
    assert "is stopped" in loopfuse(processor, "stop", id).stdout
    listing = loopfuse(processor, "sessions", "--by", "spend", "--limit", "500").stdout
    assert "stopped (operator)" in next(row for row in listing.splitlines() if repr(id) in row)
    assert "is resumed" in loopfuse(processor, "resume", id).stdout
    lines = loopfuse(processor, "sessions", "--json", "--limit", "500").stdout.splitlines()
    assert [each["stop"] for each in map(json.loads, lines) if each["session"] == id] == [None]
    refused = loopfuse(processor, "sessions", LOOPFUSE_TOKEN="another")
    assert (refused.returncode, "LOOPFUSE_TOKEN" in refused.stderr) == (1, True)
