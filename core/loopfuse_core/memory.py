"""What a branch has seen lately, and what a new Step adds to it."""

from enum import IntEnum

from loopfuse_core.fingerprint import HASH_BYTES
from loopfuse_core.step import Form, Step

REMEMBERED_STEPS = 50
"""Three laps of the longest cycle."""
LONGEST_PERIOD = 16
OLD_RESULT = 0.9
"""The share of a result's passages that must be old for it to be nothing new."""
OLD_ACTION = 0.6
"""The share of an action's words that must be old for it to be a variation, not a new idea."""

_RECORD_BYTES = 2 * HASH_BYTES
_LEDGER_BYTES = REMEMBERED_STEPS * _RECORD_BYTES
_REMARKS_BYTES = 24 * HASH_BYTES
_WORDS = 240
_PASSAGES = 1000


class News(IntEnum):
    """What a Step brought. From COVERED on, the Step is stale."""

    FRESH = 0
    """A new result."""
    DEED = 1
    """A new action with the usual acknowledgement: an item of a batch, or an edit."""
    IDLE = 2
    """Neither progress nor the lack of it."""
    COVERED = 3
    """A variation on earlier actions, whose result earlier ones had given."""
    SAME_ERROR = 4
    """An error that was seen before, but for its numbers."""
    REVISIT = 5
    """An action and its result, for the second time."""
    REPEAT = 6
    """An action and its result, for the third time or more."""


class Memory:
    """Bytes and strings only: they are compact, and searching them runs at the speed of C."""

    __slots__ = ("failures", "ledger", "passages", "words")

    def __init__(self) -> None:
        self.ledger = b""
        """The action and the outcome of each recent Step."""
        self.failures = b""
        self.words = ""
        self.passages = ""

    def take(self, step: Step) -> News:
        """Say what is new in a Step, and remember it."""
        ledger, outcome = self.ledger, step.outcome
        if step.form is Form.REFUSED and (found := ledger.rfind(step.action)) >= 0:
            outcome = ledger[found + HASH_BYTES : found + _RECORD_BYTES]  # As if it had run.
        self.ledger = ledger[_RECORD_BYTES - _LEDGER_BYTES :] + step.action + outcome
        if sightings := ledger.count(outcome):
            return News.REVISIT if sightings == 1 else News.REPEAT
        news = self._compare(step)
        self.words = self.words[-_WORDS:] + step.action_sketch
        if failure := step.failure:
            if failure in self.failures:
                return News.SAME_ERROR
            self.failures = self.failures[-_REMARKS_BYTES:] + failure
        return news

    def _compare(self, step: Step) -> News:
        sketch, passages = step.result_sketch, self.passages
        allowed = len(sketch) * (1 - OLD_RESULT)
        new = ""
        for piece in sketch:
            if piece not in passages:
                new += piece
                if len(new) > allowed:  # The usual case, settled after a few look-ups.
                    self.passages = passages[-_PASSAGES:] + sketch
                    return News.IDLE if step.form is Form.NOTE else News.FRESH
        self.passages = passages[-_PASSAGES:] + new
        if step.form is Form.NOTE:
            return News.IDLE
        if step.form is Form.TALK:
            return News.COVERED
        if step.brief:
            return News.DEED
        if self.ledger.count(step.action) > 1:
            return News.FRESH  # The same question got another answer, however slightly.
        old = sum(map(self.words.__contains__, step.action_sketch))
        return News.COVERED if old >= OLD_ACTION * len(step.action_sketch) else News.DEED

    def period(self) -> int:
        """The shortest period with which the last two laps repeat; 0 if there is none."""
        ledger = self.ledger
        for period in range(1, LONGEST_PERIOD + 1):
            lap = period * _RECORD_BYTES
            if ledger.endswith(ledger[-lap:], 0, -lap):
                return period
        return 0

    def last_outcome(self) -> bytes:
        return self.ledger[-HASH_BYTES:]
