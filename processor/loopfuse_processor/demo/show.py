"""Starts the real processor, the scripted model and the agents, and tells what happens."""

import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from loopfuse_processor.demo import model

# Through the interpreter, since a tool's installer puts only `loopfuse` on the PATH.
_LOOPFUSE = [sys.executable, "-c", "from loopfuse_processor.cli import app; app()"]
_INSTRUMENT = [
    sys.executable,
    "-c",
    "from opentelemetry.instrumentation.auto_instrumentation import run; run()",
]
_COLOURS = {"looping": "red", "healthy": "green"}


class DemoError(RuntimeError):
    pass


def run(console: Console) -> None:
    with tempfile.TemporaryDirectory() as state, model.server() as scripted:
        threading.Thread(target=scripted.serve_forever, daemon=True).start()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().startswith(("OTEL_", "LOOPFUSE_", "OPENAI_"))
            and not name.upper().endswith("_PROXY")
        }
        settings = inherited | {"LOOPFUSE_SECRET": secrets.token_hex(32)}
        try:
            with _processor(settings, state) as address:
                console.print(f"[bold]loopfuse serve[/] is listening on {address}.")
                console.print("Two agents start under [bold]opentelemetry-instrument[/].\n")
                settings |= {
                    "OTEL_SERVICE_NAME": "demo",
                    "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
                    "OPENAI_BASE_URL": f"http://127.0.0.1:{scripted.server_port}/v1",
                    "OPENAI_API_KEY": "none",
                }
                endings = _follow_agents(console, settings)
        finally:
            scripted.shutdown()
    _sum_up(console, endings)


@contextmanager
def _processor(settings: dict[str, str], state: str) -> Iterator[str]:
    ports = ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [*_LOOPFUSE, "serve", *ports, "--store", f"sqlite:///{state}/demo.db"]
    with _lines(command, settings) as lines:
        said = ""
        for line in lines:
            said += line
            if ready := re.search(r"ready: grpc=(\S+)", line):
                yield ready[1]
                return
    raise DemoError(f"the processor did not start:\n{said}")


@contextmanager
def _lines(command: list[str], settings: dict[str, str]) -> Iterator[Iterator[str]]:
    with subprocess.Popen(
        command, env=settings, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield iter(process.stdout or ())
        finally:
            process.terminate()
            process.communicate()


def _follow_agents(console: Console, settings: dict[str, str]) -> dict[str, dict[str, Any]]:
    endings, other = {}, ""
    with _lines([*_INSTRUMENT, sys.executable, "-m", "loopfuse.demo_agents"], settings) as lines:
        for line in lines:
            if not line.startswith("{"):
                other += line
                continue
            event = json.loads(line)
            name = Text(f"{event['agent']:8}", _COLOURS[event["agent"]])
            console.print(name, Text(event["text"], event.get("style", "")))
            if "outcome" in event:
                endings[event["agent"]] = event
    if set(endings) != set(_COLOURS):
        raise DemoError(f"the agents did not finish:\n{other}")
    return endings


def _sum_up(console: Console, endings: dict[str, dict[str, Any]]) -> None:
    table = Table("Agent", "Outcome", "Turns", "Tokens", "Spent")
    for name, ending in endings.items():
        figures = f"{ending['turns']}", f"{ending['tokens']:,}", f"${ending['cost_usd']:.2f}"
        table.add_row(Text(name, _COLOURS[name]), ending["outcome"], *figures)
    console.print()
    console.print(table)
    if [endings[name]["stopped"] for name in ("looping", "healthy")] != [True, False]:
        raise DemoError("the looping agent should have been stopped, and the healthy one not")
