"""The app that `loopfuse demo` runs: two agents with one prompt, which print JSON lines.

It names its sessions only to read their totals. `examples/openai_agent.py` does not even do that.
"""

import json
import os
import sys
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import loopfuse

_MAX_TURNS = 40


def fetch_order(order: str) -> str:
    return "Error 500: internal server error"


def list_rows(page: int) -> str:
    return json.dumps(
        [{"id": page * 10 + row, "total": page * 977 % 613 + row} for row in range(3)]
    )


def make_client() -> Callable[..., Any]:
    if find_spec("openai"):
        import openai

        client = openai.OpenAI()
        return lambda **body: client.chat.completions.create(**body).to_dict()

    @loopfuse.chat
    def post(**body: Any) -> Any:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
            return json.load(response)

    return post


def work(name: str, tool: Callable[..., str], complete: Callable[..., Any]) -> None:
    tools = [{"type": "function", "function": {"name": tool.__name__}}]
    messages = [{"role": "user", "content": "Reconcile this month's orders."}]
    for turn in range(1, _MAX_TURNS + 1):
        message = complete(model="gpt-4o", messages=messages, tools=tools)["choices"][0]["message"]
        messages.append(message)
        if not message.get("tool_calls"):
            return
        [call] = message["tool_calls"]
        arguments = call["function"]["arguments"]
        result = tool(**json.loads(arguments))
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        say(name, f"turn {turn:2}  {tool.__name__}({arguments}) -> {result}"[:70])


def run(name: str, tool: Callable[..., str], complete: Callable[..., Any]) -> None:
    outcome, stopped = "finished", False
    try:
        with loopfuse.session(name) as session:
            work(name, tool, complete)
    except loopfuse.SessionStopped as stop:
        outcome, stopped = f"stopped by the {stop.decided_by} ({stop.reason})", True
    totals = {"turns": session.turns, "tokens": session.tokens, "cost_usd": session.cost_usd}
    say(name, outcome, style="bold", outcome=outcome, stopped=stopped, **totals)


def show_verdict(notice: loopfuse.Notice) -> None:
    turns = ", ".join(map(str, notice.evidence.turns))
    text = f"{notice.action.upper()}: {notice.evidence} Turns {turns}."
    say(notice.session_id, text, style="bold yellow")


def say(agent: str, text: str, **more: object) -> None:
    sys.stdout.write(json.dumps({"agent": agent, "text": text, **more}) + "\n")
    sys.stdout.flush()


if __name__ == "__main__":
    loopfuse.on_verdict(show_verdict)
    client = make_client()
    with ThreadPoolExecutor() as pool:
        list(pool.map(run, ["looping", "healthy"], [fetch_order, list_rows], [client] * 2))
