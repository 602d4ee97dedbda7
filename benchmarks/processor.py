"""The processor's speed and memory, as a real process on loopback.

    python -m benchmarks.processor [throughput] [sessions] [ageing] [kill] [api] [overload] [soak]

With no name, all but the ten-minute `soak` are run. Throughput is spans for each second of the
server's CPU, on all its threads, which is what one core would give.
"""

import argparse
import gc
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc
import psutil
import sqlalchemy as sa

from benchmarks.processor_load import BATCH_SPANS, EXPORT, Fleet, offer, send_all
from loopfuse_core.wire import Stop, open_report
from loopfuse_processor.store.database import Database
from tests.deploy.programs import Collector
from tests.processor import traffic
from tests.processor.assembly import assemble
from tests.support.processor import running_processor, wait_until

ROUNDS = 9
MIXES = {
    "model spans only (plain OpenAI)": {},
    "model and tool spans (LangChain)": {"tool_spans": True},
    "nine in ten not GenAI, the rest model spans": {"others_each": 9},
    "nine in ten not GenAI, the rest model and tool spans": {"others_each": 9, "tool_spans": True},
}


def cpu_s(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def resident_mb(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


def rate(pid, address, batches):
    before = cpu_s(pid)
    send_all(address, batches)
    return len(batches) * BATCH_SPANS / (cpu_s(pid) - before)


@contextmanager
def ours(*arguments):
    with running_processor(*arguments, env=traffic.ENV) as processor:
        yield processor
        assert not processor.metric("loopfuse_spans_dropped_total"), processor.output


@contextmanager
def stock():
    command = [sys.executable, "-m", "benchmarks.processor_stock"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.pid, server.stdout.readline().strip()
        finally:
            server.kill()


def top_rate(processor, fleet):
    send_all(processor.grpc, fleet.batches(20_000))
    return rate(processor.pid, processor.grpc, fleet.batches(40_000))


def throughput():
    with ours() as processor, stock() as yardstick, traffic.serving(traffic.KillSwitch()) as app:
        fleet = Fleet(1_000, app.endpoint)
        send_all(processor.grpc, fleet.batches(40_000))
        for name, mix in MIXES.items():
            rounds = []
            for _ in range(ROUNDS):
                batches = fleet.batches(240_000 if "others_each" in mix else 60_000, **mix)
                rounds.append(
                    (rate(processor.pid, processor.grpc, batches), rate(*yardstick, batches))
                )
            mine, theirs = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(a / b for a, b in rounds)
            print(f"{name}: {mine:,.0f} spans/s, stock {theirs:,.0f}, ratio {ratio:.2f}")
        assert not processor.metric("loopfuse_verdicts_total", action="stop")


def sessions():
    with ours() as few, ours() as many:
        small, large, empty_mb = Fleet(1_000), Fleet(100_000), resident_mb(many.pid)
        send_all(few.grpc, small.batches(10_000))
        send_all(many.grpc, (large.batch() for _ in range(1_000_000 // BATCH_SPANS)))
        full_mb = resident_mb(many.pid)
        each_kb = (full_mb - empty_mb) / 100
        print(f"100,000 sessions of 10 turns: {full_mb:,.0f} MB, {each_kb:.1f} KB each")
        ratios = [
            rate(many.pid, many.grpc, large.batches(20_000))
            / rate(few.pid, few.grpc, small.batches(20_000))
            for _ in range(ROUNDS)
        ]
        print(f"throughput with 100,000 against 1,000: {statistics.median(ratios):.2f}")
        for path in ("/api/sessions", "/"):
            print(f"GET {path} with 100,000 live: {timed_ms(many, path):.0f} ms")


def ageing(count=10):
    """In this process, since a few sessions are lost in the noise of a whole one's memory."""
    (judge, _), fleet, taken = assemble(), Fleet(count, "127.0.0.1:1/a"), 0
    Fleet(1_000).batches(3_000)  # Encoding a Step caches its text, which is not the session's.
    tracemalloc.start()
    for turns in (10, 50, 1_050, 10_050):
        for _ in range(count * (turns - taken)):
            arrival = open_report(fleet.sealed(), traffic.KEYS), os.urandom(28)
            judge.take(arrival, time.time())
        gc.collect()
        taken, held_bytes = turns, tracemalloc.get_traced_memory()[0]
        print(f"a session of {turns:,} turns: {held_bytes / count / 1_000:.1f} KB")
    tracemalloc.stop()


class TimingSwitch(traffic.KillSwitch):
    def answer(self, headers, body):
        answer = super().answer(headers, body)
        self.answered_at = time.perf_counter()
        return answer


def kill_times_ms(address, app, seconds):
    """From a deciding Step that is still to be sealed, to the kill switch's answer to the Stop."""
    times, end = [], time.monotonic() + seconds
    # A connection of its own, as an app has. By default it would share the load's.
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:

        def send(report):
            """False if it is pushed back. The time until it is taken counts."""
            message = traffic.request([traffic.carrying(report)])
            answer = channel.unary_unary(EXPORT).future(message.SerializeToString(), timeout=30)
            return answer.code() is grpc.StatusCode.OK

        while time.monotonic() < end:
            writer, turns = app.writer(), traffic.failing_turns()
            began = time.perf_counter()
            wait_until(partial(send, writer.report(*turns, urgent=True)))
            app.wait_for(Stop, writer.session)
            times.append(1_000 * (app.answered_at - began))
            app.orders.clear()
            time.sleep(0.03)
    return times


def describe_load(address, app, fleet, spans_per_s, seconds):
    """Offer a load, and time kills meanwhile."""
    gc.freeze()  # Or this process's own pauses would be timed as the processor's.
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(
            offer, address, fleet.batches(int(spans_per_s * seconds)), spans_per_s
        )
        kills = kill_times_ms(address, app, seconds)
        codes, waits = zip(*loading.result(), strict=True)
    cuts = statistics.quantiles(kills, n=100, method="inclusive")
    return (
        f"{spans_per_s:,.0f} spans/s: {dict(Counter(code.name for code in codes))}, slowest answer "
        f"{max(waits):.2f} s; {len(kills)} kills, p50 {cuts[49]:.1f} ms, p99 {cuts[98]:.1f} ms"
    )


def kill(seconds=15):
    with ours() as processor, traffic.serving(TimingSwitch()) as app:
        fleet = Fleet(2_000)
        half = top_rate(processor, fleet) / 2
        print("direct, at", describe_load(processor.grpc, app, fleet, half, seconds))
        if not shutil.which("otelcol-loopfuse"):
            print("through the Collector: otelcol-loopfuse is not on PATH")
            return
        with (
            tempfile.TemporaryDirectory() as folder,
            Collector(Path(folder)).running(LOOPFUSE_PROCESSOR=processor.grpc) as collector,
        ):
            for load in (half / 2, half):  # The second may leave a Collector behind.
                outcome = describe_load(collector.otlp, app, fleet, load, seconds)
                print("through the Collector, at", outcome)


def timed_ms(processor, path):
    return 1_000 * statistics.median(
        processor.api.get(path).raise_for_status().elapsed.total_seconds() for _ in range(5)
    )


def api(count=1_000_000):
    """One real incident is copied, under other ids, sessions, services and rules."""
    copies = sa.text("""
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < :count)
        INSERT INTO loopfuse_incidents
        SELECT printf('%014x00000000', :start + i * 1000000), scope, 's' || i, 'svc' || (i % 50),
               iif(i % 100000, rule, 'chant'), incident, session_view
        FROM (SELECT * FROM loopfuse_incidents LIMIT 1) CROSS JOIN n
    """)
    with tempfile.TemporaryDirectory() as folder:
        url, start = f"sqlite:///{folder}/store.db", int((time.time() - count - 60) * 1e6)
        with ours("--store", url) as processor:
            traffic.send(processor, traffic.Writer().report(*traffic.failing_turns()))
            wait_until(processor.incidents)
        with Database(url).engine.begin() as connection:
            connection.execute(copies, {"count": count, "start": start})
        middle = f"{start + count // 2 * 1_000_000:014x}00000000"
        searches = ("", f"before={middle}", "rule=chant", "service=svc7&rule=cycle", "session=s9")
        paths = [f"/api/incidents?{search}" for search in searches]
        with ours("--store", url) as processor:
            for path in (*paths, f"/api/incidents/{middle}", "/", "/incidents"):
                print(f"GET {path} with {count:,} incidents: {timed_ms(processor, path):.0f} ms")


def overload(seconds=8):
    with ours() as processor, traffic.serving(TimingSwitch()) as app:
        fleet = Fleet(2_000)
        top = top_rate(processor, fleet)
        for name, share in (("twice the top load", 2), ("then a quarter of it", 0.25)):
            outcome = describe_load(processor.grpc, app, fleet, share * top, seconds)
            print(f"{name}, {outcome}; {resident_mb(processor.pid):.0f} MB")


def soak(minutes=10, spans_per_s=2_000):
    """Sessions begin, end, go idle and are stopped throughout."""
    with ours("--idle-timeout", 20) as processor, traffic.serving(TimingSwitch()) as app:
        fleet, batches = Fleet(2_000, lifetime_turns=15), 59 * spans_per_s // BATCH_SPANS
        for minute in range(1, minutes + 1):
            offer(processor.grpc, (fleet.batch() for _ in range(batches)), spans_per_s)
            kill_times_ms(processor.grpc, app, 1)
            process, live = psutil.Process(processor.pid), processor.get("status")["live_sessions"]
            print(
                f"minute {minute}: {resident_mb(processor.pid):.1f} MB, {live:,} sessions, "
                f"{process.num_threads()} threads, {process.num_fds()} files",
                flush=True,
            )


if __name__ == "__main__":
    parts = {
        each.__name__: each for each in (throughput, sessions, ageing, kill, api, overload, soak)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(parts))
    for name in parser.parse_args().names or list(parts)[:-1]:
        parts[name]()
