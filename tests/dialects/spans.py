"""Agents' runs written as spans, the way each instrumentation writes them."""

import itertools
import json
from dataclasses import dataclass, field

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Span, Status

_ids = itertools.count(1)
EPOCH = 1_800_000_000


def new_id(size):
    return next(_ids).to_bytes(size, "big")


def any_value(value):
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int():
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case str():
            return AnyValue(string_value=value)
        case bytes():
            return AnyValue(bytes_value=value)
        case list():
            return AnyValue(array_value={"values": [any_value(item) for item in value]})
        case dict():
            return AnyValue(kvlist_value={"values": pairs(value)})
    return AnyValue()


def pairs(attributes):
    return [KeyValue(key=key, value=any_value(value)) for key, value in attributes.items()]


@dataclass
class Trace:
    id: bytes = field(default_factory=lambda: new_id(16))
    root: bytes = field(default_factory=lambda: new_id(8))
    clock: float = 0.0

    def span(self, attributes, *, parent=None, span_id=None, error="", took=0.2):
        start, self.clock = self.clock, self.clock + took + 0.01
        return Span(
            trace_id=self.id,
            span_id=span_id or new_id(8),
            parent_span_id=parent or self.root,
            start_time_unix_nano=int((EPOCH + start) * 1e9),
            end_time_unix_nano=int((EPOCH + start + took) * 1e9),
            attributes=pairs(attributes),
            status=Status(code=Status.STATUS_CODE_ERROR, message=error) if error else None,
        )


def batch(spans, library="some.instrumentation", service="shop"):
    return ResourceSpans(
        resource={"attributes": pairs({"service.name": service})},
        scope_spans=[{"scope": {"name": library}, "spans": spans}],
    )


def failing(turn):
    return "find_parcel", {"parcel": "P-77"}, "Error: parcel P-77 does not exist"


def paging(turn):
    parcels = [f"P-{turn * 3 + n}" for n in range(3)]
    return "list_parcels", {"page": turn}, json.dumps({"parcels": parcels, "next": turn + 1})


def calls(behaviour, turns=14):
    """The (history, reply) of each model call of a run, in OpenAI's chat format."""
    history = [{"role": "system", "content": "Help."}, {"role": "user", "content": "My parcel?"}]
    for turn in range(turns):
        tool, arguments, result = behaviour(turn)
        call = {"id": f"call_{next(_ids)}", "name": tool, "arguments": arguments}
        reply = {"role": "assistant", "call": call}
        yield list(history), reply
        history += [reply, {"role": "tool", "id": call["id"], "content": result}]


def _parts(message):
    if "call" in message:
        part = {"type": "tool_call", **message["call"]}
    elif message["role"] == "tool":
        part = {"type": "tool_call_response", "id": message["id"], "response": message["content"]}
    else:
        part = {"type": "text", "content": message["content"]}
    return {"role": message["role"], "parts": [part]}


def no_content(history, reply, conversation=None):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.input_tokens": 50 * len(history),
        "gen_ai.usage.output_tokens": 20,
    }
    return attributes | ({"gen_ai.conversation.id": conversation} if conversation else {})


def genai(history, reply, conversation=None, encode=json.dumps):
    return no_content(history, reply, conversation) | {
        "gen_ai.input.messages": encode([_parts(message) for message in history]),
        "gen_ai.output.messages": encode([_parts(reply)]),
    }


def genai_structured(history, reply, conversation=None):
    return genai(history, reply, conversation, encode=list)


def genai_inputs_only(history, reply, conversation=None):
    attributes = genai(history, reply, conversation)
    del attributes["gen_ai.output.messages"]
    return attributes


def genai_results_only(history, reply, conversation=None):
    """As with `previous_response_id`, where the provider keeps the history."""
    latest = genai(history[-1:], reply)["gen_ai.input.messages"]
    return genai(history, reply, conversation) | {"gen_ai.input.messages": latest}


def genai_window(history, reply, conversation=None):
    return genai(history[:2] + history[2:][-2:], reply, conversation)


def _flatten(prefix, messages, field, call_id, call_field):
    flat = {}
    for index, message in enumerate(messages):
        at = f"{prefix}.{index}.{field}"
        flat[at + "role"] = message["role"]
        if call := message.get("call"):
            flat[f"{at}tool_calls.0.{call_id}"] = call["id"]
            flat[f"{at}tool_calls.0.{call_field}name"] = call["name"]
            flat[f"{at}tool_calls.0.{call_field}arguments"] = json.dumps(call["arguments"])
        else:
            flat[at + "content"] = message["content"]
        if "id" in message:
            flat[at + "tool_call_id"] = message["id"]
    return flat


def openinference(history, reply, conversation=None):
    names = "message.", "tool_call.id", "tool_call.function."
    attributes = {
        **_flatten("llm.input_messages", history, *names),
        **_flatten("llm.output_messages", [reply], *names),
        "llm.model_name": "gpt-4o-mini",
        "llm.token_count.prompt": 50 * len(history),
        "llm.token_count.completion": 20,
        "openinference.span.kind": "LLM",
    }
    return attributes | ({"session.id": conversation} if conversation else {})


def openinference_overflowing(history, reply, conversation=None):
    """The SDK keeps a span's newest attributes."""
    return dict(list(openinference(history, reply, conversation).items())[-24:])


def traceloop(history, reply, conversation=None):
    named = {"traceloop.association.properties.thread_id": conversation} if conversation else {}
    return genai(history, reply) | named


def traceloop_flat(history, reply, conversation=None):
    named = {"traceloop.association.properties.thread_id": conversation} if conversation else {}
    return {
        **_flatten("gen_ai.prompt", history, "", "id", ""),
        **_flatten("gen_ai.completion", [reply], "", "id", ""),
        "llm.request.type": "chat",
        "gen_ai.request.model": "gpt-4o-mini",
        "gen_ai.usage.prompt_tokens": 50 * len(history),
        "gen_ai.usage.completion_tokens": 20,
    } | named


def run(dialect, behaviour, conversation=None, trace=None, turns=14):
    trace = trace or Trace()
    return [trace.span(dialect(*call, conversation)) for call in calls(behaviour, turns)]


def genai_tool(trace, tool, arguments, result, parent=None):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.arguments": arguments,
    }
    if result.startswith("Error"):
        return [trace.span(attributes | {"error.type": "KeyError"}, parent=parent, error=result)]
    return [trace.span(attributes | {"gen_ai.tool.call.result": result}, parent=parent)]


def traceloop_tool(trace, tool, arguments, result):
    step = new_id(8)
    wrapped = {"inputs": arguments, "metadata": {"step": next(_ids), "ns": f"tools:{step.hex()}"}}
    message = {"kwargs": {"content": result, "id": f"lc_{step.hex()}"}}
    attributes = {
        "traceloop.span.kind": "tool",
        "traceloop.entity.name": tool,
        "traceloop.entity.input": json.dumps(wrapped),
        "traceloop.entity.output": json.dumps({"output": message}),
    }
    node = {"traceloop.span.kind": "task"}
    return [trace.span(attributes, parent=step), trace.span(node, span_id=step, took=0)]


def openinference_tool(trace, tool, arguments, result):
    step = new_id(8)
    message = {"type": "tool", "data": {"content": result, "id": f"lc_{step.hex()}"}}
    attributes = {
        "openinference.span.kind": "TOOL",
        "tool.name": tool,
        "input.value": json.dumps(arguments),
        "output.value": json.dumps(message),
    }
    node = {"openinference.span.kind": "CHAIN"}
    return [trace.span(attributes, parent=step), trace.span(node, span_id=step, took=0)]
