"""The schema as it stands. Every change to it needs a file in `migrations/versions`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)


class Name(TypeDecorator[str]):
    """A name to search by, made fit for any database's index. The JSON beside it has it whole."""

    impl = String(256)
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> Any:
        return value and value[:256].replace("\0", "\ufffd")


metadata = MetaData()

incidents = Table(
    "loopfuse_incidents",
    metadata,
    Column("id", String(22), primary_key=True),
    Column("scope", Name, nullable=False),
    Column("session", Name, nullable=False),
    Column("service", Name, nullable=False),
    Column("rule", Name, nullable=False),
    Column("incident", Text, nullable=False),
    Column("session_view", Text, nullable=False),
    Index("loopfuse_incidents_by_session", "session", "id"),
    Index("loopfuse_incidents_by_service", "service", "id"),
    Index("loopfuse_incidents_by_rule", "rule", "id"),
    Index("loopfuse_incidents_by_service_and_rule", "service", "rule", "id"),
)

stops = Table(
    "loopfuse_stops",
    metadata,
    Column("key", String(64), primary_key=True),
    Column("generation", BigInteger, nullable=False),
    Column("lasts", Boolean, nullable=False),
    Column("replica", String(16), nullable=False),
    Column("written_at", Double, nullable=False, index=True),
    Column("hold", Text, nullable=False),
)

spend = Table(
    "loopfuse_spend",
    metadata,
    Column("minute", BigInteger, primary_key=True),
    Column("replica", String(16), primary_key=True),
    Column("service", Name, primary_key=True),
    Column("signed", Boolean, primary_key=True),
    Column("cost_usd", Double, nullable=False),
)
