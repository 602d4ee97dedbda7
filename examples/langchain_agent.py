"""A LangChain agent whose one tool is down. After the stop, the same thread takes a new message.

opentelemetry-instrument python examples/langchain_agent.py
"""

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from loopfuse import SessionStopped


def fetch_order(order: str) -> str:
    """Fetch one order."""
    return "Error 500: internal server error"


agent = create_agent("openai:gpt-4o", [fetch_order], checkpointer=InMemorySaver())
thread = {"configurable": {"thread_id": "customer-42"}}

for words in ("Where is order A-1? Keep trying until you know.", "Never mind."):
    try:
        print(agent.invoke({"messages": [("user", words)]}, thread)["messages"][-1].content)
    except SessionStopped as stop:
        print(stop, stop.partial, sep="\n")
