"""Starting the probe with the user's own settings, and reading what it saw."""

import os
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

SERVICE = "loopfuse-doctor"
START_LIMIT_S = 120


class Probe(msgspec.Struct):
    patched: dict[str, bool]
    """For each library that is installed, whether a call through it made a span of ours."""
    report: str | None
    """One such span's sealed Report."""
    complaints: str = ""
    """What loopfuse logged as errors."""


class ProbeFailed(Exception):
    """The probe did not get as far as its report. The message is the end of its output."""


@contextmanager
def running_probe() -> Iterator[Probe]:
    instrument = Path(sysconfig.get_path("scripts"), "opentelemetry-instrument")
    command = [str(instrument), sys.executable, "-m", "loopfuse_processor.doctor.probe"]
    settings = os.environ | {
        "OTEL_SERVICE_NAME": SERVICE,
        "OTEL_TRACES_SAMPLER": "always_on",
        # The probe's calls belong in nobody's records.
        "LANGSMITH_TRACING": "false",
        "LANGCHAIN_TRACING_V2": "false",
    }
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile("w+", errors="replace") as errors:
        try:
            process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=errors, env=settings
            )
        except OSError as error:
            raise ProbeFailed(str(error)) from None
        with process:
            try:
                probe = _read_probe(process)
                errors.seek(0)
                logged = errors.read().splitlines()
                if probe is None:
                    raise ProbeFailed(logged[-1] if logged else "it printed nothing")
                probe.complaints = " ".join(line for line in logged if "loopfuse: " in line)
                yield probe
            finally:
                process.kill()  # At exit its exporters would retry an absent Collector.


def _read_probe(process: subprocess.Popen[bytes]) -> Probe | None:
    limit = threading.Timer(START_LIMIT_S, process.kill)
    limit.start()
    try:
        for line in process.stdout or ():
            with suppress(msgspec.DecodeError):  # A console exporter prints here too.
                return msgspec.json.decode(line, type=Probe)
        return None
    finally:
        limit.cancel()
