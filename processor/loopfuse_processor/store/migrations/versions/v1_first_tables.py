"""Incidents, stops and spend."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "loopfuse_incidents",
        sa.Column("id", sa.String(22), primary_key=True),
        *_required(sa.String(256), "scope", "session", "service", "rule"),
        *_required(sa.Text(), "incident", "session_view"),
    )
    for columns in (["session"], ["service"], ["rule"], ["service", "rule"]):
        name = "loopfuse_incidents_by_" + "_and_".join(columns)
        op.create_index(name, "loopfuse_incidents", [*columns, "id"])
    op.create_table(
        "loopfuse_stops",
        sa.Column("key", sa.String(64), primary_key=True),
        *_required(sa.BigInteger(), "generation"),
        *_required(sa.Boolean(), "lasts"),
        *_required(sa.String(16), "replica"),
        sa.Column("written_at", sa.Double(), nullable=False, index=True),
        *_required(sa.Text(), "hold"),
    )
    op.create_table(
        "loopfuse_spend",
        sa.Column("minute", sa.BigInteger(), primary_key=True),
        sa.Column("replica", sa.String(16), primary_key=True),
        sa.Column("service", sa.String(256), primary_key=True),
        sa.Column("signed", sa.Boolean(), primary_key=True),
        *_required(sa.Double(), "cost_usd"),
    )


def _required(kind: sa.types.TypeEngine[Any], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]
