"""What loopfuse adds to an app's start, first call and exit, and how soon its command answers."""

import json
import os
import socket
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

from loopfuse_processor.demo import model

ROUNDS = 7
BIN = Path(sys.executable).parent
INSTRUMENTED = [str(BIN / "opentelemetry-instrument"), sys.executable, "-c"]
WITHOUT = {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "loopfuse"}
ONE_CALL = """
import json, time, openai
create, began = openai.OpenAI().chat.completions.create, time.time()
create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
print(json.dumps([time.time() - began, time.time()]))
"""


def run(command, settings):
    began = time.time()
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, check=True)
    return began, time.time(), done.stdout


def whole(command):
    def measure(settings):
        began, ended, _ = run(command, settings)
        return ended - began

    return measure


def first_call(settings):
    return json.loads(run([*INSTRUMENTED, ONE_CALL], settings)[2])[0]


def exit_after_a_call(settings):
    _, ended, printed = run([*INSTRUMENTED, ONE_CALL], settings)
    return ended - json.loads(printed)[1]


def compare(name, measure):
    pairs = [(measure({}), measure(WITHOUT)) for _ in range(ROUNDS)]
    ours, base = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
    added = 1000 * statistics.median(with_us - without for with_us, without in pairs)
    print(f"| {name} | {ours:,.0f} | {base:,.0f} | {added:+,.0f} |", flush=True)


def main():
    with socket.socket() as collector, model.server() as scripted:
        threading.Thread(target=scripted.serve_forever, daemon=True).start()
        collector.bind(("127.0.0.1", 0))
        os.environ.update(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{collector.getsockname()[1]}",
            OPENAI_BASE_URL=f"http://127.0.0.1:{scripted.server_port}/v1",
            OPENAI_API_KEY="none",
            LOOPFUSE_SECRET="benchmark",
        )
        print("| Wall time, in ms | with | without | added |\n|---|---|---|---|")
        compare("An empty app", whole([*INSTRUMENTED, "pass"]))
        compare("An app that imports openai", whole([*INSTRUMENTED, "import openai"]))
        compare("The first call, to a 200 ms model", first_call)
        compare("Exit, with nothing on the OTLP port", exit_after_a_call)
        collector.listen()
        compare("Exit, with a receiver that hangs", exit_after_a_call)
        scripted.shutdown()
    times = [whole([str(BIN / "loopfuse"), "--help"])({}) for _ in range(ROUNDS)]
    print(f"| `loopfuse --help` | {1000 * statistics.median(times):,.0f} | | |")


if __name__ == "__main__":
    main()
