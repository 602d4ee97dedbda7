import pytest

from tests.processor.traffic import ENV, KillSwitch, Listener, serving
from tests.support.processor import otlp_sink, running_processor


@pytest.fixture(scope="session")
def sink():
    with otlp_sink() as sink:
        yield sink


@pytest.fixture(scope="session")
def webhook():
    with serving(Listener()) as listener:
        yield listener


@pytest.fixture(scope="session")
def processor(sink, webhook):
    """Shared, so a test uses sessions of its own and looks at changes in counters."""
    env = {
        **ENV,
        "LOOPFUSE_SECRET_PREVIOUS": "the secret before",
        "LOOPFUSE_WEBHOOK": webhook.url,
        "LOOPFUSE_WEBHOOK_SECRET": "hook",
        "LOOPFUSE_ALLOWED_NETWORKS": "127.0.0.1/32",
        "LOOPFUSE_ALLOWED_HOSTS": "fuse.example",
        "OTEL_EXPORTER_OTLP_ENDPOINT": sink.otlp,
    }
    with running_processor("--max-request-mib", 4, env=env) as processor:
        yield processor
        assert "Traceback" not in processor.output


@pytest.fixture
def rise(processor):
    """Takes a counter's name and labels, and returns a function for its rise since."""

    def watch(name, **labels):
        before = processor.metric(name, **labels)
        assert before is not None, "a counter must exist before its first rise"
        return lambda: processor.metric(name, **labels) - before

    return watch


@pytest.fixture
def app():
    with serving(KillSwitch()) as kill_switch:
        yield kill_switch


@pytest.fixture
def other_app():
    with serving(KillSwitch()) as kill_switch:
        yield kill_switch
