"""Turning messages into Steps: one turn at a time in an app, or a whole recorded history."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from loopfuse_core import errors, text
from loopfuse_core.fingerprint import Fingerprinter, to_bytes
from loopfuse_core.keys import Key
from loopfuse_core.message import Message, ToolCall
from loopfuse_core.step import MAIN_BRANCH, Call, ErrorClass, Form, Spend, Step

ACTION_SKETCH_SIZE = 12
RESULT_SKETCH_SIZE = 48
BRIEF_BYTES = 320
"""A shorter result may be an acknowledgement, which is the same for any item and says little."""
_THOUGHT_CHARS = 60
"""Shorter reasoning is a stock phrase, and repeating it means nothing."""
CHARS_PER_TOKEN = 4
_NAME_CHARS = 64
"""The longest tool name that providers accept."""
_ACTION_BYTES = 4000
_RECEIPT_BYTES = 40

_COMMAND = re.compile(r"^(?:```|\s{0,8}[{<]|action\b|[^\n]{0,40}?\w[\[(])", re.I | re.M)
_PROSE = re.compile(
    rb'\S+ \{"\w{1,20}":"((?:[^"=/|<>{} ]{1,400}+ (?!-)){3,}+[^"]*+|[\x80-\xff]{24}[^"]*+)"\}'
)


class _Result(NamedTuple):
    masked: bytes
    error: ErrorClass


class StepReader:
    """Holds no state but its key, so threads may share it."""

    def __init__(self, key: Key) -> None:
        self._prints = Fingerprinter(key)

    def digest(self, data: str | bytes) -> int:
        return int.from_bytes(self._prints.hash(to_bytes(data) if isinstance(data, str) else data))

    def call_key(self, tool: str, arguments: str | Mapping[str, Any]) -> int:
        return self.digest(_spell(tool, text.canonical_arguments(arguments)))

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
        if reply.calls:
            arguments = [text.canonical_arguments(call.arguments) for call in reply.calls]
            spelt = [_spell(c.name, a) for c, a in zip(reply.calls, arguments, strict=True)]
            calls = tuple(
                Call(_name(call.name), self.digest(spelling), error)
                for call, spelling, error in zip(
                    reply.calls, spelt, _errors_by_call(reply.calls, answers, results), strict=True
                )
            )
            thought, action, form = reply.text, b"\n".join(sorted(spelt)), Form.CALLS
        else:
            thought, said = _split_command(reply.text) if answers else ("", reply.text)
            action = b" ".join(text.normalise(said).split()) + self._attached(reply)
            calls, form = (), Form.EXCHANGE if answers else Form.TALK

        result = b"\n".join([each.masked for each in results])
        error = min([each.error for each in results], default=ErrorClass.NONE)
        gist = action[:_ACTION_BYTES].lower()
        if answers and all(errors.is_our_refusal(answer.text) for answer in answers):
            form = Form.REFUSED
        elif len(calls) == 1 and not error and _is_note(gist, result):
            form = Form.NOTE
        # Sorted, so that the same hits in another order are the same result.
        passages = sorted(text.passages(result))
        whole = b" ".join(passages)
        if form is Form.TALK:
            passages = text.phrases(gist if len(action) <= _ACTION_BYTES else action.lower())
        action_hash = prints.hash(action)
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
            outcome=prints.hash(action_hash + text.mask_stray_ids(whole)),
            failure=prints.hash(errors.gist(result, gist)) if error else b"",
            thought=prints.hash(to_bytes(thought)) if len(thought) >= _THOUGHT_CHARS else b"",
            action_sketch=prints.sketch(text.words(gist), ACTION_SKETCH_SIZE),
            result_sketch=prints.sketch(passages, RESULT_SKETCH_SIZE, whole),
            brief=len(result) < BRIEF_BYTES,
        )

    def _read(self, answer: Message) -> _Result:
        result = text.normalise(answer.text).lower()
        error = errors.classify(result, answer.failure)
        return _Result(text.mask_volatile(result) + self._attached(answer), error)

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
        answers = [message for message in after if message.role != "system"]
        if answers or end < len(messages):
            at = max(times[start:end])
            yield reader.step(reply, answers, at=at, waited_s=times[start] and at - times[start])


def _chars(message: Message) -> int:
    return len(message.text) + sum(len(str(call.arguments)) for call in message.calls)


def _spell(tool: str, arguments: bytes) -> bytes:
    return to_bytes(tool) + b" " + arguments


def _name(name: str) -> str:
    """Bounded, and fit for any encoder."""
    return (
        name[:_NAME_CHARS]
        if name.isascii()
        else name[:_NAME_CHARS].encode(errors="replace").decode()
    )


def _is_note(action: bytes, result: bytes) -> bool:
    """One argument, of prose, which the tool acknowledges or gives back."""
    prose = _PROSE.fullmatch(action)
    return prose is not None and (len(result) <= _RECEIPT_BYTES or prose[1] in result)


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
