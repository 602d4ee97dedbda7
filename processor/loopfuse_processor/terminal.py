"""The API's answers, for a terminal."""

import sys

import msgspec
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from loopfuse_processor.records import Outcome, SessionPage, SessionSummary


def show_sessions(page: SessionPage) -> None:
    if not page.sessions:
        print("No live sessions.")
        return
    names = [Column(name, overflow="fold") for name in ("Session", "Scope")]
    figures = [Column(name, justify="right") for name in ("Turns", "Tokens", "Cost", "Risk")]
    caption = f"{len(page.sessions):,} of {page.total:,} live sessions"
    table = Table(*names, *figures, "State", box=None, caption=caption)
    for each in page.sessions:
        cells = (each.session, each.scope, f"{each.turns:,}", f"{each.tokens:,}", _cost(each))
        table.add_row(*map(_plain, (*cells, f"{each.risk:.0%}", _state(each))))
    Console(width=None if sys.stdout.isatty() else 4_000).print(table)


def show_json(page: SessionPage) -> None:
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(page.sessions))


def show_outcome(outcome: Outcome) -> None:
    if outcome.changed:
        state = "is stopped" if outcome.stopped else "is resumed"
    else:
        state = "was stopped already" if outcome.stopped else "was not stopped"
    print(f"Session {outcome.session!r} of {outcome.scope!r} {state}.")
    if not outcome.stored:
        warning = "The store is out of reach: until it is back, only this processor knows that."
        print(warning, file=sys.stderr)


def _plain(text: str) -> Text:
    """Neither markup nor a terminal's control codes."""
    return Text(text if text.isprintable() else repr(text))


def _cost(session: SessionSummary) -> str:
    if session.unpriced_calls and not session.cost_usd:
        return "unknown"
    return f"${session.cost_usd:,.4f}" + ("+" if session.unpriced_calls else "")


def _state(session: SessionSummary) -> str:
    if session.stop:
        return f"stopped ({session.stop.rule})"
    return "live" if session.signed else "unsigned"
