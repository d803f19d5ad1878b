"""Time the same runs on one core and on two. Fills docs/benchmarks.md."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import blocks, ours, process, results
from benchmarks.results import Entry
from dqn_cli.storage import checkpoint

SEEDS = range(120, 123)
RUNS = {
    "LunarLander, until solved": ("--env", "LunarLander-v3"),
    "snake, 150,000 steps": ("--env", "benchmarks/tasks/snake.py:Snake", "--steps", 150_000),
}


def train(flags: tuple, cores: list[int]) -> tuple[float, dict]:
    """The whole process's seconds, and all that must not depend on the cores."""
    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as folder:
        done = process.run(ours.DQN, "train", *flags, "--run-dir", folder, "--json")
        outcome = {name: done.output[name] for name in ("steps", "best_steps", "best_return")}
        outcome |= checkpoint.load(done.output["last_checkpoint"]).weights
    return round(done.seconds, 2), outcome


def measure(flags: tuple, cores: list[int]) -> Entry:
    seconds = []
    for seed in SEEDS:
        (one, alone), (two, shared) = (train((*flags, "--seed", seed), cores[:n]) for n in (1, 2))
        np.testing.assert_equal(alone, shared)
        seconds.append([one, two])
    return {"seconds": seconds} | results.conditions(Path(sys.executable), ["dqn-cli"], "cpu")


def row(name: str, entry: Entry) -> list[str]:
    times = [", ".join(f"{x:.1f}" for x in side) for side in zip(*entry["seconds"], strict=True)]
    gain = statistics.geometric_mean(one / two for one, two in entry["seconds"])
    return [name, *times, f"{gain:.2f}×"]


def write() -> None:
    rows = [row(*item) for item in results.load()["ours"]["cores"].items()]
    print(text := blocks.table(["run", "seconds on one core", "on two", "gain"], rows))
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "cores", text)


def main() -> None:
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("This needs two cores.")
    process.confine(None)
    ours.warm_up("CartPole-v1")
    for name, flags in RUNS.items():
        results.save("ours", "cores", name, measure(flags, cores))
        write()


if __name__ == "__main__":
    main()
