import gc
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopfuse_core.history import StepReader, recorded_events
from loopfuse_core.keys import Key
from loopfuse_core.message import Failure, Message, ToolCall
from loopfuse_core.step import ErrorClass, Spend, Step
from tests.core.runs import READER, Session, Turn, Writer, call, spend

NONE, TRANSIENT, PERMANENT, INVALID = ErrorClass


@pytest.mark.parametrize(
    ("result", "failure", "expected"),
    [
        ("invalid", Failure(("ReadTimeout", "Exception")), TRANSIENT),
        ("try again later", Failure(("ValidationError", "ValueError")), INVALID),
        ("try again later", Failure(("PermissionError", "OSError")), PERMANENT),
        ("all is well", Failure(("Oops",)), PERMANENT),
        ("invalid", Failure(("HTTPError",), 503), TRANSIENT),
        ("timeout", Failure(status=403), PERMANENT),
        ('{"ok": false, "retryable": true, "error": "invalid"}', None, TRANSIENT),
        ('{"ok": false, "retryable": false, "error": "timeout"}', None, PERMANENT),
        ('{"error_type": "invalid_arguments", "message": "timeout"}', None, INVALID),
        ('{"statusCode": 429}', None, TRANSIENT),
        ('{"isError": true}', None, PERMANENT),
        ('{"ok": true, "error": "Error: timeout"}', None, NONE),
        ('{"errors": 0, "error": null, "code": 200}', None, NONE),
        ('[{"level": "error: timeout"}]', None, NONE),
        ("Error 429: Too Many Requests", None, TRANSIENT),
        ("Error: 2 rows are locked", None, PERMANENT),
        ("Error: missing required argument", None, INVALID),
        ("This guide shows how we handle an error.", None, NONE),
        ("import os\nimport sys\nraise ValueError: x", None, NONE),
    ],
)
def test_error_classes(result, failure, expected):
    assert call("t", {}, result, failure=failure).step().calls[0].error is expected


def test_respelt_arguments_are_one_call():
    spellings = [
        '{"a":"café x","b":[1]}',
        '{ "b": [1], "a": " cafe\\u0301  x" }',
        {"b": [1], "a": "café x"},
    ]
    assert len({READER.call_key("t", each) for each in spellings}) == 1


@pytest.mark.parametrize(("one", "other"), [("a", "A"), ("x\n  y", "x\n    y"), (1, "1")])
def test_other_arguments_are_another_call(one, other):
    assert READER.call_key("t", {"v": one}) != READER.call_key("t", {"v": other})


def test_parallel_calls_are_one_step_in_any_order():
    calls = (ToolCall("1", "a", "{}"), ToolCall("2", "b", "{}"))
    answers = [Message("tool", "Error: no", call_id="2"), Message("tool", "yes", call_id="1")]
    step = Turn(Message("assistant", calls=calls), answers).step()
    assert ([each.error for each in step.calls], step.error) == ([NONE, PERMANENT], NONE)
    assert (
        Turn(Message("assistant", calls=calls[::-1]), answers[::-1]).step().outcome == step.outcome
    )


@pytest.mark.parametrize("where", ["text", "image", "arguments"])
def test_a_change_in_the_middle_of_a_megabyte_counts(where):
    def outcome(middle):
        data = "line\n" * 100_000 + middle + "line\n" * 100_000
        turn = call("t", {"v": data} if where == "arguments" else {}, data * (where == "text"))
        turn.answers.append(Message("user", attachments=(data,) * (where == "image")))
        return turn.step().outcome

    assert outcome("a") == outcome("a") != outcome("b")


def test_a_step_holds_no_content_and_depends_on_the_key():
    turn = call("t", {"q": "canary one"}, "Error: canary two", thought="canary three " * 9)
    ours, theirs = turn.step(), turn.step(reader=StepReader(Key.derive("other")))
    assert b"canary" not in msgspec.msgpack.encode(ours)
    for name in (
        "action",
        "outcome",
        "failure",
        "action_sketch",
        "result_sketch",
        "thought_sketch",
    ):
        assert getattr(ours, name) != getattr(theirs, name)


def nested(depth):
    value = {}
    for _ in range(depth):
        value = {"v": value}
    return value


awkward = st.text(st.characters() | st.sampled_from('{}[]":,\\\ud800')) | st.sampled_from(
    ["[" * 100_000, '{"error":' * 800 + "1" + "}" * 800, '{"v": "\\ud800"}', '{"v": 1e999}']
)


@given(awkward, awkward, awkward, st.booleans())
def test_any_text_gives_a_step_that_can_be_sent(name, arguments, result, calls):
    made = (ToolCall("1", name, arguments),) * calls
    step = Turn(Message("assistant", result, made, agent=name), [Message("tool", result)]).step()
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(step), type=Step) == step


@pytest.mark.parametrize("arguments", [nested(50_000), {1: object(), "n": 10**5000}], ids=range(2))
def test_any_parsed_arguments_have_a_key(arguments):
    assert READER.call_key("t", arguments) == READER.call_key("t", arguments)


def test_a_recorded_history_gives_the_steps_that_an_app_would():
    turn = call("t", {}, "four")
    messages = [Message("user", "x" * 40), turn.reply, *turn.answers, Message("assistant", "Done")]
    assert list(recorded_events(READER, messages, [1, 2, 5, 6])) == [
        Spend(2, 0, 0, 10, 0, None),
        READER.step(turn.reply, turn.answers, at=5, waited_s=3),
        Spend(6, 0, 0, 11, 1, None),
    ]


@pytest.mark.parametrize("turns", [10, 10_000])
def test_a_watch_stays_small(turns):
    writer = Writer()
    made = [
        call("read", {"q": writer.words(12)}, writer.code(60), thought=writer.text())
        for _ in range(200)
    ]
    packed = [msgspec.msgpack.encode(turn.step()) for turn in made]
    session = Session({"budget": {"turns": False}})
    tracemalloc.start()
    for number in range(turns):
        session.observe(spend(0.001, at=number * 10))
        looks_back = number % 5 == 4
        session.observe(msgspec.msgpack.decode(packed[(number - 2 * looks_back) % 200], type=Step))
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert session.stop is None
    assert held <= 11 * 1024
