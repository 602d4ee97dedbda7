"""The app that the doctor runs under `opentelemetry-instrument`, as a process of its own.

It makes one call through each library that is installed, to a model of its own, and prints what
the instrumentation made of them. Then it waits, so that its kill switch can be called.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from loopfuse_core import wire

MODEL = "gpt-4o-mini"
REPLY = {
    "model": MODEL,
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Well."}}],
    "usage": {"prompt_tokens": 0, "completion_tokens": 0},
}


class _Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(REPLY).encode())


def call_openai() -> None:
    import openai

    with HTTPServer(("127.0.0.1", 0), _Model) as model:
        threading.Thread(target=model.handle_request, daemon=True).start()
        client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{model.server_port}",
            api_key="none",
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )
        client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "How?"}])


def call_langchain() -> None:
    from langchain_core.language_models import FakeListChatModel

    FakeListChatModel(responses=["Well."]).invoke("How?")


def main() -> None:
    made, provider = InMemorySpanExporter(), trace.get_tracer_provider()
    if isinstance(provider, TracerProvider):
        provider.add_span_processor(SimpleSpanProcessor(made))
    patched, report = {}, None
    for library, call in (("openai", call_openai), ("langchain_core", call_langchain)):
        if find_spec(library):
            made.clear()
            call()
            reports = [
                (span.attributes or {}).get(wire.REPORT) for span in made.get_finished_spans()
            ]
            patched[library] = any(reports)
            report = report or next(filter(None, reports), None)
    print(json.dumps({"patched": patched, "report": report}), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
