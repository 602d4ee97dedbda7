"""Turning messages into Steps: one turn at a time in an app, or a whole recorded history."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loopfuse_core import errors, text
from loopfuse_core.fingerprint import Fingerprinter, to_bytes
from loopfuse_core.keys import Key
from loopfuse_core.message import Message, ToolCall, answers_in
from loopfuse_core.step import (
    MAIN_BRANCH,
    RESULT_SKETCH_SIZE,
    THOUGHT_SKETCH_SIZE,
    Call,
    ErrorClass,
    Form,
    Spend,
    Step,
)

ACTION_SKETCH_SIZE = 12
BRIEF_BYTES = 320
"""A shorter result may be an acknowledgement, which is the same for any item and says little."""
_THOUGHT_CHARS = 60
"""Shorter reasoning is a stock phrase, and repeating it means nothing."""
CHARS_PER_TOKEN = 4
_NAME_CHARS = 64
"""The longest tool name that providers accept."""
_ACTION_BYTES = 4000
_RECEIPT_BYTES = 40
_REPORT_BYTES = 200
_MESSAGE_PHRASE_WORDS = 5
_THOUGHT_PHRASE_WORDS = 3
"""Fewer, since a model rewords its reasoning more freely than a message that it passes on."""

_COMMAND = re.compile(r"^(?:```|\s{0,8}[{<]|action\b|[^\n]{0,40}?\w[\[(])", re.I | re.M)
_NUMBERED_LABEL = re.compile(rb"\A(action|observation) \d+(?=:)", re.I)
_PROSE = re.compile(
    rb'\S+ \{"\w{1,20}":"((?:[^"=/|<>{} ]{1,400}+ (?!-)){3,}+[^"]*+|[\x80-\xff]{24}[^"]*+)"\}'
)
_NO_ERROR = ErrorClass.NONE


class _Result(NamedTuple):
    masked: bytes
    times: list[bytes]
    error: ErrorClass


class StepReader:
    """Holds no state but its key, so threads may share it."""

    def __init__(self, key: Key) -> None:
        self._prints = Fingerprinter(key)

    def digest(self, data: str | bytes) -> int:
        return int.from_bytes(self._prints.hash(to_bytes(data) if isinstance(data, str) else data))

    def call_key(self, tool: str, arguments: str | Mapping[str, Any]) -> int:
        return self.digest(_spell(tool, arguments))

    def step(
        self,
        reply: Message,
        answers: Sequence[Message],
        *,
        at: float,
        waited_s: float,
        id: int = 0,
        branch: int = MAIN_BRANCH,
        progress: int = 0,
    ) -> Step:
        """The Step of an assistant's `reply`, given the tool and user messages after it."""
        prints = self._prints
        results = [self._read(answer) for answer in answers]
        error = results[0].error if results else _NO_ERROR
        if len(results) > 1:
            error = _weigh_notes(answers, results)
        thought, action, calls = self._read_reply(reply, answers, results)
        action_hash, opening = prints.hash(action), action[:_ACTION_BYTES].lower()
        result = b"\n".join([each.masked for each in results])
        if len(calls) == 1 and not error:
            result = text.without_echo(result, opening)
        form = _form(reply, answers, opening, result, error)
        if form is Form.EXCHANGE:
            result = _NUMBERED_LABEL.sub(rb"\1", result)
        passages = text.passages(result)
        whole = steady = _in_any_order(passages)
        if (without_ids := text.mask_stray_ids(result)) != result:
            steady = _in_any_order(text.passages(without_ids))
        if form is Form.TALK:
            passages = text.phrases(action.lower(), _MESSAGE_PHRASE_WORDS)
        elif reply.agent and calls and len(action) >= _REPORT_BYTES and len(result) < BRIEF_BYTES:
            thought += opening.decode(errors="replace")  # A handoff may carry a report.
        for each in results:
            passages += each.times
            whole += b"".join(each.times)
        return Step(
            at=at,
            id=id,
            branch=branch,
            agent=_name(reply.agent),
            waited_s=waited_s,
            progress=progress,
            calls=calls,
            form=form,
            error=error,
            action=action_hash,
            outcome=prints.hash(action_hash + steady),
            failure=prints.hash(errors.gist(result, opening)) if error else b"",
            action_sketch=prints.sketch(text.words(opening), ACTION_SKETCH_SIZE),
            result_sketch=prints.sketch(passages, RESULT_SKETCH_SIZE, whole),
            thought_sketch=self._sketch_thought(thought) if len(thought) >= _THOUGHT_CHARS else "",
            brief=len(result) < BRIEF_BYTES,
        )

    def _read_reply(
        self, reply: Message, answers: Sequence[Message], results: Sequence[_Result]
    ) -> tuple[str, bytes, tuple[Call, ...]]:
        """Its reasoning, its action and its calls."""
        if not reply.calls:
            thought, said = _split_command(reply.text) if answers else ("", reply.text)
            action = _NUMBERED_LABEL.sub(rb"\1", b" ".join(text.normalise(said).split()))
            return thought, action + self._attached(reply), ()
        spelt, calls = [], []
        failed = _errors_by_call(reply.calls, answers, results)
        for call, error in zip(reply.calls, failed, strict=True):
            spelt.append(_spell(call.name, call.arguments))
            calls.append(Call(_name(call.name), self.digest(spelt[-1]), error))
        return reply.text, b"\n".join(sorted(spelt)), tuple(calls)

    def _sketch_thought(self, thought: str) -> str:
        ending = to_bytes(thought := thought[-_ACTION_BYTES:]).lower()
        # In the scripts of three bytes a character, `words` are characters, and recur by chance.
        length = _THOUGHT_PHRASE_WORDS * (2 if len(ending) > 2 * len(thought) else 1)
        phrases = text.phrases(ending, length)
        return self._prints.sketch(phrases, THOUGHT_SKETCH_SIZE)

    def _read(self, answer: Message) -> _Result:
        result = text.normalise(answer.text).lower()
        error = errors.classify(result, answer.failure)
        masked, times = text.mask_volatile(result)
        return _Result(masked + self._attached(answer), times, error)

    def _attached(self, message: Message) -> bytes:
        if not message.attachments:
            return b""
        return b"".join(b"\n" + self._prints.hash(to_bytes(each)) for each in message.attachments)


def recorded_events(
    reader: StepReader, messages: Sequence[Message], times: Sequence[float]
) -> Iterator[Spend | Step]:
    """What an app would have reported of this history. A time is 0 where it is unknown.

    A recording has no usage, so tokens are estimated from its length, and the cost is unknown.
    """
    turns = [index for index, message in enumerate(messages) if message.role == "assistant"]
    context = sum(map(_chars, messages[: turns[0]])) if turns else 0
    for start, end in zip(turns, [*turns[1:], len(messages)], strict=False):
        reply, after = messages[start], messages[start + 1 : end]
        tokens_in, tokens_out = context // CHARS_PER_TOKEN, _chars(reply) // CHARS_PER_TOKEN
        yield Spend(times[start], MAIN_BRANCH, 0, tokens_in, tokens_out, None)
        context += sum(map(_chars, messages[start:end]))
        answers = answers_in(list(after))
        if answers or end < len(messages):
            at = max(times[start:end])
            yield reader.step(reply, answers, at=at, waited_s=times[start] and at - times[start])


def _chars(message: Message) -> int:
    return len(message.text) + sum(len(str(call.arguments)) for call in message.calls)


def _spell(tool: str, arguments: str | Mapping[str, Any]) -> bytes:
    return to_bytes(tool) + b" " + text.canonical_arguments(arguments)


def _in_any_order(passages: list[bytes]) -> bytes:
    """The same hits in another order are the same result."""
    return b" ".join(sorted(passages))


def _weigh_notes(answers: Sequence[Message], results: list[_Result]) -> ErrorClass:
    """The turn's error, if all that it tried failed. Masks the counters in `results`.

    A user message after the results may be the real observation, or only the harness's reminder.
    """
    tried = [results[0].error]
    for index in range(1, len(answers)):
        answer, result = answers[index], results[index]
        is_note = answer.role == "user" and not answer.attachments
        if is_note:
            results[index] = result._replace(masked=text.mask_counters(result.masked))
        if not is_note or len(result.masked) >= BRIEF_BYTES:
            tried.append(result.error)
    return min(tried)


def _form(
    reply: Message, answers: Sequence[Message], action: bytes, result: bytes, error: ErrorClass
) -> Form:
    if not reply.calls:
        return Form.EXCHANGE if answers else Form.TALK
    if error:
        refused = all(errors.is_our_refusal(answer.text) for answer in answers[: len(reply.calls)])
        return Form.REFUSED if refused else Form.CALLS
    is_note = len(result) <= _RECEIPT_BYTES and _PROSE.fullmatch(action)
    return Form.NOTE if is_note else Form.CALLS


def _name(name: str) -> str:
    """Bounded, and fit for any encoder."""
    return (
        name[:_NAME_CHARS]
        if name.isascii()
        else name[:_NAME_CHARS].encode(errors="replace").decode()
    )


def _split_command(reply: str) -> tuple[str, str]:
    """A plain-text protocol's reasoning, and the command that follows it."""
    start = reply.rfind("</think>") + 1
    found = _COMMAND.search(reply, start, start + _ACTION_BYTES)
    return (reply[: found.start()], reply[found.start() :]) if found else ("", reply)


def _errors_by_call(
    calls: Sequence[ToolCall], answers: Sequence[Message], results: Sequence[_Result]
) -> list[ErrorClass]:
    if len(calls) == len(results) == 1:
        return [results[0].error]
    in_order = [result.error for result in results] + [ErrorClass.NONE] * len(calls)
    by_id = {a.call_id: error for a, error in zip(answers, in_order, strict=False) if a.call_id}
    return [by_id.get(call.id, error) for call, error in zip(calls, in_order, strict=False)]
