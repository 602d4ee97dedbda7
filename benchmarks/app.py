"""The CPU that loopfuse and its peers add to a model call, span encoding included.

Each instrumentation runs in processes of its own, with content capture on, and they take turns.
A figure is the median, over the rounds, of its CPU time less that of an uninstrumented process.
A peer that made fewer spans than calls did not do the job, and has no figure.
"""

import argparse
import gc
import importlib
import logging
import multiprocessing
import os
import socket
import statistics
import time

PEERS = {
    "official": "opentelemetry.instrumentation.genai.{}",
    "OpenInference": "openinference.instrumentation.{}",
    "Traceloop": "opentelemetry.instrumentation.{}",
}
CONTENDERS = ["none", "loopfuse", *PEERS]


def instrument(contender, library):
    """Returns a function that encodes the spans so far, and gives their number."""
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    encoded = []

    class Encoder(SpanExporter):
        def export(self, spans):
            encode_spans(spans).SerializeToString()
            encoded.append(len(spans))
            return SpanExportResult.SUCCESS

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Encoder(), max_queue_size=10**6))
    trace.set_tracer_provider(provider)
    if contender != "none":
        module = importlib.import_module(PEERS.get(contender, "loopfuse").format(library))
        names = (name for name in dir(module) + getattr(module, "__all__", []))
        name = next(
            n for n in names if n.lower() in (f"{library}instrumentor", "loopfuseinstrumentor")
        )
        getattr(module, name)().instrument(tracer_provider=provider)

    def flush():
        provider.force_flush()
        return sum(encoded.pop() for _ in range(len(encoded)))

    return flush


def workloads_of(library):
    return importlib.import_module(f"app_{library}").WORKLOADS


def work(contender, library, pipe):
    import app_openai

    if hasattr(os, "sched_setaffinity"):  # A thread that changes core starts with cold caches.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    logging.disable()  # A peer logs each attribute that the SDK's limit drops.
    client = app_openai.stub_client()
    flush = instrument(contender, library)
    workloads = workloads_of(library)
    while name := pipe.recv():
        run, count = workloads[name](client)
        gc.collect()
        gc.freeze()  # Or each would pay for collecting the prepared workload, at random.
        began = time.process_time()
        run()
        spans = flush()
        spent = time.process_time() - began
        gc.unfreeze()
        did_the_job = contender == "none" or spans >= count
        if not did_the_job and contender in ("loopfuse", "official"):  # The targets rest on these.
            raise RuntimeError(f"{contender} made {spans} spans for {count} calls")
        pipe.send(spent / count * 1e6 if did_the_job else None)


def time_in_new_processes(library, names, rounds, order):
    """Yields each round's workload, and every contender's time for it."""
    context, pipes, workers = multiprocessing.get_context("spawn"), {}, []
    for contender in order:
        pipes[contender], theirs = context.Pipe()
        workers.append(context.Process(target=work, args=(contender, library, theirs), daemon=True))
        workers[-1].start()
        theirs.close()

    def one_round(name):
        return {who: pipe.send(name) or pipe.recv() for who, pipe in pipes.items()}

    for name in names:
        one_round(name)  # To warm up.
        yield from ((name, one_round(name)) for _ in range(rounds))
    for pipe, worker in zip(pipes.values(), workers, strict=True):
        pipe.send(None)
        worker.join()


def measure(library, names, rounds):
    """Two processes of the same code can differ by a quarter, however many rounds they run.

    So each contender gets several, one in each place of the order.
    """
    times = {name: [] for name in names}
    for first in range(len(CONTENDERS)):
        order = CONTENDERS[first:] + CONTENDERS[:first]
        for name, spent in time_in_new_processes(library, names, rounds, order):
            times[name].append(spent)
    for name, each in times.items():
        able = [who for who in CONTENDERS if all(t[who] for t in each)]
        yield name, {who: statistics.median(t[who] - t["none"] for t in each) for who in able}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="for each set of processes")
    parser.add_argument("--only", default="", help="workloads whose name has this in it")
    options = parser.parse_args()
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        os.environ.update(
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{nobody.getsockname()[1]}",
            OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY",
            OTEL_SEMCONV_STABILITY_OPT_IN="gen_ai_latest_experimental",
            LOOPFUSE_SECRET="benchmark",
        )
        print("| Added CPU, in µs |", " | ".join(CONTENDERS[1:]), "| to official | to fastest |")
        print("|---" * (len(CONTENDERS) + 2) + "|")
        for library in ("openai", "langchain"):
            names = [name for name in workloads_of(library) if options.only in name]
            for name, added in measure(library, names, options.rounds) if names else ():
                ours, fastest = added["loopfuse"], min(added[who] for who in PEERS if who in added)
                cells = [
                    f"{added[who]:,.0f}" if who in added else "no spans" for who in CONTENDERS[1:]
                ]
                cells += [f"{ours / added['official']:.2f}", f"{ours / fastest:.2f}"]
                print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
