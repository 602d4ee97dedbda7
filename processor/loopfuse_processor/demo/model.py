"""A scripted Chat Completions server. Offered `list_rows` it pages; otherwise it never learns."""

import json
import secrets
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

PAGES = 25
ANSWER_S = 0.2


def server(port: int = 0) -> ThreadingHTTPServer:
    return ThreadingHTTPServer(("127.0.0.1", port), _Handler)


def _reply(request: dict[str, Any]) -> dict[str, Any]:
    tools = [tool["function"]["name"] for tool in request.get("tools", [])]
    page = 1 + sum(message["role"] == "tool" for message in request["messages"])
    if not tools:
        return {"content": "The order service is down, so the order could not be checked."}
    if "list_rows" not in tools:
        return _call(tools[0], order="A-1")
    return _call("list_rows", page=page) if page <= PAGES else {"content": "That is every page."}


def _call(name: str, **arguments: object) -> dict[str, Any]:
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [call]}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(sent)
        message = {"role": "assistant", **_reply(request)}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        # As if the prompt also held 8,000 tokens of instructions, which real agents' do.
        tokens = {"prompt_tokens": 8000 + len(sent) // 4, "completion_tokens": 60}
        completion = {
            "id": f"chatcmpl-{secrets.token_hex(8)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": tokens | {"total_tokens": sum(tokens.values())},
        }
        time.sleep(ANSWER_S)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(completion).encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
