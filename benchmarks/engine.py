"""CPU time and memory of the core: `python benchmarks/engine.py`."""

import json
import random
import time
import tracemalloc
from collections.abc import Callable, Iterator

import msgspec

from loopfuse_core.engine import Engine
from loopfuse_core.history import StepReader
from loopfuse_core.keys import Key
from loopfuse_core.message import Message, ToolCall
from loopfuse_core.policy import Policy
from loopfuse_core.rules.chant import Chant
from loopfuse_core.step import Spend, Step

READER = StepReader(Key.derive("benchmark"))
RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("etaoinshrdlu", k=RANDOM.randint(2, 9))) for _ in range(5000)]
NO_BUDGET = Policy.from_dict({"budget": {"turns": False}})
Turn = tuple[Message, list[Message]]


def prose(chars: int) -> str:
    return "".join(" ".join(RANDOM.choices(WORDS, k=9)) + ".\n" for _ in range(chars // 60))


def turn(number: int, result_chars: int, thought_chars: int = 0, image_chars: int = 0) -> Turn:
    call = ToolCall("1", "search", json.dumps({"query": prose(60), "page": number}))
    result = json.dumps({"page": number, "text": prose(result_chars)})
    images = (RANDOM.randbytes(image_chars // 2).hex(),) if image_chars else ()
    reply = Message("assistant", prose(thought_chars), (call,))
    return reply, [Message("tool", result, call_id="1", attachments=images)]


def read(each: Turn) -> Step:
    return READER.step(*each, at=1e9, waited_s=0.1, id=RANDOM.getrandbits(63))


def best_us(work: Callable[[], object], per: int) -> float:
    times = []
    for _ in range(15):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times) / per * 1e6


def events(steps: list[Step]) -> Iterator[Spend | Step]:
    for step in steps:
        yield Spend(1e9, 0, 0, 1200, 80, 0.001)
        yield step


def judge(all_events: list[Spend | Step]) -> object:
    engine = Engine(NO_BUDGET)
    watch, observe = engine.watch("scope", "session"), engine.observe
    for event in all_events:
        observe(watch, event)
    return watch


def watch_bytes(steps: list[Step]) -> int:
    packed = msgspec.msgpack.encode(list(events(steps)))
    tracemalloc.start()
    watch = judge(msgspec.msgpack.decode(packed, type=list[Spend | Step]))
    held = tracemalloc.get_traced_memory()[0]
    del watch
    freed = held - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return freed


def main() -> None:
    shapes = {
        "120 B result": (500, (120,)),
        "2 KB result": (200, (2000,)),
        "20 KB result, 1 KB of reasoning": (100, (20_000, 1000)),
        "1 MB result": (3, (10**6,)),
        "1 MB image": (3, (120, 0, 10**6)),
    }
    print(f"{'Turn':32}{'read, us':>10}{'judge, us':>11}{'packed, B':>11}")
    for name, (count, sizes) in shapes.items():
        turns = [turn(number, *sizes) for number in range(count)]
        steps = list(map(read, turns))
        all_events = list(events(steps))
        reading = best_us(lambda turns=turns: list(map(read, turns)), count)
        judging = best_us(lambda all_events=all_events: judge(all_events), count)
        print(f"{name:32}{reading:10.0f}{judging:11.1f}{len(msgspec.msgpack.encode(steps[0])):11}")

    steps = [read(turn(number, 4000, 1000)) for number in range(500)]
    print(f"A Watch after 10 turns: {watch_bytes(steps[:10]):,} B")
    print(f"A Watch after 10,000 turns: {watch_bytes(steps * 20):,} B")
    chant, pieces = Chant(), [prose(480) for _ in range(200)]
    feeding = best_us(lambda: list(map(chant.feed, pieces)), len(pieces))
    print(f"Chant, a 480-character piece: {feeding:.1f} us")


if __name__ == "__main__":
    main()
