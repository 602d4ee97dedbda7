"""What a branch has seen lately, and what a new Step adds to it."""

from enum import IntEnum
from typing import Final

from loopfuse_core.fingerprint import HASH_BYTES
from loopfuse_core.step import THOUGHT_SKETCH_SIZE, Form, Step

LONGEST_PERIOD = 16
REMEMBERED_STEPS = 3 * LONGEST_PERIOD + 2
MOSTLY = 0.5
"""The share of an action's words that must be old for it to be a variation, not a new idea."""
NEARLY_ALL = 0.75
"""The share of a message's phrases that must be old for it to say nothing new."""
PARTLY = 0.1
"""The share of a result's passages that must be old for it to echo an earlier one."""

_RECORD_BYTES = 2 * HASH_BYTES
# What is kept of each before a Step is added. Making a slice costs as much as taking one.
_LEDGER = slice(-(REMEMBERED_STEPS - 1) * _RECORD_BYTES, None)
_FAILURES = slice(-REMEMBERED_STEPS * HASH_BYTES, None)
_WORDS, _THOUGHTS, _PASSAGES = slice(-200, None), slice(-200, None), slice(-1200, None)
"""The full sketches of 16 actions, 6 thoughts and 25 results."""
_SENTENCE_WORDS = 8
"""An action with this many words is not repeated by chance."""


class News(IntEnum):
    """What a Step brought. From ECHO on, the Step is stale."""

    FRESH = 0
    """A result with something new in it."""
    DEED = 1
    """A new action with the usual short answer: an item of a batch, or an edit."""
    IDLE = 2
    """Neither progress nor the lack of it."""
    ECHO = 3
    """An action that keeps coming back, with a result that is partly old."""
    REVISIT = 4
    """An action and its result, for the second time."""
    COVERED = 5
    """A variation on earlier actions, whose result earlier ones had given."""
    SAME_ERROR = 6
    """An error that was seen before, but for its numbers."""
    REPEAT = 7
    """An action and its result, for the third time."""
    RUT = 8
    """For the fourth time or more."""


# Looking a member up on its class costs as much as searching the ledger.
FRESH: Final = News.FRESH
IDLE: Final = News.IDLE
ECHO: Final = News.ECHO
_CALLS: Final = Form.CALLS


class Memory:
    """Bytes and strings only: they are compact, and searching them runs at the speed of C."""

    __slots__ = ("_before_asides", "failures", "ledger", "passages", "thoughts", "words")

    def __init__(self) -> None:
        self.ledger = b""
        """The action and the outcome of each recent Step."""
        self._before_asides: bytes | None = None
        """The ledger's last record, from before the latest Steps, if those were asides."""
        self.failures = b""
        self.words = self.passages = self.thoughts = ""
        """The recent Steps' three sketches, run together."""

    @property
    def last_action(self) -> bytes:
        return self._last_record()[:HASH_BYTES]

    @property
    def last_outcome(self) -> bytes:
        return self._last_record()[HASH_BYTES:]

    def grade(self, step: Step, passed_on: bool) -> News:
        """`passed_on`: lately no agent has kept the work for more than a turn."""
        asked = self.ledger.count(step.action)
        if asked and (sightings := self.ledger.count(step.outcome)):
            return News.REVISIT if sightings == 1 else News.REPEAT if sightings == 2 else News.RUT
        if step.failure and step.failure in self.failures:
            return News.SAME_ERROR
        if step.form is not _CALLS:
            if step.form is Form.TALK:
                return News.COVERED if self.old_share(step) >= NEARLY_ALL else FRESH
            if step.form is Form.NOTE:
                return News.COVERED if passed_on and self._is_reworded(step) else IDLE
        passages = self.passages
        for piece in step.result_sketch:
            if piece not in passages:  # Usually the first: healthy work ends here.
                return self._grade_other_result(step, asked) if asked else FRESH
        return self._grade_old_result(step, asked, passed_on)

    def remember(self, step: Step, is_aside: bool) -> None:
        """An aside, such as a note between two tries, does not become the last Step."""
        self._before_asides = self._last_record() if is_aside else None
        self.ledger = self.ledger[_LEDGER] + (step.action + step.outcome)
        self.words = self.words[_WORDS] + step.action_sketch
        if step.thought_sketch:
            self.thoughts = self.thoughts[_THOUGHTS] + step.thought_sketch
        self.passages = self.passages[_PASSAGES] + step.result_sketch
        if step.failure:
            self.failures = self.failures[_FAILURES] + step.failure

    def old_share(self, step: Step) -> float:
        """How much of this Step's result was seen before."""
        return _share_in(step.result_sketch, self.passages)

    def old_thought(self, step: Step) -> float:
        """How much of this Step's reasoning was seen before; a half if it has none."""
        return _share_in(step.thought_sketch, self.thoughts) if step.thought_sketch else 0.5

    def is_report(self, step: Step) -> bool:
        """The agent wrote something long and new beside its call."""
        is_long = len(step.thought_sketch) >= THOUGHT_SKETCH_SIZE
        return is_long and not step.error and self.old_thought(step) < MOSTLY

    def outcome_of(self, action: bytes) -> bytes | None:
        found = self.ledger.rfind(action)
        return None if found < 0 else self.ledger[found + HASH_BYTES : found + _RECORD_BYTES]

    def cycle(self) -> tuple[int, int]:
        """The shortest period with which the last two laps repeat, and how many Steps keep to it.

        Both are 0 if there is none.
        """
        ledger = self.ledger
        for period in range(1, LONGEST_PERIOD + 1):
            lap = period * _RECORD_BYTES
            if ledger.endswith(ledger[-lap:], 0, -lap):
                kept = lap
                while ledger.endswith(ledger[-kept - _RECORD_BYTES :], 0, -lap):
                    kept += _RECORD_BYTES
                return period, period + kept // _RECORD_BYTES
        return 0, 0

    def _grade_old_result(self, step: Step, asked: int, passed_on: bool) -> News:
        if asked and self._was_last(step):
            return IDLE  # Asked twice running, and the answer moved: perhaps a list that shrinks.
        if not step.brief:
            if asked:
                return News.REVISIT
            return News.COVERED if self._is_reworded(step) else News.DEED
        if len(step.calls) != 1:  # Old sentences or old calls, in a new pairing.
            is_old = _share_in(step.action_sketch, self.words) == 1
            return News.COVERED if is_old or (asked and not step.calls) else News.DEED
        has_reason = passed_on and len(step.action_sketch) >= _SENTENCE_WORDS
        return News.COVERED if has_reason and self._is_reworded(step) else News.DEED

    def _grade_other_result(self, step: Step, asked: int) -> News:
        if self.old_share(step) < PARTLY:
            return FRESH
        if self._was_last(step):
            return IDLE if step.is_sampled else FRESH
        return ECHO if asked > 1 or len(step.action_sketch) >= _SENTENCE_WORDS else FRESH

    def _last_record(self) -> bytes:
        return self.ledger[-_RECORD_BYTES:] if self._before_asides is None else self._before_asides

    def _was_last(self, step: Step) -> bool:
        return self.ledger.endswith(step.action, 0, -HASH_BYTES)

    def _is_reworded(self, step: Step) -> bool:
        return _share_in(step.action_sketch, self.words) >= MOSTLY


def _share_in(sketch: str, seen: str) -> float:
    return sum(map(seen.__contains__, sketch)) / len(sketch) if sketch else 1.0
