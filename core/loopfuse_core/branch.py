"""A line of work with its own evidence and turn count: the main one, a sub-agent, a relay."""

from msgspec.structs import replace

from loopfuse_core.episode import Episode
from loopfuse_core.memory import ECHO, FRESH, IDLE, Memory, News
from loopfuse_core.policy import Loops, Profile
from loopfuse_core.receipt import Receipt
from loopfuse_core.step import ErrorClass, Form, Step

PERSON_S = 2.0
"""Nobody reads a reply and answers it faster."""

_HOPS = 3
"""After this many turns running by another agent than the last, nobody is doing any work."""

_REFUSED = Form.REFUSED


class Branch:
    __slots__ = (
        "agent",
        "episode",
        "has_called",
        "heeded",
        "hops",
        "last_agent",
        "last_error",
        "last_failure",
        "last_waited_s",
        "memory",
        "paid",
        "progress",
        "risk",
        "tools",
        "turns",
        "was_brief",
    )

    def __init__(self) -> None:
        self.turns = self.progress = 0
        self.forget()

    def forget(self) -> None:
        self.memory = Memory()
        self.episode: Episode | None = None
        self.risk = 0.0
        self.agent, self.hops = "", 0
        self.heeded = False
        """A Step was the progress that a nudge had asked for. Whoever counts it clears it."""
        self.paid: Receipt | None = None
        """For the turn whose Step is still to come."""
        # Of the last Step, idle ones between two others aside. A whole Step is a dozen objects.
        self.last_agent, self.last_waited_s, self.was_brief = "", 0.0, False
        self.last_error, self.last_failure = ErrorClass.NONE, b""
        self.has_called = False
        self.tools: tuple[str, ...] = ()
        """Of the last Step that called any, while the policy has transitions."""

    def take(self, step: Step, paid: Receipt, profile: Profile) -> Step | None:
        """Count a Step and weigh what it adds. If it is stale, returns it as it was weighed."""
        self.turns += 1
        if step.form is _REFUSED:
            step = self._as_if_run(step)
        if step.agent == self.agent:
            self.hops, news = 0, self.memory.grade(step, False)
        else:
            step, news = self._take_over(step)
        if step.calls:
            self.has_called = True
        if step.progress or not step.calls or profile.tools:
            news = self._overrule(step, news, profile)
        stale = None
        if news is not FRESH or self.episode is not None:
            news = self._weigh(step, news, paid, profile.loops)
            stale = step if news >= ECHO else None
        is_aside = news is IDLE and step.action != self.memory.last_action
        self.memory.remember(step, is_aside)
        if not is_aside:
            self.last_agent, self.last_waited_s = step.agent, step.waited_s
            self.last_error, self.last_failure = step.error, step.failure
            self.was_brief = step.brief
        return stale

    def _take_over(self, step: Step) -> tuple[Step, News]:
        """Grade a Step by another agent than the last."""
        self.agent, self.hops = step.agent, self.hops + 1
        passed_on = self.hops >= _HOPS
        if passed_on and step.calls and self.memory.is_report(step):
            # A handoff's own result never changes. What the agent hands over with it does.
            outcome = step.thought_sketch.encode()[: len(step.outcome)]
            return replace(step, outcome=outcome, brief=True), FRESH
        return step, self.memory.grade(step, passed_on)

    def _weigh(self, step: Step, news: News, paid: Receipt, loops: Loops) -> News:
        if news >= ECHO:
            news = self._worsen(step, news, paid, loops)
        if news < ECHO and self.episode:
            self._ease(self.episode, step, news, loops)
        return news

    def _as_if_run(self, step: Step) -> Step:
        """A call that we blocked counts as if it had given what it gave before."""
        outcome = self.memory.outcome_of(step.action)
        if outcome is None:
            return step
        episode = self.episode
        if self.memory.last_action == step.action:
            failure, error = self.last_failure, self.last_error
        else:
            failure, error = (episode.failure, episode.error) if episode else (b"", step.error)
        return replace(step, outcome=outcome, failure=failure, error=error)

    def _overrule(self, step: Step, news: News, profile: Profile) -> News:
        """What the app, a person or the policy knows comes before what fingerprints suggest."""
        reported = step.progress not in (0, self.progress)
        if reported:
            self.progress = step.progress
        # Where tools are not called natively, a user message may be a slow tool's observation.
        person = (
            step.form is Form.EXCHANGE
            and step.waited_s >= PERSON_S
            and (self.has_called or (news <= News.DEED and step.brief))
        )
        if person:
            self.turns = 0
        if reported or person:
            self._end_episode()
            return FRESH
        limits = [profile.tools.get(call.tool) for call in step.calls]
        return IDLE if limits and all(own and own.exempt for own in limits) else news

    def _worsen(self, step: Step, news: News, paid: Receipt, loops: Loops) -> News:
        episode, memory = self.episode, self.memory
        if episode is None:
            episode = self.episode = Episode()
            episode.restart_pace(self.last_waited_s, loops)
        episode.pace(step, loops)
        if news is ECHO and episode.paced:
            return FRESH  # A poll whose answer moves.
        if step.outcome == memory.last_outcome:
            episode.identical += 1
        else:  # The first of a streak may have passed as idle.
            episode.identical = 2 if memory.ledger.endswith(step.outcome) else 1
        if step.failure:
            takes_turns = news is News.SAME_ERROR and episode.retries and self.last_failure
            if step.failure != episode.failure and not takes_turns:
                episode.retries, episode.varied = 1, 0
            episode.failure = step.failure
            episode.retries += 1
            episode.varied += step.action != memory.last_action
        episode.worsen(step, news, memory.old_thought(step), self.was_brief)
        episode.record(step, paid)
        return news

    def _ease(self, episode: Episode, step: Step, news: News, loops: Loops) -> None:
        if step.action == self.memory.last_action and not step.error:
            episode.forgive_streak()  # The poll moved or the retry worked, so repeating was right.
            news = FRESH if self.last_error else news
        if news is IDLE:
            episode.waited_s += step.waited_s
            return
        self.risk, episode.identical = 0.0, 1
        self.heeded, episode.nudged = episode.nudged, False
        episode.restart_pace(step.waited_s, loops)
        # A deed between two tries of one failing call has evidently not mended it.
        if not (news is News.DEED and episode.retries and self._keeps_failing()):
            episode.failure, episode.retries = b"", 0
        if episode.ease(0.0 if step.brief else self.memory.old_share(step)):
            self._end_episode()

    def _keeps_failing(self) -> bool:
        return not self.last_failure or self.memory.ledger.count(self.memory.last_outcome) > 1

    def _end_episode(self) -> None:
        self.heeded |= bool(self.episode and self.episode.nudged)
        self.episode, self.risk = None, 0.0
