"""Turning messages into Steps: one turn at a time in an app, or a whole recorded history."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct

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
_HITS_BYTES = 100
_REPORT_BYTES = 200
_MOST_HITS = 1000
"""More passages than this are a table or a log, whose order is not worth the cost of undoing."""
_MESSAGE_PHRASE_WORDS = 5
_THOUGHT_PHRASE_WORDS = 3
"""Fewer, since a model rewords its reasoning more freely than a message that it passes on."""

_COMMAND = re.compile(r"^(?:```|\s{0,8}[{<]|action\b|[^\n]{0,40}?\w[\[(])", re.I | re.M)
_NUMBERED_LABEL = re.compile(rb"\A(action|observation) \d+(?=:)", re.I)
_PROSE = re.compile(
    rb'\S+ \{"(\w{1,20})":"(?:(?:[^"=/|<>{} ]{1,400}+ (?!-)){3,}+[^"]*+|[\x80-\xff]{24}[^"]*+)"\}'
)
_MUSING = re.compile(rb"think|thought|reason|reflect|rationale|note|plan|summar|analys|command|cmd")
"""Arguments for thinking aloud. Prose under another name is an item of work."""

# Looking a member up on its class is slow.
_NO_ERROR, _CALLS, _EXCHANGE, _TALK = ErrorClass.NONE, Form.CALLS, Form.EXCHANGE, Form.TALK


class _Result(Struct, gc=False):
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
        results = list(map(self._read, answers))
        read = results[0] if len(results) == 1 else _together(answers, results)
        thought, action, calls = self._read_reply(reply, answers, results)
        action_hash, opening = prints.hash(action), action[:_ACTION_BYTES].lower()
        result, error, one_call = read.masked, read.error, len(calls) == 1
        if one_call and not error:
            result = text.without_echo(result, opening)
        form = _form(reply, answers, opening, result, error)
        if form is _EXCHANGE:
            result = _NUMBERED_LABEL.sub(rb"\1", result)
        brief = _is_brief(result, opening)
        passages, whole, steady = _cut_up(result, read.times)
        if form is _TALK:
            passages = text.phrases(action.lower(), _MESSAGE_PHRASE_WORDS)
        elif reply.agent and calls and brief and len(action) >= _REPORT_BYTES:
            thought += opening.decode(errors="replace")  # A handoff may carry a report.
        if brief and not one_call:  # Such a turn is new only if one of its sentences or calls is.
            action_sketch = prints.sketch(text.passages(opening), ACTION_SKETCH_SIZE, action)
        else:
            action_sketch = prints.sketch(text.words(opening), ACTION_SKETCH_SIZE)
        failure = (errors.gist if error else errors.fruitless)(result, opening)
        return Step(
            at,
            id,
            branch,
            reply.agent and _name(reply.agent),
            waited_s,
            progress,
            calls,
            form,
            error,
            action=action_hash,
            outcome=prints.hash(action_hash + steady),
            failure=prints.hash(failure) if error or failure else b"",
            action_sketch=action_sketch,
            result_sketch=prints.sketch(passages, RESULT_SKETCH_SIZE, whole),
            thought_sketch=self._sketch_thought(thought) if len(thought) >= _THOUGHT_CHARS else "",
            brief=brief,
        )

    def _read_reply(
        self, reply: Message, answers: Sequence[Message], results: Sequence[_Result]
    ) -> tuple[str, bytes, tuple[Call, ...]]:
        """Its reasoning, its action and its calls."""
        if not reply.calls:
            thought, said = _split_command(reply.text) if answers else ("", reply.text)
            action = _NUMBERED_LABEL.sub(rb"\1", b" ".join(text.normalise(said).split()))
            return thought, action + self._attached(reply), ()
        if len(reply.calls) == len(results) == 1:
            action, call = self._read_call(reply.calls[0], results[0].error)
            return reply.text, text.without_nonces(action), (call,)
        failed = _errors_by_call(reply.calls, answers, results)
        spelt, calls = zip(*map(self._read_call, reply.calls, failed, strict=True), strict=True)
        return reply.text, text.without_nonces(b"\n".join(sorted(spelt))), calls

    def _read_call(self, call: ToolCall, error: ErrorClass) -> tuple[bytes, Call]:
        spelt = _spell(call.name, call.arguments)
        return spelt, Call(_name(call.name), int.from_bytes(self._prints.hash(spelt)), error)

    def _sketch_thought(self, thought: str) -> str:
        ending = to_bytes(thought := thought[-_ACTION_BYTES:]).lower()
        # In the scripts of three bytes a character, `words` are characters, and recur by chance.
        length = _THOUGHT_PHRASE_WORDS * (3 if len(ending) > 2 * len(thought) else 1)
        phrases = text.phrases(ending, length)
        return self._prints.sketch(phrases, THOUGHT_SKETCH_SIZE)

    def _read(self, answer: Message) -> _Result:
        result = text.normalise(answer.text).lower()
        error = errors.classify(result, answer.failure)
        masked, times = text.mask_volatile(result, error is not _NO_ERROR)
        if answer.attachments:
            masked += self._attached(answer)
        return _Result(masked, times, error)

    def _attached(self, message: Message) -> bytes:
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
    return b" ".join(sorted(passages) if len(passages) <= _MOST_HITS else passages)


def _is_brief(result: bytes, action: bytes) -> bool:
    if len(result) >= BRIEF_BYTES:
        return False
    return len(result) < _HITS_BYTES or not text.is_hit_list(result, action)


def _cut_up(result: bytes, times: list[bytes]) -> tuple[list[bytes], bytes, bytes]:
    """Its passages to sketch, all of those as one, and the result without its stray ids."""
    passages = text.passages(result)
    whole = steady = _in_any_order(passages)
    if (without_ids := text.mask_stray_ids(result)) != result:
        steady = _in_any_order(text.passages(without_ids))
    if len(result) >= BRIEF_BYTES and (unscored := text.without_scores(result)) is not result:
        whole = _in_any_order(passages := text.passages(unscored))
    return (
        (passages + times, whole + b"".join(times), steady) if times else (passages, whole, steady)
    )


def _together(answers: Sequence[Message], results: Sequence[_Result]) -> _Result:
    """A turn's results as one, which is an error if all that it tried failed.

    A user message after the results may be the real observation, or only the harness's reminder.
    """
    masked, times, tried = [], [], []
    for index, (answer, result) in enumerate(zip(answers, results, strict=True)):
        is_note = index and answer.role == "user" and not answer.attachments
        masked.append(text.mask_counters(result.masked) if is_note else result.masked)
        times += result.times
        if not is_note or len(result.masked) >= BRIEF_BYTES:
            tried.append(result.error)
    return _Result(b"\n".join(masked), times, min(tried, default=_NO_ERROR))


def _form(
    reply: Message, answers: Sequence[Message], action: bytes, result: bytes, error: ErrorClass
) -> Form:
    if not reply.calls:
        return _EXCHANGE if answers else _TALK
    if error:
        refused = all(errors.is_our_refusal(answer.text) for answer in answers[: len(reply.calls)])
        return Form.REFUSED if refused else _CALLS
    if len(result) > _RECEIPT_BYTES or not (prose := _PROSE.fullmatch(action)):
        return _CALLS
    only_echoed = not result.strip() and answers and answers[0].text.strip()
    return Form.NOTE if only_echoed or _MUSING.search(prose[1]) else _CALLS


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
    in_order = [result.error for result in results] + [ErrorClass.NONE] * len(calls)
    by_id = {a.call_id: error for a, error in zip(answers, in_order, strict=False) if a.call_id}
    return [by_id.get(call.id, error) for call, error in zip(calls, in_order, strict=False)]
