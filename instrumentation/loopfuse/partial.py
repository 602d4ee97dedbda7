"""The work that a stopped run leaves behind. It holds content, and stays in the process."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from loopfuse import advice
from loopfuse.sessions.tail import Exchange
from loopfuse_core.history import StepReader
from loopfuse_core.message import Message, ToolCall

MAX_ATTEMPTS = 200
_KEPT_CHARACTERS = 2000
_SHOWN_CHARACTERS = 200

_Key = tuple[str, str, str]


@dataclass(frozen=True, slots=True)
class Attempt:
    tool: str
    """Empty where the model only wrote text, which is then in `arguments`."""
    arguments: str
    result: str
    failed: bool
    times: int

    def __str__(self) -> str:
        call, result = self.arguments[:_SHOWN_CHARACTERS], self.result[:_SHOWN_CHARACTERS]
        return f"{self.tool}({call}) -> {result}" + (f" ({self.times} times)" * (self.times > 1))


@dataclass(frozen=True, slots=True)
class Partial:
    found: tuple[Attempt, ...] = ()
    """The calls that gave a result."""
    stuck_on: tuple[Attempt, ...] = ()
    """The calls of the last turn."""
    tried: tuple[Attempt, ...] = ()
    """Every distinct call and result, oldest first."""

    def __str__(self) -> str:
        failed = [attempt for attempt in self.tried if attempt.failed]
        parts = ("Found", self.found), ("Failed", failed), ("Stuck on", self.stuck_on)
        return "\n".join(f"{title}: {attempt}" for title, attempts in parts for attempt in attempts)


class Trail:
    """Counts a run's distinct calls and results."""

    def __init__(self, exchanges: Iterable[Exchange] = ()) -> None:
        self._times: Counter[_Key] = Counter()
        self._last: list[_Key] = []
        for exchange in exchanges:
            self._count(list(_attempts(exchange)))

    def keep(self, exchange: Exchange) -> None:
        """For a history that the provider holds, of which we need keep only a little."""
        cut = _KEPT_CHARACTERS
        self._count(
            [(tool, call[:cut], result[:cut]) for tool, call, result in _attempts(exchange)]
        )

    def partial(self, reader: StepReader) -> Partial:
        tried = {
            key: Attempt(*key, _failed(reader, key), times) for key, times in self._times.items()
        }
        return Partial(
            found=tuple(each for each in tried.values() if each.result and not each.failed),
            stuck_on=tuple(tried[key] for key in self._last if key in tried),
            tried=tuple(tried.values()),
        )

    def _count(self, keys: list[_Key]) -> None:
        self._times.update(keys)
        self._last = list(dict.fromkeys(keys)) or self._last
        while len(self._times) > MAX_ATTEMPTS:
            del self._times[next(iter(self._times))]


def _attempts(exchange: Exchange) -> Iterator[_Key]:
    reply, answers = exchange.reply, exchange.answers
    if not reply.calls:
        yield "", reply.text, "\n".join(answer.text for answer in answers)
    results = {answer.call_id: answer.text for answer in answers if answer.role == "tool"}
    for call in reply.calls:
        result = results.get(call.id, "")
        if result not in (advice.REPEATED, advice.STOPPED):
            yield call.name, str(call.arguments), result


def _failed(reader: StepReader, key: _Key) -> bool:
    tool, arguments, result = key
    reply = Message("assistant", calls=(ToolCall("call", tool, arguments),))
    step = reader.step(reply, [Message("tool", result, call_id="call")], at=0, waited_s=0)
    return any(call.error for call in step.calls)
