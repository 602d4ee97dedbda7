"""The real Judge in this process, with its Orders kept in a list and not sent."""

from opentelemetry.metrics import NoOpMeter

from loopfuse_core.policy import Policy
from loopfuse_core.wire import Hello, Resume, Stop
from loopfuse_processor.alerts import Alerts
from loopfuse_processor.callbacks import Callbacks
from loopfuse_processor.fleet.breaker import Breakers
from loopfuse_processor.sessions.judge import Judge
from loopfuse_processor.sessions.stops import Stops
from loopfuse_processor.sessions.table import SessionTable
from loopfuse_processor.settings import LOOPBACK
from loopfuse_processor.telemetry.export import Telemetry
from loopfuse_processor.telemetry.metrics import Metrics
from tests.processor.traffic import KEYS

TELEMETRY = Telemetry()


class RecordedCallbacks(Callbacks):
    def __init__(self, metrics):
        super().__init__(LOOPBACK, Hello({}), metrics)
        self.sent = []

    def send(self, endpoint, order, *, decided_at=None):
        if isinstance(order, Stop | Resume):
            self.sent.append(order)

    def broadcast(self, endpoints, order):
        for endpoint in endpoints:
            self.send(endpoint, order)


def assemble():
    policy, metrics = Policy(), Metrics(NoOpMeter("test"))
    callbacks, alerts = RecordedCallbacks(metrics), Alerts(TELEMETRY, [])
    stops = Stops(callbacks, KEYS, save=lambda hold: None)
    table = SessionTable(policy, metrics, signed=True, size=1_000, idle_timeout_s=1e9)
    breakers = Breakers(policy, callbacks, stops.generations, alerts)
    return Judge(table, stops, callbacks, breakers, alerts, metrics), callbacks.sent
