"""Where a client sends its calls. LangChain's models ask too, so openai may not be installed."""

import sys
from typing import Any


def base_url_of(client: Any) -> Any:
    """None for another library's client that has none."""
    openai = sys.modules.get("openai")
    if openai and type(client) in (openai.OpenAI, openai.AsyncOpenAI):
        # Their own property returns the same, but runs an import on the way.
        return openai._base_client.BaseClient.base_url.fget(client)
    return getattr(client, "base_url", None)
