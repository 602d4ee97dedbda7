"""What the adapters for LangChain and the Agents SDK share."""
