"""Each service's spend over the last hour, on this processor and its replicas together."""

from collections import defaultdict

from loopfuse_core.policy import Policy
from loopfuse_core.verdict import Action, Evidence, Verdict
from loopfuse_processor.alerts import Alerts
from loopfuse_processor.records import SessionSummary
from loopfuse_processor.telemetry.metrics import Metrics

WINDOW_MINUTES = 60

Payer = tuple[str, bool]
"""A service, and whether its spans are signed."""


class FleetSpend:
    def __init__(self, policy: Policy, metrics: Metrics, alerts: Alerts) -> None:
        self.policy = policy
        self.elsewhere: dict[Payer, float] = {}
        """The last hour's totals of other replicas, and of this one before it restarted."""
        self._metrics = metrics
        self._alerts = alerts
        self._minutes: defaultdict[Payer, dict[int, float]] = defaultdict(dict)
        self._counted: defaultdict[Payer, float] = defaultdict(float)
        self._alerted_at: dict[Payer, int] = {}

    def tick(self, now: float) -> dict[tuple[Payer, int], float]:
        """Alert where the limit is passed. Returns the totals by minute that have changed."""
        minute, changed = int(now // 60), {}
        for signed, services in self._metrics.services.items():
            for service, usage in services.items():
                payer = (service, signed)
                fresh, self._counted[payer] = usage.cost_usd - self._counted[payer], usage.cost_usd
                if fresh > 0:
                    changed[payer, minute] = self._add(payer, minute, fresh)
                self._check(payer, minute, now)
        return changed

    def _add(self, payer: Payer, minute: int, cost_usd: float) -> float:
        recent = self._minutes[payer] = self._recent(payer, minute)
        recent[minute] = recent.get(minute, 0.0) + cost_usd
        return recent[minute]

    def _recent(self, payer: Payer, minute: int) -> dict[int, float]:
        return {m: usd for m, usd in self._minutes[payer].items() if m > minute - WINDOW_MINUTES}

    def _check(self, payer: Payer, minute: int, now: float) -> None:
        total = sum(self._recent(payer, minute).values()) + self.elsewhere.get(payer, 0.0)
        limit = self.policy.fleet.spend_usd_per_hour
        if total <= limit or minute - self._alerted_at.get(payer, 0) < WINDOW_MINUTES:
            return
        self._alerted_at[payer] = minute
        service, signed = payer
        summary = f"{service} spent ${total:,.2f} in the last hour, over the ${limit:,.2f} allowed."
        evidence = Evidence(summary, cost_usd=total)
        verdict = Verdict(now, Action.WARN, "fleet_spend", 0, evidence, enforced=False)
        about = SessionSummary("", "", service, signed=signed, cost_usd=total)
        self._alerts.on_summary(about, verdict, "processor")
