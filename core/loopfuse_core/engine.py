"""The Engine: events in, Verdicts out.

Theory of operation. Repetition is only a hint; the evidence is the lack of progress. Each branch
of a run has a Memory, which grades every Step by what it adds. A Step that adds nothing is stale,
and opens or feeds an Episode; progress shrinks the Episode and ends it. Only a stale Step
consults the loop rules, so healthy work costs a few look-ups. Each rule reads one count off the
Episode, the count nearest its limit is the risk, and the ladder turns that into a rung.

Budgets, transitions and deadlocks are facts, not judgements, so they stop at once. They are
looked at only once a session has left the Calm of its profile.

The Engine has no clock, no I/O and no lock. The app, the processor and `replay` all run it.
"""

import msgspec

from loopfuse_core import ladder, receipt
from loopfuse_core.branch import Branch
from loopfuse_core.episode import Episode
from loopfuse_core.policy import Policy, Profile
from loopfuse_core.rules import budget, deadlock, transition
from loopfuse_core.rules.budget import Calm, Tallies
from loopfuse_core.step import (
    MAIN_BRANCH,
    RELAY_BRANCH,
    Ending,
    Gap,
    Opening,
    Spend,
    Step,
    Wait,
)
from loopfuse_core.verdict import Action, Evidence, Verdict
from loopfuse_core.watch import Watch
from loopfuse_core.wire import AnyEvent

__all__ = ["Engine", "Watch"]


class Engine:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        """Assignable: each Watch follows at its next event."""
        self._cached_terms: dict[tuple[str, str, str], tuple[Profile, Calm]] = {}
        self._cached_for = policy
        self._waits: deadlock.WaitGraph[Watch] = deadlock.WaitGraph()

    def watch(self, scope: str, session: str, *, service: str = "", task_type: str = "") -> Watch:
        profile, calm = self._terms(service, task_type)
        return Watch(scope, session, service, task_type, self.policy, profile, calm)

    def observe(self, watch: Watch, event: AnyEvent) -> Verdict | None:
        if type(event) is Spend:
            return self.on_spend(watch, event)
        if type(event) is Step:
            return self.on_step(watch, event)
        if watch.policy is not self.policy:
            self._follow_policy(watch)
        match event:
            case Wait():
                return self._on_wait(watch, event)
            case Opening():
                return self._on_opening(watch, event)
            case Gap():
                watch.first_turns.clear()
                for branch in watch.branches.values():
                    branch.forget()
            case Ending():
                self.forget(watch)
            case Verdict(action=Action.STOP):
                self._halt(watch)
        return None

    def tick(self, now: float) -> list[tuple[Watch, Verdict]]:
        """Stops for the waits that are past their limit. Call it about once a second."""
        return [
            (wait.owner, self._release(wait.owner, now, wait.id, summary))
            for wait, summary in self._waits.expired(now)
            if not wait.owner.stopped
        ]

    def forget(self, watch: Watch) -> None:
        self._waits.close_all(watch.scope, watch.session)

    def on_spend(self, watch: Watch, spend: Spend) -> Verdict | None:
        if watch.policy is not self.policy:
            self._follow_policy(watch)
        watch.meter.add(spend, watch.calm)
        if spend.is_turn:
            watch.turns += 1
            if branch := watch.branches.get(spend.branch):
                branch.paid = receipt.write(watch.turns, spend)
            else:
                watch.expect_branch(spend)
        if self._waits.by_target:
            self._waits.saw_life((watch.scope, watch.session, ""))
        return None if watch.meter.is_calm or watch.stopped else self._check_spend(watch, spend)

    def on_step(self, watch: Watch, step: Step) -> Verdict | None:
        if watch.policy is not self.policy:
            self._follow_policy(watch)
        profile = watch.profile
        if step.agent and self.policy.profiles.agent:
            profile, _ = self._terms(watch.service, watch.task_type, step.agent)
        if self._waits.by_target:
            self._waits.saw_step(watch.scope, watch.session, step.agent)
        if step.branch != RELAY_BRANCH:
            watch.steps += 1
            if watch.steps > watch.turns:
                watch.turns = watch.steps
        branch = watch.branches.get(step.branch) or watch.open_branch(step)
        paid, branch.paid = branch.paid or receipt.write(watch.turns, None), None
        agent_before = branch.last_agent
        stale = branch.take(step, paid, profile)
        if watch.timeline is not None:
            watch.timeline.add(step, paid, stale is not None)
        if branch.heeded:
            branch.heeded = False
            watch.nudges_heeded += 1
        if stale is None and branch.turns < watch.calm.turns:
            return None
        verdict = None
        if not watch.stopped:
            verdict = self._check_limits(watch, branch, agent_before, step, profile)
            if stale and not verdict and branch.episode:
                verdict = self._judge(watch, branch, branch.episode, stale, profile)
        if step.calls and not watch.calm.turns:
            branch.tools = tuple([call.tool for call in step.calls])
        return verdict

    def _check_spend(self, watch: Watch, spend: Spend) -> Verdict | None:
        meter, profile = watch.meter, watch.profile
        limits = profile.budget
        overrun = meter.overrun(limits)
        if limits.depth and spend.depth > limits.depth:
            overrun = f"Agents are nested {spend.depth} deep, and the limit is {limits.depth}."
        if limits.fan_out:
            overrun = _tallies(watch).add_branch(spend.branch, limits.fan_out) or overrun
        if overrun:
            return self._stop(watch, profile, spend.at, spend.branch, budget.NAME, overrun)
        if alert := meter.alert(profile.alerts, spend):
            evidence = Evidence(alert, (watch.turns,), (), *meter.in_run())
            enforced = profile.mode == "enforce"
            return Verdict(spend.at, Action.WARN, budget.NAME, watch.turns, evidence, enforced)
        return None

    def _judge(
        self, watch: Watch, branch: Branch, episode: Episode, step: Step, profile: Profile
    ) -> Verdict | None:
        branch.risk, rule = ladder.assess(episode, branch.memory, step, profile)
        action = ladder.climb(episode, rule, branch.risk, step, profile.loops)
        if action is None:
            return None
        if action is Action.STOP:
            self._halt(watch)
        return Verdict(
            step.at,
            action,
            rule.NAME,
            watch.turns,
            episode.evidence(rule.describe(episode, branch.memory, step)),
            profile.mode == "enforce",
            step.branch,
            episode.error,
            tuple({call.key for call in step.calls}) if action is Action.BLOCK else (),
        )

    def _check_limits(
        self, watch: Watch, branch: Branch, agent_before: str, step: Step, profile: Profile
    ) -> Verdict | None:
        limits, moves, overrun = profile.budget, profile.transitions, None
        if (moves.tools or moves.agents) and (
            move := transition.forbidden(moves, agent_before, branch.tools, step)
        ):
            return self._stop(watch, profile, step.at, step.branch, transition.NAME, move)
        if Tallies.wanted(profile):
            overrun = _tallies(watch).add_step(step, agent_before, profile)
        if limits.turns and branch.turns >= limits.turns:
            overrun = f"The run took {branch.turns} of {limits.turns} turns."
        began = watch.meter.run_began
        if limits.duration_s and began and step.at - began >= limits.duration_s:
            overrun = f"The run took {step.at - began:,.0f} of {limits.duration_s:,.0f} s."
        if overrun:
            return self._stop(watch, profile, step.at, step.branch, budget.NAME, overrun)
        return None

    def _on_wait(self, watch: Watch, wait: Wait) -> Verdict | None:
        if wait.ended:
            self._waits.close(watch.scope, watch.session, wait.id)
        elif not watch.stopped:
            profile, _ = self._terms(watch.service, watch.task_type, wait.agent)
            limit_s = profile.budget.wait_s
            if ring := self._waits.open(watch, watch.scope, watch.session, wait, limit_s):
                return self._release(watch, wait.at, wait.id, ring)
        return None

    def _release(self, watch: Watch, at: float, wait_id: int, summary: str) -> Verdict:
        verdict = self._stop(watch, watch.profile, at, MAIN_BRANCH, deadlock.NAME, summary)
        return msgspec.structs.replace(verdict, wait_id=wait_id)

    def _stop(
        self, watch: Watch, profile: Profile, at: float, branch: int, rule: str, summary: str
    ) -> Verdict:
        self._halt(watch)
        evidence = Evidence(
            summary, (watch.turns,) if watch.turns else (), (), *watch.meter.in_run()
        )
        return Verdict(
            at, Action.STOP, rule, watch.turns, evidence, profile.mode == "enforce", branch
        )

    def _halt(self, watch: Watch) -> None:
        watch.stopped = True
        self.forget(watch)

    def _on_opening(self, watch: Watch, opening: Opening) -> Verdict | None:
        watch.start_run(forget=opening.sure)
        if opening.at >= watch.meter.hour_ends:
            watch.meter.start_hour(opening.at)
        # Only the daily caps can be overrun now, and no call should be paid for to learn that.
        overrun = None if watch.meter.is_calm else watch.meter.overrun(watch.profile.budget)
        if overrun is None:
            return None
        return self._stop(watch, watch.profile, opening.at, MAIN_BRANCH, budget.NAME, overrun)

    def _follow_policy(self, watch: Watch) -> None:
        watch.policy, watch.meter.is_calm = self.policy, False
        watch.profile, watch.calm = self._terms(watch.service, watch.task_type)
        for branch in watch.branches.values() if watch.calm.turns else ():
            branch.tools = ()  # They will not be kept up.

    def _terms(self, service: str, task_type: str, agent: str = "") -> tuple[Profile, Calm]:
        policy, names = self.policy, self.policy.profiles
        if self._cached_for is not policy:
            self._cached_terms, self._cached_for = {}, policy
        # Only names that the policy knows are kept, so the cache is as bounded as the policy.
        key = (
            service if service in names.service else "",
            task_type if task_type in names.task_type else "",
            agent if agent in names.agent else "",
        )
        if key not in self._cached_terms:
            profile = policy.profile(*key)
            calm = Calm.under(profile, varies_by_agent=bool(names.agent))
            self._cached_terms[key] = profile, calm
        return self._cached_terms[key]


def _tallies(watch: Watch) -> Tallies:
    if watch.tallies is None:
        watch.tallies = Tallies()
    return watch.tallies
