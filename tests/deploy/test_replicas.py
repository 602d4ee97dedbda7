"""Two processors on one real PostgreSQL, behind a real Collector that routes by session."""

import hashlib
import itertools
import json
from contextlib import ExitStack

from tests.deploy.programs import Collector, balancing_between, postgresql
from tests.support.apps import start_app
from tests.support.model_server import ModelServer
from tests.support.processor import running_processor, wait_until

PROMPT = [{"role": "user", "content": "Reconcile the orders."}]


def sessions_routed_to(replica):
    names = (f"chat-{number}" for number in itertools.count())
    return (n for n in names if hashlib.sha256(n.encode()).digest()[0] // 128 == replica)


def take_turn(app, session, tool="list_rows", messages=PROMPT):
    print(json.dumps({"session": session, "tool": tool, "messages": messages}), file=app.stdin)
    app.stdin.flush()
    return json.loads(app.stdout.readline())


def loop_until_stopped(app, session):
    result = {"messages": PROMPT}
    for _ in range(20):
        result = take_turn(app, session, "fetch_order", result["messages"])
        if "decided_by" in result:
            return result
    raise AssertionError("the loop was never stopped")


def live(processor):
    return {each["session"] for each in processor.get("sessions")["sessions"]}


def stop_of(processor, session):
    answer = processor.api.get("/api/session", params={"scope": "shop", "id": session})
    return answer.json()["summary"]["stop"] if answer.is_success else None


def test_stops_hold_on_both_and_one_carries_on_alone(tmp_path):
    collector = Collector(tmp_path)
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.otlp}"}
    with ExitStack() as running:
        store = running.enter_context(postgresql())
        replicas = first, second = [
            running.enter_context(running_processor("--store", store, env=settings)) for _ in "ab"
        ]
        running.enter_context(collector.running(balancing_between(first.grpc, second.grpc)))
        model = running.enter_context(ModelServer(delay_s=0.2))
        app = running.enter_context(
            start_app("tests/apps/one_turn.py", model=model, otlp=collector.otlp)
        )
        running.callback(app.kill)
        names = [sessions_routed_to(0), sessions_routed_to(1)]

        chats = [next(names[0]), next(names[1])]
        for chat in chats:
            assert "decided_by" not in take_turn(app, chat)
        wait_until(lambda: [live(first), live(second)] == [{chats[0]}, {chats[1]}])

        # An operator's stop, made on the replica that has never seen the session.
        for chat, home, other in zip(chats, replicas, reversed(replicas), strict=True):
            assert other.post("stop", id=chat, scope="shop")["stored"]
            wait_until(lambda home=home, chat=chat: stop_of(home, chat))
            wait_until(lambda chat=chat: take_turn(app, chat).get("decided_by") == "operator")

        # A loop's stop is known to the replica that did not decide it.
        looping = next(names[0])
        assert loop_until_stopped(app, looping)["decided_by"] == "processor"
        assert wait_until(lambda: stop_of(second, looping))["decided_by"] == "processor"
        assert len(second.incidents(session=looping)) == 1

        # Each replica's metrics stay a series of their own on the way through the Collector.
        assert len(wait_until(lambda: collector.series("loopfuse_endpoints")[1:])) == 1

        first.kill()
        collector.reconfigure(balancing_between(second.grpc))  # As its DNS resolver would.
        assert take_turn(app, chats[0])["decided_by"] == "operator"
        assert second.post("resume", id=chats[0], scope="shop")["changed"]
        wait_until(lambda: "decided_by" not in take_turn(app, chats[0]))
        wait_until(lambda: chats[0] in live(second))
        assert loop_until_stopped(app, next(names[0]))["decided_by"] == "processor"
