"""The readable report: each stop as it is found, then the totals and the largest runs."""

import heapq
from collections import Counter
from collections.abc import Callable

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from loopfuse_core.verdict import Action
from loopfuse_processor.replay.files import printable
from loopfuse_processor.replay.sessions import Replayed

_LARGEST_SHOWN = 5
_RANKINGS: dict[str, Callable[[Replayed], tuple[float, ...]]] = {
    "Longest runs": lambda session: (session.watch.turns,),
    "Costliest runs": lambda session: (session.watch.cost_usd, session.watch.tokens),
}


class Report:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._totals: Counter[str] = Counter()
        self._reasons: Counter[str] = Counter()
        self._largest: dict[str, list[Replayed]] = {title: [] for title in _RANKINGS}

    def add(self, session: Replayed) -> None:
        nudged = Action.NUDGE in session.verdicts and not session.stop
        self._totals.update(
            runs=1, nudged=int(nudged), tokens=session.watch.tokens, saved=session.tokens_saved
        )
        for title, size in _RANKINGS.items():
            held = [*self._largest[title], session]
            self._largest[title] = heapq.nlargest(_LARGEST_SHOWN, held, key=size)
        if stop := session.stop:
            self._reasons[stop.rule] += 1
            where = f": stopped at turn {stop.turn} of {session.watch.turns} ({stop.rule})\n  "
            turns = ", ".join(map(str, stop.evidence.turns))
            evidence = f"{stop.evidence} Turns {turns}; {stop.evidence.tokens:,} tokens."
            name = printable(session.watch.session)
            self._console.print(
                Text.assemble((name, "bold"), where, printable(evidence)), soft_wrap=True
            )

    def finish(self) -> None:
        totals = self._totals
        if not totals["runs"]:
            return
        for title, sessions in self._largest.items():
            self._console.print(_table(title, sessions))
        reasons = ", ".join(f"{count} {rule}" for rule, count in self._reasons.most_common())
        self._console.out(
            f"Runs: {totals['runs']:,}. Stopped: {self._reasons.total():,}"
            f"{f' ({reasons})' if reasons else ''}. Only nudged: {totals['nudged']:,}.\n"
            f"The stops save {totals['saved']:,} of {totals['tokens']:,} tokens"
            f" ({totals['saved'] / (totals['tokens'] or 1):.1%})."
        )


def _table(title: str, sessions: list[Replayed]) -> Table:
    numbers = (Column(name, justify="right") for name in ("Turns", "Tokens", "Cost", "Stopped at"))
    table = Table(Column("Run", overflow="fold"), *numbers, title=title, title_justify="left")
    for session in sessions:
        table.add_row(
            Text(printable(session.watch.session)),
            f"{session.watch.turns:,}",
            f"{session.watch.tokens:,}",
            "unknown" if session.cost_usd is None else f"${session.cost_usd:,.2f}",
            str(session.stop.turn) if session.stop else "-",
        )
    return table
