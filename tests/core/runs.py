"""Made-up runs, and the Engine's verdicts on them. All text here is model-written or random."""

import json
import random
import uuid
from dataclasses import dataclass

from loopfuse_core.engine import Engine
from loopfuse_core.history import StepReader
from loopfuse_core.keys import Key
from loopfuse_core.message import Message, ToolCall
from loopfuse_core.policy import Policy
from loopfuse_core.step import Spend
from loopfuse_core.timeline import Timeline

READER = StepReader(Key.derive("tests"))
START = 1_800_000_000.0
ALPHABETS = {
    "latin": "etaoinshrdlucm",
    "cyrillic": "оеаинтсрвлкмдп",
    "arabic": "ابتجدرسعفقلمنه",
    "hindi": "कगचजतदनपबमरलवस",
    "chinese": "山水火木金土天地人口日月田力文方心手风云雨电车马门",
    "thai": "กขคงจชดตทนบปมยรลวส",
}
UNSPACED = ("chinese", "thai")


class Writer:
    """Random text from a small vocabulary, which is the hard case for telling old from new."""

    def __init__(self, script="latin", seed=0):
        self.random = random.Random(seed)
        self.space = "" if script in UNSPACED else " "
        self.stop = "。" if script == "chinese" else ". "
        length = 2 if script == "chinese" else 6
        letters = ALPHABETS[script]
        self.vocabulary = ["".join(self.random.choices(letters, k=length)) for _ in range(50)]

    def words(self, count):
        return self.space.join(self.random.choices(self.vocabulary, k=count))

    def text(self, sentences=6):
        return "".join(self.words(12) + self.stop for _ in range(sentences))

    def code(self, lines=12):
        return "\n".join(f"{self.words(1)} = f({self.random.randrange(999)})" for _ in range(lines))

    def uuid(self):
        return str(uuid.UUID(int=self.random.getrandbits(128)))


@dataclass
class Turn:
    reply: Message
    answers: list[Message]
    waited_s: float = 0.05
    progress: int = 0
    branch: int = 0

    def step(self, at=START, reader=READER):
        timing = {"at": at, "waited_s": self.waited_s}
        return reader.step(
            self.reply, self.answers, **timing, branch=self.branch, progress=self.progress
        )


def call(tool, arguments, result, *, thought="", agent="", failure=None, **turn):
    text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
    reply = Message(
        "assistant", thought, (ToolCall("c", tool, json.dumps(arguments)),), agent=agent
    )
    return Turn(reply, [Message("tool", text, call_id="c", failure=failure)], **turn)


def say(text, answer=None, *, agent="", **turn):
    answers = [] if answer is None else [Message("user", answer)]
    return Turn(Message("assistant", text, agent=agent), answers, **turn)


def failing(count, **turn):
    return [call("lookup", {"id": 7}, "Error: the ledger is sealed", **turn)] * count


def fresh(count, **turn):
    return [call("read", {"page": n}, f"row {n}", **turn) for n in range(count)]


def spend(cost_usd=0.01, *, tokens=100, at=START, branch=0, depth=0, is_turn=True):
    return Spend(at, branch, depth, tokens, 0, cost_usd, is_turn)


class Session:
    def __init__(self, policy=None, engine=None, name="s", reader=READER, **watch):
        self.engine = engine or Engine(Policy.from_dict(policy or {}))
        self.watch = self.engine.watch("scope", name, **watch)
        self.watch.timeline = Timeline()
        self.reader, self.now, self.verdicts = reader, START, []

    def observe(self, event):
        if verdict := self.engine.observe(self.watch, event):
            self.verdicts.append(verdict)
        return verdict

    def play(self, turns):
        for turn in turns:
            self.observe(spend(at=self.now, branch=turn.branch))
            self.now += 1 + turn.waited_s
            self.observe(turn.step(self.now, self.reader))
        return self

    @property
    def rungs(self):
        return [(verdict.action, verdict.turn) for verdict in self.verdicts]

    @property
    def stop(self):
        return next((verdict for verdict in self.verdicts if verdict.action == "stop"), None)


def play(turns, policy=None, **options):
    return Session(policy, **options).play(turns)
