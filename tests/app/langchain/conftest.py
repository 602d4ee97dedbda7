import os

import pytest

pytest.importorskip("langchain_core")


@pytest.fixture(autouse=True)
def nothing_is_uploaded(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def llm(model):
    """ChatOpenAI, on the scripted server."""
    return pytest.importorskip("langchain_openai").ChatOpenAI(
        model="gpt-4o", api_key="none", base_url=model.url, max_retries=0, stream_usage=True
    )
