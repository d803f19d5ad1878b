"""Within nine minutes: the GPU tests, equal work beside SB3, and Pong. Fills docs/benchmarks.md."""

import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import atari, blocks, process, results

TIMED_OUT, KILLED = 124, -9  # what `timeout` ends with
GRACE = 3  # seconds


class Stage(NamedTuple):
    seconds: int
    arguments: str  # of `python -m`
    outcome: Callable[[], str]


def equal_work() -> str:
    saved = results.load()
    ours = saved["ours"]["gpu"]["pong"]["steps_per_second"]["torch"]
    theirs = saved["sb3"]["gpu"]["pong"]["steps_per_second"]["sb3"]
    return f"{ours:,.0f} steps a second against SB3's {theirs:,.0f}: {ours / theirs:.1f}×."


STAGES = {
    "The GPU tests": Stage(120, "pytest -q -n 4 tests/test_gpu.py", lambda: "Passed."),
    "Equal work on Pong": Stage(140, "benchmarks --device cuda --parts work", equal_work),
    "Pong to +18": Stage(
        260,
        "benchmarks.atari --games Pong",
        lambda: atari.in_words(results.load()["ours"]["atari"]["Pong"]),
    ),
}


def main() -> int:
    """A stage that fails or overruns does not cost the others their turn."""
    rows, failed = [], False
    for name, (seconds, arguments, outcome) in STAGES.items():
        command = ["timeout", f"-k{GRACE}", str(seconds), sys.executable, "-m", *arguments.split()]
        status = subprocess.call(command, cwd=process.ROOT)
        failure = f"Stopped after {seconds} s." if status in (TIMED_OUT, KILLED) else "Failed."
        rows.append([name, failure if status else outcome()])
        failed |= bool(status)
    print(table := blocks.table(["stage", "result"], rows))
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "gpu", table)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
