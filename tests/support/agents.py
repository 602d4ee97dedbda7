"""Plain OpenAI agents, as people write them."""

import json

import loopfuse

PROMPT = "Reconcile this month's orders."


def offer(name):
    return [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}]


def fetch_order(order):
    return "Error: internal server error"


def list_rows(page):
    return json.dumps(
        [{"id": page * 10 + row, "total": page * 977 % 613 + row} for row in range(5)]
    )


def run_agent(client, tool, messages=None, *, window=None, max_turns=60):
    """Returns the final answer, or None at `max_turns`."""
    messages = [{"role": "user", "content": PROMPT}] if messages is None else messages
    for _ in range(max_turns):
        sent = messages[-window:] if window else messages
        reply = client.chat.completions.create(
            model="gpt-4o", messages=sent, tools=offer(tool.__name__)
        )
        message = reply.choices[0].message
        messages.append(message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = tool(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return None


def outcome(agent, *arguments, **options):
    """What an agent came to, as JSON."""
    try:
        return {"answer": agent(*arguments, **options)}
    except loopfuse.SessionStopped as stop:
        return stop_as_json(stop)


def stop_as_json(stop):
    return {"reason": stop.reason, "decided_by": stop.decided_by, "session": stop.session_id}
