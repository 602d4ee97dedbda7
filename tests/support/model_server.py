"""A scripted model behind a real HTTP server: the only thing that the tests mock."""

import itertools
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
PAGES = 25


@dataclass
class Say:
    """One reply. `calls` are (name, arguments) pairs, and `usage` is in Chat Completions' form."""

    text: str | None = None
    calls: list = field(default_factory=list)
    usage: dict | None = field(default_factory=lambda: USAGE)
    call_id: str | None = None
    status: int = 200
    piece: int = 5
    """Characters a chunk, when streamed."""


def call(name, **arguments):
    return Say(calls=[(name, arguments)])


def history(body):
    items = body.get("messages", body.get("input", []))
    return [{"role": "user", "content": items}] if isinstance(items, str) else items


def tool_names(body):
    return [tool.get("function", tool)["name"] for tool in body.get("tools", [])]


def tool_results(body):
    return [
        item.get("content", item.get("output"))
        for item in history(body)
        if item.get("role") == "tool" or item.get("type") == "function_call_output"
    ]


def nudged(body):
    return "[loopfuse]" in str(history(body)[-1].get("content"))


def by_tools(body):
    """Pages through `list_rows` if it is offered, and else calls `fetch_order` for ever."""
    if "never mind" in str(history(body)[-1].get("content")).lower():
        return Say("All right.")
    if "list_rows" not in tool_names(body):
        return call("fetch_order", order="A-1")
    page = len(tool_results(body)) + 1
    return call("list_rows", page=page) if page <= PAGES else Say("That is every page.")


class ModelServer(ThreadingHTTPServer):
    """`script` takes a request's body and returns a Say, or text. `requests` keeps the bodies."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, script=by_tools, delay_s=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.delay_s = script, delay_s
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers = [], []
        self.numbers = itertools.count(1)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        with suppress(ConnectionError):
            raise

    def offered(self, tool):
        return [body for body in self.requests if tool in tool_names(body)]

    def answer(self, path, body):
        """The status, and a JSON document or a list of stream events."""
        self.requests.append(body)
        time.sleep(self.delay_s)
        if path.endswith("/embeddings"):
            data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
            usage = {"prompt_tokens": 5000, "total_tokens": 5000}
            return 200, {"object": "list", "model": body["model"], "data": data, "usage": usage}
        say = self.script(body)
        say = Say(say) if isinstance(say, str) else say
        if say.status != 200:
            return say.status, {"error": {"message": say.text, "type": "invalid_request_error"}}
        number = next(self.numbers)
        calls = [
            (say.call_id or f"call_{number}_{index}", name, _as_json(arguments))
            for index, (name, arguments) in enumerate(say.calls)
        ]
        render = _response if path.endswith("/responses") else _completion
        return 200, render(body, say, calls, number)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.headers.append(dict(self.headers))
        status, answer = self.server.answer(self.path.partition("?")[0], body)
        streamed = isinstance(answer, list)
        self.send_response_only(status)
        self.send_header("Content-Type", "text/event-stream" if streamed else "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("x-request-id", "request-1")
        self.end_headers()
        for piece in [*(map(sse, answer) if streamed else [json.dumps(answer).encode()]), b""]:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    do_GET = do_POST

    def log_message(self, *_):
        pass


def sse(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def _as_json(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _pieces(text, size):
    return [text[start : start + size] for start in range(0, len(text or ""), size)]


def _completion(body, say, calls, number):
    head = {"id": f"chatcmpl-{number}", "created": 1, "model": body["model"]}
    reason = "tool_calls" if calls else "stop"
    tool_calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in calls
    ]
    if not body.get("stream"):
        message = {"role": "assistant", "content": say.text}
        message |= {"tool_calls": tool_calls} if calls else {}
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        return head | {"object": "chat.completion", "choices": choices, "usage": say.usage}
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant"}, *({"content": p} for p in _pieces(say.text, say.piece))]
    for index, (id, name, arguments) in enumerate(calls):
        start = {"id": id, "type": "function", "function": {"name": name, "arguments": ""}}
        parts = [{"function": {"arguments": p}} for p in _pieces(arguments, say.piece)]
        deltas += [{"tool_calls": [{"index": index} | part]} for part in [start, *parts]]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    events = [head | {"choices": [choice]} for choice in choices]
    if body.get("stream_options", {}).get("include_usage"):
        events.append(head | {"choices": [], "usage": say.usage})
    return [*events, "[DONE]"]


def _response(body, say, calls, number):
    part = {"type": "output_text", "text": say.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
    output = [message | {"content": [part]}] if say.text is not None else []
    output += [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": text}
        for id, name, text in calls
    ]
    usage = say.usage and {
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
        **{
            name.replace("prompt", "input").replace("completion", "output"): value
            for name, value in say.usage.items()
        },
    }
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": body["model"]}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole = head | {"status": "completed", "output": output, "usage": usage}
    if not body.get("stream"):
        return whole
    events = [{"type": "response.created", "response": head | {"output": []}}]
    for index, item in enumerate(output):
        at = {"output_index": index}
        if item["type"] == "message":
            within = at | {"item_id": item["id"], "content_index": 0}
            events += [
                at | {"type": "response.output_item.added", "item": item | {"content": []}},
                within | {"type": "response.content_part.added", "part": part | {"text": ""}},
                *(
                    within | {"type": "response.output_text.delta", "delta": piece, "logprobs": []}
                    for piece in _pieces(say.text, say.piece)
                ),
            ]
        else:
            within = at | {"item_id": item["id"], "delta": item["arguments"]}
            events += [
                at | {"type": "response.output_item.added", "item": item | {"arguments": ""}},
                within | {"type": "response.function_call_arguments.delta"},
            ]
        events.append(at | {"type": "response.output_item.done", "item": item})
    events.append({"type": "response.completed", "response": whole})
    return [event | {"sequence_number": index} for index, event in enumerate(events)]
