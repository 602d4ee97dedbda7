"""An agent that refunds at most once, and answers from its partial work if it is stopped.

opentelemetry-instrument python examples/fall_back.py
"""

import json

from openai import OpenAI

import loopfuse

ORDER = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": ORDER}}]
client = OpenAI()


@loopfuse.tool(side_effect=True)
def refund(order):
    print(f"Refunding {order}, with the idempotency key {loopfuse.idempotency_key()}")
    return "The refund is pending."


def agent(task):
    messages = [{"role": "user", "content": task}]
    while True:
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)
        messages.append(message := reply.choices[0].message)
        if not message.tool_calls:
            return message.content
        for call in message.tool_calls:
            result = refund(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


loopfuse.on_verdict(lambda notice: print(f"{notice.action}: {notice.evidence}"))
try:
    with loopfuse.session("ticket-4711", task_type="refund") as session:
        print(agent("Refund order A-1."))
except loopfuse.SessionStopped as stop:
    # Outside the block and with a fresh prompt, this call is a session of its own.
    summary = [{"role": "user", "content": f"Tell the customer where we got to:\n{stop.partial}"}]
    reply = client.chat.completions.create(model="gpt-4o", messages=summary)
    print(reply.choices[0].message.content)
print(f"The session ended as {session.status}, after {session.turns} turns.")
