"""Turn off each part that serves one kind of task, on tasks of that kind. Fills docs/benchmarks.md.

Runs are of a fixed length, so their returns do not depend on the machine's load.
"""

import argparse
import functools
import logging
import tempfile
from typing import Any

import dqn_cli
from benchmarks import blocks, process
from benchmarks.field_tasks import TASKS
from dqn_cli.display import number

STEPS, EPISODES, SEEDS = 150_000, 300, range(900, 903)
PARTS: dict[str, tuple[str, Any, list[str]]] = {  # a setting, its value when off, and the tasks
    "reading boards and lists": ("read_observations", "plain", ["snake", "2048", "dispatch"]),
    "mirrored boards": ("mirror_boards", False, ["snake", "gridworld", "connect4"]),
    "advantage learning": (
        "advantage_learning", 0, ["gridworld", "connect4", "servers", "inventory"]
    ),
    "weight decay": ("weight_decay", 0, ["snake", "2048", "inventory", "stock"]),
    "double Q": ("double", False, ["2048", "connect4"]),
    "priced penalties": ("price_penalties", False, ["cliff", "gamble"]),
    "centred values": ("center_values", False, ["wage", "servers"]),
    "blurred records": ("blur_recorded", False, ["stock"]),
    "search": ("search", False, ["maze"]),
}  # fmt: skip
LATE_PARTS, LONG_STEPS = ("weight decay", "double Q"), 600_000  # whose worth may show only late


@functools.cache
def returns(name: str, steps: int, **change: Any) -> list[float]:
    task, found = TASKS[name], []
    for seed, attempt in zip(SEEDS, task.attempts, strict=False):
        flags = {"env_args": attempt.train, "eval_env_args": attempt.validate, **change}
        with tempfile.TemporaryDirectory() as folder:
            dqn_cli.train(task.make, seed=seed, steps=steps, run_dir=folder, **flags)
            arguments = attempt.train | attempt.test
            scored = dqn_cli.evaluate(folder, task.make, episodes=EPISODES, env_args=arguments)
        found.append(scored.mean)
    return sorted(found)


def cell(found: list[float]) -> str:
    low, middle, high = (number(x).replace("-", "−") for x in found)
    return f"{middle} ({low} to {high})"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.field_ablation", description=__doc__
    )
    parser.add_argument("--long", action="store_true", help="longer runs, for two of the parts")
    long, rows = parser.parse_args().long, []
    logging.disable()
    for part in LATE_PARTS if long else PARTS:
        setting, off, names = PARTS[part]
        for name in names:
            sides = (
                returns(name, LONG_STEPS if long else STEPS, **x) for x in ({}, {setting: off})
            )
            rows.append([part, name, *map(cell, sides)])
            print(*rows[-1], sep=" | ", flush=True)
    text = blocks.table(["part", "task", "with it", "without it"], rows)
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "field-ablation" + "-long" * long, text)


if __name__ == "__main__":
    main()
