"""Every statement that is run on the store. Each call blocks, so the event loop makes none."""

import hashlib
import secrets
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import command, config
from sqlalchemy.dialects import postgresql, sqlite

from loopfuse_core.host import state_folder
from loopfuse_processor.alerts import first_id_at
from loopfuse_processor.fleet.spend import WINDOW_MINUTES, Payer
from loopfuse_processor.records import Incident, IncidentPage, IncidentView, SessionView
from loopfuse_processor.sessions.stops import KEEP_S, Hold
from loopfuse_processor.settings import SettingsError
from loopfuse_processor.store.tables import incidents, spend, stops

TIMEOUT_S = 3
PRUNED_A_TIME = 2_000
_REREAD_S = 5 * TIMEOUT_S
"""A row is stamped when its transaction begins, and seen only once that commits."""
_MIGRATION_LOCK = 0x100F_F05E
_NOW = sa.cast(sa.extract("epoch", sa.func.now()), sa.Double)
"""The database's clock, which is the one that all replicas share."""


class Database:
    def __init__(self, url: str | None) -> None:
        self.engine = _connect(url or f"sqlite:///{state_folder() / 'loopfuse.db'}")
        self._replica = secrets.token_hex(8)
        self._is_sqlite = self.engine.dialect.name == "sqlite"
        self._insert: Any = sqlite.insert if self._is_sqlite else postgresql.insert

    def migrate(self) -> None:
        if self._is_sqlite:
            path = Path(self.engine.url.database or "")
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        settings = config.Config()
        settings.set_main_option("script_location", "loopfuse_processor.store:migrations")
        with self.engine.begin() as connection:
            # Under a lock and in one transaction: replicas start together, and may be killed.
            if self._is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")

    def write(
        self,
        views: Sequence[IncidentView],
        holds: Collection[Hold],
        spent: Mapping[tuple[Payer, int], float],
    ) -> None:
        """All or nothing, and harmless to repeat."""
        with self.engine.begin() as connection:
            if holds:
                rows = sorted(map(self._stop_row, holds), key=lambda row: row["key"])
                insert = self._insert(stops).values(written_at=_NOW)
                is_newer = insert.excluded.generation >= stops.c.generation
                connection.execute(_upsert(insert, stops, is_newer), rows)
            if views:
                insert = self._insert(incidents).on_conflict_do_nothing()
                connection.execute(insert, list(map(_incident_row, views)))
            for ((service, signed), minute), cost_usd in spent.items():
                row = (minute, self._replica, service, signed, cost_usd)
                connection.execute(_upsert(self._insert(spend).values(row), spend))

    def holds_since(self, since: float | None) -> tuple[list[Hold], float]:
        """Others' stops and resumes, oldest first, and what to pass next time. None reads all."""
        query = sa.select(stops.c.hold).where(stops.c.replica != self._replica)
        if since is not None:
            query = query.where(stops.c.written_at >= since - _REREAD_S)
        with self.engine.connect() as connection:
            now = connection.execute(sa.select(_NOW)).scalar_one()
            holds = [msgspec.json.decode(text, type=Hold) for text in connection.scalars(query)]
        return sorted(holds, key=lambda hold: hold.generation), now

    def spend_elsewhere(self, now: float) -> dict[Payer, float]:
        query = (
            sa.select(spend.c.service, spend.c.signed, sa.func.sum(spend.c.cost_usd))
            .where(spend.c.minute > int(now // 60) - WINDOW_MINUTES)
            .where(spend.c.replica != self._replica)
            .group_by(spend.c.service, spend.c.signed)
        )
        with self.engine.connect() as connection:
            return {(service, signed): usd for service, signed, usd in connection.execute(query)}

    def incidents(self, limit: int, before: str | None, **equal: str | None) -> IncidentPage:
        query = sa.select(incidents.c.incident).order_by(incidents.c.id.desc()).limit(limit + 1)
        query = query.filter_by(**{name: value for name, value in equal.items() if value})
        if before:
            query = query.where(incidents.c.id < before)
        with self.engine.connect() as connection:
            found = [msgspec.json.decode(text, type=Incident) for text in connection.scalars(query)]
        return IncidentPage(found[:limit], found[limit - 1].id if len(found) > limit else None)

    def incident(self, id: str) -> IncidentView | None:
        query = sa.select(incidents.c.incident, incidents.c.session_view)
        with self.engine.connect() as connection:
            row = connection.execute(query.where(incidents.c.id == id)).first()
        if row is None:
            return None
        view: SessionView | None = msgspec.json.decode(row.session_view, type=SessionView | None)
        return IncidentView(msgspec.json.decode(row.incident, type=Incident), view)

    def prune(self, now: float, retention_s: float) -> bool:
        """Delete some of what is too old. Returns whether there is more."""
        old = sa.select(incidents.c.id).where(incidents.c.id < first_id_at(now - retention_s))
        with self.engine.begin() as connection:
            connection.execute(
                stops.delete().where(stops.c.written_at < now - KEEP_S, ~stops.c.lasts)
            )
            connection.execute(
                spend.delete().where(spend.c.minute < int(now // 60) - WINDOW_MINUTES)
            )
            doomed = incidents.delete().where(incidents.c.id.in_(old.limit(PRUNED_A_TIME)))
            return connection.execute(doomed).rowcount == PRUNED_A_TIME

    def _stop_row(self, hold: Hold) -> dict[str, Any]:
        return {
            "key": hashlib.sha256(msgspec.json.encode(hold.key)).hexdigest(),
            "generation": hold.generation,
            "lasts": hold.lasts,
            "replica": self._replica,
            "hold": _json(hold),
        }


def _connect(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except sa.exc.ArgumentError, ValueError:
        url = sa.URL.create("")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        # Opened anew each time: a kept connection would go on writing to a deleted file.
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": TIMEOUT_S})
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise SettingsError("the store must be sqlite:///FILE or postgresql://USER@HOST/DATABASE")
    limits = {"connect_timeout": TIMEOUT_S, "tcp_user_timeout": 1_000 * 3 * TIMEOUT_S}
    try:
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            pool_pre_ping=True,
            pool_timeout=TIMEOUT_S,
            connect_args=limits,
        )
    except ImportError:
        raise SettingsError("PostgreSQL needs its driver: install loopfuse[postgres]") from None


def _upsert(insert: Any, table: sa.Table, where: Any = None) -> Any:
    changes = {c.name: insert.excluded[c.name] for c in table.columns if not c.primary_key}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes, where=where)


def _incident_row(view: IncidentView) -> dict[str, str]:
    incident, about = view.incident, view.incident.summary
    return {
        "id": incident.id,
        "scope": about.scope,
        "session": about.session,
        "service": about.service,
        "rule": incident.verdict.rule,
        "incident": _json(incident),
        "session_view": _json(view.session),
    }


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
