"""From Reports over gRPC to signed Orders, on a real processor."""

import math
import socket
import time

import pytest
from msgspec.structs import replace

from loopfuse_core.keys import Keyring
from loopfuse_core.policy import Policy
from loopfuse_core.step import Ending, Status, Wait
from loopfuse_core.wire import Breaker, Hello, Resume, Stop
from tests.processor.traffic import (
    ENV,
    OUTAGE,
    KillSwitch,
    Writer,
    carrying,
    export,
    failing_turns,
    healthy_turns,
    opening,
    own_stop,
    request,
    send,
    serving,
    spend,
    step,
)
from tests.support.processor import running_processor, wait_until


def stop_of(processor, writer):
    return processor.get("session", id=writer.session, scope=writer.scope)["summary"]["stop"]


def endpoint_status(processor, endpoint):
    return next(e for e in processor.get("status")["endpoints"] if e["endpoint"] == endpoint)


def test_a_new_endpoint_is_greeted_with_the_policy(processor, app):
    send(processor, app.writer().report())
    assert Policy.from_dict(app.wait_for(Hello).policy) == Policy()
    wait_until(lambda: endpoint_status(processor, app.endpoint)["last_result"] == "ok")
    assert endpoint_status(processor, app.endpoint)["greeting"]["patched"] == ["openai"]


def test_a_loop_is_stopped_and_its_neighbour_is_not(processor, app, rise):
    timed = processor.metric("loopfuse_kill_duration_seconds_count") or 0
    stuck = rise("loopfuse_runs_ended_total", status="stuck")
    looping, healthy = app.writer(), app.writer()
    send(processor, healthy.report(*healthy_turns(40)), looping.report(opening(), *failing_turns()))
    stop = app.wait_for(Stop)
    assert (stop.session, stop.writer, stop.run) == (looping.session, looping.id, 1)
    assert stop.verdict.rule == "retry"
    assert stop_of(processor, healthy) is None
    assert stuck() == 1
    wait_until(lambda: processor.metric("loopfuse_kill_duration_seconds_count") == timed + 1)


def test_a_stop_is_retried_until_acknowledged_and_no_redirect_is_followed(processor, app):
    app.statuses = [500, 307, 500, 503]
    send(processor, app.writer().report(*failing_turns()))
    app.wait_for(Stop)
    app.wait_for(Hello)
    assert len(app.posts) == len({headers["Loopfuse-Signature"] for headers, _ in app.posts}) == 6


def test_a_loop_across_processes_stops_each_past_a_hung_one(processor, app, other_app):
    with socket.create_server(("127.0.0.1", 0)) as hung:
        silent = Writer(f"127.0.0.1:{hung.getsockname()[1]}/a")
        writers = [app.writer(silent.session), other_app.writer(silent.session)]
        turns = [writers[n % 2].report(*failing_turns(1)) for n in range(14)]
        send(processor, silent.report(), *turns)
        assert [each.wait_for(Stop).writer for each in (app, other_app)] == [w.id for w in writers]


def test_a_turn_that_two_processes_report_counts_once(processor):
    first = Writer()
    second = Writer(session=first.session)
    steps = [step("fetch", {}, "Error 404", id=n + 1) for n in range(6)]
    send(processor, *(writer.report(each) for each in steps for writer in (first, second)))
    view = processor.get("session", id=first.session)
    assert (len(view["timeline"]), view["summary"]["stop"]) == (6, None)


def test_only_an_opening_newer_than_the_stop_lifts_it(processor, app, other_app):
    first = app.writer()
    joiner = other_app.writer(first.session)
    send(processor, first.report(*failing_turns()))
    send(processor, joiner.report(opening(time.time() - 30)))
    assert other_app.wait_for(Stop).run == 1
    send(processor, joiner.report(opening()))
    assert app.wait_for(Resume).generation > app.wait_for(Stop).generation
    assert stop_of(processor, first) is None
    assert not other_app.got(Resume)


def test_an_opening_lifts_a_stop_from_a_process_whose_clock_is_behind(processor, app):
    first = app.writer()
    with serving(KillSwitch(clock_ahead_s=-60)) as slow:
        send(processor, slow.writer().report(), first.report(*failing_turns()))
        wait_until(lambda: endpoint_status(processor, slow.endpoint)["greeting"])
        send(processor, slow.writer(first.session).report(opening(time.time() - 59)))
    assert stop_of(processor, first) is None


def test_a_verdict_on_a_finished_run_is_recorded_and_not_sent(processor, app):
    writer = app.writer()
    send(processor, writer.report(*failing_turns(), opening(), *healthy_turns(1)))
    (incident,) = wait_until(lambda: processor.incidents(session=writer.session))
    assert not incident["verdict"]["enforced"]
    send(processor, writer.report(*failing_turns()))
    assert app.wait_for(Stop).run == 1
    assert len(app.got(Stop)) == 1


def test_an_apps_own_stop_is_one_incident_and_is_passed_on(processor, app, other_app):
    writer = app.writer()
    other = other_app.writer(writer.session)
    send(processor, other.report(), writer.report(*failing_turns(), own_stop()))
    send(processor, other.report(own_stop()))
    assert other_app.wait_for(Stop).verdict.rule == "chant"
    (incident,) = wait_until(lambda: processor.incidents(session=writer.session))
    assert incident["decided_by"] == "embedded"
    assert not app.got(Stop)


def test_a_lost_report_delays_a_stop_and_does_not_prevent_it(processor, app, rise):
    gaps, writer = rise("loopfuse_gaps_total"), app.writer()
    writer.report(*healthy_turns(1))
    send(processor, writer.report(*failing_turns()))
    app.wait_for(Stop)
    assert gaps() == 1


def test_an_operators_stop_lasts_until_resumed_and_goes_ahead(processor, app, other_app):
    writer = app.writer(scope="operated")
    send(processor, writer.report(*healthy_turns(2)))
    outcome = processor.post("stop", id=writer.session)
    assert (outcome["stopped"], outcome["changed"], outcome["stored"]) == (True, True, True)
    send(processor, writer.report(opening()), other_app.writer(scope="operated").report())
    assert stop_of(processor, writer)["decided_by"] == "operator"
    stops = [each.wait_for(Stop, writer.session) for each in (app, other_app)]
    processor.post("resume", id=writer.session)
    for each, stop in zip((app, other_app), stops, strict=True):
        assert each.wait_for(Resume).generation > stop.generation


def test_a_resumed_loop_is_judged_afresh(processor, app):
    writer = app.writer()
    send(processor, writer.report(*failing_turns()))
    assert processor.post("resume", id=writer.session)["changed"]
    writer.run += 1  # As the app does on a Resume.
    send(processor, writer.report(*failing_turns(3)))
    assert stop_of(processor, writer) is None
    send(processor, writer.report(*failing_turns()))
    wait_until(lambda: [stop.run for stop in app.got(Stop)] == [0, 1])


def test_a_wait_past_its_limit_is_released(processor, app):
    send(processor, app.writer().report(Wait(time.time(), 7, "", "nobody", limit_s=0.1)))
    verdict = app.wait_for(Stop).verdict
    assert (verdict.rule, verdict.wait_id) == ("deadlock", 7)


def test_a_wait_whose_end_may_be_lost_stops_nothing(processor, app):
    ended, still_waiting = app.writer(), app.writer()
    wait = Wait(time.time(), 7, "", "nobody", limit_s=0.3)
    begun, _lost = ended.report(wait), ended.report(replace(wait, ended=True))
    send(processor, begun, ended.report(spend(), urgent=True), still_waiting.report(wait))
    app.wait_for(Stop, still_waiting.session)
    assert stop_of(processor, ended) is None


def test_orders_are_signed_with_the_key_that_the_app_holds(processor):
    old = Keyring("the secret before")
    with serving(KillSwitch(old)) as app:
        export(processor, request([carrying(app.writer().report(*failing_turns()), old.current)]))
        assert app.wait_for(Stop)


@pytest.mark.parametrize("host", ["127.0.0.2", "localhost"])
def test_an_endpoint_that_is_not_an_allowed_address_is_not_called(processor, app, rise, host):
    refused = rise("loopfuse_callbacks_total", order="stop", result="not_allowed")
    unacknowledged = rise("loopfuse_kills_unacknowledged_total")
    endpoint = app.endpoint.replace("127.0.0.1", host)
    send(processor, Writer(endpoint).report(*failing_turns()))
    assert refused() == 1 <= unacknowledged()
    assert endpoint_status(processor, endpoint)["last_result"] == "not_allowed"
    assert not app.posts


def test_each_run_is_counted_once_with_its_status(processor, rise):
    ended = {s: rise("loopfuse_runs_ended_total", status=s) for s in ("completed", "over_budget")}
    heeded, writer = rise("loopfuse_nudges_heeded_total"), Writer(service="counted")
    events = [*failing_turns(5), *healthy_turns(8), Ending(time.time(), Status.COMPLETED)]
    send(processor, writer.report(opening(), *events))
    send(processor, writer.report(opening(), spend(51), Ending(time.time(), Status.OVER_BUDGET)))
    assert [count() for count in (*ended.values(), heeded)] == [1, 1, 1]


@pytest.mark.parametrize(
    "absurdity",
    [{"input_tokens": -1}, {"output_tokens": 2**63}, {"cost_usd": -1.0}, {"cost_usd": math.nan}],
)
def test_absurd_usage_reaches_no_counter(processor, absurdity):
    writer = Writer()
    reports = writer.report(spend()), writer.report(replace(spend(), **absurdity))
    answer = export(processor, request(list(map(carrying, reports))))
    assert answer.partial_success.rejected_spans == 1
    summary = processor.get("session", id=writer.session)["summary"]
    assert (summary["tokens"], summary["cost_usd"]) == (110, 0.01)


def test_an_outage_opens_the_breaker_and_a_success_closes_it(tmp_path, app, other_app):
    def call(result):
        return app.writer().report(*failing_turns(1, tool="pay", result=result))

    policy = tmp_path / "policy.toml"
    policy.write_text("[fleet]\nbreaker_open_s = 0.3\nspend_usd_per_hour = 0.1\n")
    with running_processor("--policy", policy, env=ENV) as processor:
        # Neither one session's retries nor a working tool's refusals say that it is down.
        send(processor, app.writer().report(*failing_turns(tool="ship", result=OUTAGE)))
        send(processor, *(app.writer().report(*failing_turns(1)) for _ in range(20)))
        send(processor, other_app.writer(scope="elsewhere").report())
        send(processor, *(call(OUTAGE) for _ in range(4)))
        assert processor.metric("loopfuse_breakers_open") == 0
        send(processor, call(OUTAGE))
        assert (app.wait_for(Breaker).tool, app.wait_for(Breaker).open_for_s) == ("pay", 0.3)
        wait_until(lambda: send(processor, call(OUTAGE)) or len(app.got(Breaker)) > 1)
        wait_until(lambda: send(processor, call("paid")) or not app.got(Breaker)[-1].open_for_s)
        assert processor.metric("loopfuse_breakers_open") == 0
        assert not other_app.got(Breaker)
        assert len(processor.incidents(rule="breaker")) == 1
        (alert,) = wait_until(lambda: processor.incidents(rule="fleet_spend"))
        assert alert["summary"]["service"] == "shop"
