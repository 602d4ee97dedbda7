"""Plays a recorded run's side of the conversation through the real client. Argument: its file."""

import json
import sys
from pathlib import Path

from openai import OpenAI

import loopfuse
from tests.support.agents import stop_as_json

client, history, turns, result = OpenAI(), [], 0, {}
try:
    for message in json.loads(Path(sys.argv[1]).read_text())["messages"]:
        if message["role"] == "assistant":
            reply = client.chat.completions.create(model="gpt-4o", messages=history)
            history.append(reply.choices[0].message)
            calls, turns = list(history[-1].tool_calls or []), turns + 1
        elif message["role"] == "tool":
            history.append(message | {"tool_call_id": calls.pop(0).id})
        else:
            history.append(message)
except loopfuse.SessionStopped as stop:
    result = stop_as_json(stop) | {"evidence": list(stop.evidence.turns)}
print(json.dumps(result | {"turns": turns}))
