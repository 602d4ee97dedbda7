"""An Agents SDK agent whose one tool is down. After the stop, its session takes a new message.

opentelemetry-instrument python examples/agents_sdk.py
"""

from agents import Agent, Runner, SQLiteSession, function_tool

from loopfuse import SessionStopped


@function_tool
def fetch_order(order: str) -> str:
    """Fetch one order."""
    return "Error 500: internal server error"


agent = Agent("clerk", model="gpt-4o", tools=[fetch_order])
session = SQLiteSession("customer-42")

for words in ("Where is order A-1? Keep trying until you know.", "Never mind."):
    try:
        print(Runner.run_sync(agent, words, session=session, max_turns=100).final_output)
    except SessionStopped as stop:
        print(stop, stop.partial, sep="\n")
