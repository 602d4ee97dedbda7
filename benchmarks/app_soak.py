"""Whether an app's memory and threads stay flat under every kind of call, with no processor."""

import argparse
import itertools
import logging
import os
import socket
import threading
import time
from contextlib import suppress

import app
import app_openai as workloads
import psutil

import loopfuse

SAMPLES = 10


def one_round(client, names):
    workloads.first_turns(client)[0]()
    workloads.streams(client)[0]()
    for _ in range(50):
        with loopfuse.session(next(names)):
            workloads.agent(client, turns=5)[0]()
        with suppress(loopfuse.SessionStopped):
            workloads.stuck_agent(client)[0]()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    minutes = parser.parse_args().minutes
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        endpoint = f"http://127.0.0.1:{nobody.getsockname()[1]}"
        os.environ.update(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, LOOPFUSE_SECRET="benchmark")
        logging.disable()
        client, flush = workloads.stub_client(), app.instrument("loopfuse", "openai")
        process, names, spans, began = psutil.Process(), itertools.count(), 0, time.monotonic()
        print("| Minute | Spans | Memory, MB | Threads | Files |\n|---|---|---|---|---|")
        for sample in range(1, SAMPLES + 1):
            while time.monotonic() - began < 60 * minutes * sample / SAMPLES:
                one_round(client, names)
                spans += flush()
            megabytes = process.memory_info().rss / 1e6
            cells = (
                f"{spans:,} | {megabytes:.0f} | {threading.active_count()} | {process.num_fds()}"
            )
            print(f"| {minutes * sample / SAMPLES:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
