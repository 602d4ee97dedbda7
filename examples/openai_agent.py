"""A plain agent with no word of loopfuse in it, whose one tool is down.

opentelemetry-instrument python examples/openai_agent.py
"""

import json

from openai import OpenAI

ORDER = {"type": "object", "properties": {"order": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "fetch_order", "parameters": ORDER}}]


def fetch_order(order):
    return "Error 500: internal server error"


client = OpenAI()
messages = [{"role": "user", "content": "Where is order A-1? Keep trying until you know."}]
while True:
    reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)
    message = reply.choices[0].message
    messages.append(message)
    if not message.tool_calls:
        print(message.content)
        break
    for call in message.tool_calls:
        result = fetch_order(**json.loads(call.function.arguments))
        print(call.function.name, call.function.arguments, "->", result)
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
