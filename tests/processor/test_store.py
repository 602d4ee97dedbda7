"""What survives: restarts, a failing store, and the death of a replica."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import msgspec
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from loopfuse_core.wire import Resume, Stop
from loopfuse_processor.store import tables
from loopfuse_processor.store.database import Database
from tests.deploy.programs import postgresql
from tests.processor.traffic import ENV, Writer, failing_turns, opening, send, spend
from tests.support.processor import running_processor, wait_until

EARLIER_STORES = Path(__file__).with_name("stores")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state" / "store.db"


@pytest.fixture
def env(path):
    return ENV | {"LOOPFUSE_STORE": f"sqlite:///{path}"}


def assert_schema_is_current(database):
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": "loopfuse_version"})
        assert compare_metadata(context, tables.metadata) == []


def test_what_was_reported_as_stored_survives_kill_9(env, app, other_app):
    looped, held, resumed = (app.writer() for _ in range(3))
    with running_processor(env=env) as processor:
        send(processor, looped.report(opening(), *failing_turns()), held.report(), resumed.report())
        for action, writer in (("stop", resumed), ("resume", resumed), ("stop", held)):
            assert processor.post(action, id=writer.session)["stored"]
        incidents, stop = processor.incidents(), app.wait_for(Stop, held.session)
        processor.kill()
    with running_processor(env=env) as processor:
        assert processor.incidents() == incidents
        assert len(incidents) == 3
        assert processor.get("status")["stops_in_force"] == 2
        # The app has said nothing since the restart, and is still found.
        processor.post("resume", id=held.session)
        assert app.wait_for(Resume, held.session).generation > stop.generation
        send(processor, looped.report(spend(), urgent=True))
        send(processor, other_app.writer(looped.session).report())
        other_app.wait_for(Stop, looped.session)
        send(processor, looped.report(opening()))
        other_app.wait_for(Resume, looped.session)


@pytest.mark.parametrize("dump", sorted(EARLIER_STORES.glob("*.sql")), ids=lambda dump: dump.stem)
def test_an_earlier_store_opens_whole(dump, path):
    path.parent.mkdir()
    with closing(sqlite3.connect(path)) as earlier:
        earlier.executescript(dump.read_text())
        stored = earlier.execute("SELECT id, incident, session_view FROM loopfuse_incidents")
        incidents = {id: [json.loads(part) for part in parts] for id, *parts in stored}
    database = Database(f"sqlite:///{path}")
    assert_schema_is_current(database)
    opened = {id: msgspec.json.encode(database.incident(id)) for id in incidents}
    assert {id: list(json.loads(view).values()) for id, view in opened.items()} == incidents
    holds = {hold.session: hold.verdict.rule for hold in database.holds_since(None)[0]}
    assert holds == {"looped": "retry", "held": "operator"}


def test_a_locked_or_deleted_store_delays_no_stop_and_catches_up(env, path, app):
    with running_processor(env=env) as processor:
        writer = app.writer()
        with closing(sqlite3.connect(path, timeout=30)) as intruder:
            intruder.execute("BEGIN EXCLUSIVE")
            send(processor, writer.report(*failing_turns()))
            app.wait_for(Stop, writer.session)
            assert not processor.post("stop", id="by hand", scope="shop")["stored"]
            assert "locked" in wait_until(lambda: processor.get("status")["store_error"])
        wait_until(lambda: len(processor.incidents()) == 2)

        path.parent.rename(path.parent.with_name("gone"))
        wait_until(lambda: path.exists() and not processor.get("status")["store_error"])
        with closing(sqlite3.connect(path)) as reader:
            wait_until(
                lambda: reader.execute("SELECT count(*) FROM loopfuse_stops").fetchone() == (2,)
            )


def test_a_store_that_cannot_grow_delays_no_stop_and_catches_up(env, app):
    resource = pytest.importorskip("resource")
    if not hasattr(resource, "prlimit"):
        pytest.skip("a full disk is played by Linux's limit on file size")
    with running_processor(env=env) as processor:
        _, hard = resource.prlimit(processor.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(processor.pid, resource.RLIMIT_FSIZE, (2_000, hard))
        send(processor, app.writer().report(*failing_turns()))
        app.wait_for(Stop)
        wait_until(lambda: processor.metric("loopfuse_store_up") == 0)
        assert processor.api.get("/healthz").is_success
        resource.prlimit(processor.pid, resource.RLIMIT_FSIZE, (hard, hard))
        wait_until(lambda: processor.metric("loopfuse_store_up") and processor.incidents())


def test_retention_takes_old_incidents_and_leaves_an_operators_stop(env):
    with running_processor(env=env) as processor:
        send(processor, Writer().report(*failing_turns()))
        processor.post("stop", id="by hand", scope="shop")
    database, day_s = Database(env["LOOPFUSE_STORE"]), 86_400
    assert_schema_is_current(database)
    database.prune(time.time() + 29 * day_s, 30 * day_s)
    assert len(database.incidents(10, None).incidents) == 2
    database.prune(time.time() + 31 * day_s, 30 * day_s)
    assert not database.incidents(10, None).incidents
    assert [hold.session for hold in database.holds_since(None)[0]] == ["by hand"]


def test_replicas_share_stops_and_spend_and_outlive_each_other(app, other_app):
    with postgresql() as server, psycopg.connect(server, autocommit=True) as admin:
        admin.execute("CREATE DATABASE shared")
        url = server.rpartition("/")[0] + "/shared"
        env = ENV | {"LOOPFUSE_STORE": url}
        with running_processor(env=env) as first, running_processor(env=env) as second:
            assert_schema_is_current(Database(url))
            held, looped = app.writer("odd \0 id"), app.writer()
            send(first, held.report(spend(30)), looped.report(*failing_turns()))
            assert second.post("stop", id=held.session, scope="shop")["stored"]
            app.wait_for(Stop, held.session)
            assert first.post("resume", id=held.session)["changed"]
            wait_until(lambda: second.get("status")["stops_in_force"] == 1)
            send(second, Writer().report(spend(30)))
            (alert, *_) = wait_until(lambda: second.incidents(rule="fleet_spend"))
            assert alert["summary"]["cost_usd"] == pytest.approx(60.14)

            first.kill()
            send(second, other_app.writer(looped.session).report())
            other_app.wait_for(Stop, looped.session)

            admin.execute("ALTER DATABASE shared ALLOW_CONNECTIONS false")
            admin.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = 'shared'"
            )
            late = app.writer()
            send(second, late.report(*failing_turns()))
            app.wait_for(Stop, late.session)
            assert second.api.get("/api/incidents").status_code == 503
            admin.execute("ALTER DATABASE shared ALLOW_CONNECTIONS true")
            wait_until(
                lambda: (
                    second.metric("loopfuse_store_up") and second.incidents(session=late.session)
                )
            )
