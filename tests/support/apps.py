"""Running the programs in tests/apps and examples as a user would."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
INSTRUMENT = str(Path(sys.executable).with_name("opentelemetry-instrument"))


def unused_address():
    """A loopback address at which nothing listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def app_environment(model, otlp=None, **settings):
    """`otlp` is where spans go, as host:port; by default, to nobody."""
    return {
        **os.environ,
        "PYTHONPATH": str(ROOT),
        "OPENAI_API_KEY": "none",
        "OPENAI_BASE_URL": model.url,
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
        "OTEL_SERVICE_NAME": "shop",
        "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{otlp or unused_address()}",
        **settings,
    }


def start_app(script, *arguments, model, otlp=None, **settings):
    """`script` is a path from the project's root."""
    return subprocess.Popen(
        [INSTRUMENT, sys.executable, str(ROOT / script), *map(str, arguments)],
        env=app_environment(model, otlp, **settings),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(app):
    try:
        printed, errors = app.communicate(timeout=150)
    finally:
        app.kill()
    assert app.returncode == 0, errors
    assert "the app's call is not affected" not in errors, errors
    return printed


def run_app(script, *arguments, **options):
    """The JSON on the last line that the app prints."""
    return json.loads(output_of(start_app(script, *arguments, **options)).splitlines()[-1])
