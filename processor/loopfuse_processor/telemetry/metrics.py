"""Every metric of the processor.

The span path only adds to plain dictionaries, which observable instruments read when an export is
due. Series that an alert may use exist from the start: `increase()` cannot see a first value.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

from opentelemetry.metrics import CallbackOptions, Meter, Observation

from loopfuse_core.step import Status
from loopfuse_core.verdict import Action
from loopfuse_processor.records import OPERATOR

SESSION_RULES = ("repeat", "retry", "cycle", "stall", "chant", "deadlock", "transition", "budget")
FLEET_RULES = ("fleet_spend", "breaker")
UNKNOWN_STATUS = "unknown"
OTHER = "_other"
MAX_SERVICES = 100
MAX_LABEL_CHARS = 100

_FLAGS = ("true", "false")
_COUNTS = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)

Tally = defaultdict[Any, float]
"""Totals by label value, or by a tuple of them where there are several labels."""


class Usage:
    """What one service has used."""

    __slots__ = ("cost_usd", "input_tokens", "output_tokens", "sessions", "stops", "unpriced")

    def __init__(self) -> None:
        self.sessions = self.stops = self.input_tokens = self.output_tokens = self.unpriced = 0
        self.cost_usd = 0.0


class Metrics:
    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self.services: dict[bool, dict[str, Usage]] = {True: {}, False: {}}
        """Signed and unsigned apart, so that strangers' names cannot use up the labels."""
        self._add_decisions()
        self._add_usage()
        self._add_receiver()
        self._add_delivery()

    def usage(self, service: str, *, signed: bool) -> Usage:
        known, label = self.services[signed], service[:MAX_LABEL_CHARS]
        if label not in known and len(known) >= MAX_SERVICES:
            label = OTHER
        return known.get(label) or known.setdefault(label, Usage())

    def gauge(self, name: str, unit: str, description: str, read: Callable[[], float]) -> None:
        self._meter.create_observable_gauge(
            f"loopfuse.{name}", [lambda _: [Observation(read())]], unit, description
        )

    def _add_decisions(self) -> None:
        self.verdicts = self._counter(
            "verdicts",
            "{verdict}",
            "Verdicts, at every rung of the ladder.",
            rule=(*SESSION_RULES, *FLEET_RULES, OPERATOR),
            action=[action.value for action in Action],
            enforced=_FLAGS,
        )
        self.stops = self._counter(
            "stops",
            "{stop}",
            "Stops that were enforced.",
            rule=SESSION_RULES,
            decided_by=("processor", "embedded"),
        )
        self.stops[OPERATOR, OPERATOR] = 0
        statuses = [*(status.value for status in Status), UNKNOWN_STATUS]
        self.runs = self._counter("runs.ended", "{run}", "Runs that are over.", status=statuses)
        self.nudges_heeded = self._counter(
            "nudges.heeded", "{nudge}", "Nudges after which the run made progress again."
        )
        self.run_turns = self._histogram("run.turns", "{turn}", "Model turns of a run.", _COUNTS)
        self.run_tool_calls = self._histogram(
            "run.tool_calls", "{call}", "Tool calls of a run.", (0, *_COUNTS)
        )
        self.run_duration = self._histogram(
            "run.duration", "s", "Length of a run.", (1, 5, 15, 60, 300, 900, 3600, 14400)
        )

    def _add_usage(self) -> None:
        for field, name, unit, description in (
            ("sessions", "sessions.started", "{session}", "Sessions met."),
            ("stops", "sessions.stopped", "{stop}", "Stops that were enforced, by service."),
            ("input_tokens", "tokens.input", "{token}", "Tokens sent to models."),
            ("output_tokens", "tokens.output", "{token}", "Tokens that models wrote."),
            ("cost_usd", "cost.usd", "{USD}", "Dollars spent on calls with a known price."),
            ("unpriced", "unpriced_calls", "{call}", "Model calls with no known price."),
        ):
            self._meter.create_observable_counter(
                f"loopfuse.{name}", [self._by_service(field)], unit, description
            )

    def _add_receiver(self) -> None:
        self.spans = self._counter(
            "spans.received", "{span}", "Spans taken in.", kind=("loopfuse", "genai", "other")
        )
        self.spans_dropped = self._counter(
            "spans.dropped",
            "{span}",
            "Spans that were rejected.",
            reason=("unknown_key", "bad_signature", "malformed", "too_large", "fault"),
        )
        self.exports_refused = self._counter(
            "exports.refused",
            "{request}",
            "OTLP requests that were turned away whole.",
            reason=("overload", "too_large", "malformed", "unauthenticated"),
        )
        self.api_refused = self._counter(
            "api.refused",
            "{request}",
            "Requests to the API or the page that were turned away.",
            reason=("token", "host", "origin"),
        )
        self.gaps = self._counter("gaps", "{gap}", "Places in a session where events were lost.")
        self.sessions_evicted = self._counter(
            "sessions.evicted", "{session}", "Sessions forgotten early, for lack of room."
        )

    def _add_delivery(self) -> None:
        self.callbacks = self._counter(
            "callbacks",
            "{attempt}",
            "Attempts to call a kill switch.",
            order=("hello", "stop", "resume", "breaker"),
            result=("ok", "not_allowed", "unreachable", "timeout", "refused", "error"),
        )
        self.kills_unacknowledged = self._counter(
            "kills.unacknowledged", "{stop}", "Stops that the running process did not confirm."
        )
        self.time_to_kill = self._histogram(
            "kill.duration",
            "s",
            "From the deciding step to the acknowledged stop.",
            (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
        )
        self.webhooks = self._counter(
            "webhooks", "{message}", "Webhook messages.", result=("ok", "failed", "dropped")
        )
        self.store_errors = self._counter("store.errors", "{error}", "Failed uses of the store.")
        self.incidents_dropped = self._counter(
            "incidents.dropped", "{incident}", "Incidents that found the store's queue full."
        )
        self.policy_reloads = self._counter(
            "policy.reloads", "{reload}", "Changes to the policy file.", result=("ok", "failed")
        )

    def _counter(self, name: str, unit: str, description: str, **labels: Sequence[str]) -> Tally:
        several = len(labels) != 1
        tally: Tally = defaultdict(int)
        tally.update((values if several else values[0], 0) for values in product(*labels.values()))

        def observe(_: CallbackOptions) -> Iterable[Observation]:
            for key, total in tally.copy().items():  # Copied, since this is the exporter's thread.
                yield Observation(total, dict(zip(labels, key if several else [key], strict=True)))

        self._meter.create_observable_counter(f"loopfuse.{name}", [observe], unit, description)
        return tally

    def _histogram(
        self, name: str, unit: str, description: str, bounds: Sequence[float]
    ) -> Callable[[float], None]:
        return self._meter.create_histogram(
            f"loopfuse.{name}", unit, description, explicit_bucket_boundaries_advisory=bounds
        ).record

    def _by_service(self, field: str) -> Callable[[CallbackOptions], Iterable[Observation]]:
        def observe(_: CallbackOptions) -> Iterable[Observation]:
            for signed, known in self.services.items():
                for service, usage in known.copy().items():
                    labels: Mapping[str, str] = {"service": service, "signed": flag(signed)}
                    yield Observation(getattr(usage, field), labels)

        return observe


def flag(value: bool) -> str:
    return "true" if value else "false"


def rule_label(rule: str) -> str:
    """An app's own verdict may name a rule that this version does not know."""
    return rule if rule in (*SESSION_RULES, *FLEET_RULES, OPERATOR) else OTHER
