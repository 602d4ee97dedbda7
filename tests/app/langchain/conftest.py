import os

import pytest

pytest.importorskip("langchain_core")


@pytest.fixture(autouse=True)
def nothing_is_uploaded(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LANGSMITH_", "LANGCHAIN_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def llm(model):
    from tests.app.langchain.parts import chat_openai

    return chat_openai(model.url)
