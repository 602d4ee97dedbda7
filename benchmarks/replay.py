"""`loopfuse replay` and `calibrate`, at the usual size and ten times it.

`python benchmarks/replay.py`. Time should grow with the input, and memory should not.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

TURNS = 12
LOOPFUSE = Path(sys.executable).with_name("loopfuse")


def write_runs(path: Path, count: int) -> None:
    draw = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            messages = [{"role": "user", "content": "List the rows."}]
            for page in range(TURNS):
                call = {"id": "c", "function": {"name": "list", "arguments": f'{{"page":{page}}}'}}
                rows = [{"id": draw.randrange(10**6), "state": "paid"} for _ in range(20)]
                messages.append({"role": "assistant", "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": "c", "content": json.dumps(rows)})
            print(json.dumps({"id": number, "messages": messages}), file=file)


def measure(*arguments: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([LOOPFUSE, *map(str, arguments)], **quiet)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"loopfuse {arguments[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "runs.jsonl")
        for runs in (2_000, 20_000):
            write_runs(path, runs)
            for command in ("replay", "calibrate"):
                cpu_s, megabytes = measure(command, path)
                size = f"{runs:,} runs, {path.stat().st_size / 1e6:.0f} MB"
                print(f"{command:10}{size:22}{cpu_s:6.1f} s {megabytes:5.0f} MB")


if __name__ == "__main__":
    main()
