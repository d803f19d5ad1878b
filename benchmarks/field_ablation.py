"""Turn off each part that serves one kind of task, on tasks of that kind. Fills docs/benchmarks.md.

Runs are of a fixed length, so their returns do not depend on the machine's load.
"""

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


@functools.cache
def returns(name: str, **change: Any) -> list[float]:
    task, found = TASKS[name], []
    for seed, attempt in zip(SEEDS, task.attempts, strict=False):
        flags = {"env_args": attempt.train, "eval_env_args": attempt.validate, **change}
        with tempfile.TemporaryDirectory() as folder:
            dqn_cli.train(task.make, seed=seed, steps=STEPS, run_dir=folder, **flags)
            arguments = attempt.train | attempt.test
            scored = dqn_cli.evaluate(folder, task.make, episodes=EPISODES, env_args=arguments)
        found.append(scored.mean)
    return sorted(found)


def cell(found: list[float]) -> str:
    low, middle, high = (number(x).replace("-", "−") for x in found)
    return f"{middle} ({low} to {high})"


def main() -> None:
    logging.disable()
    rows = []
    for part, (setting, off, names) in PARTS.items():
        for name in names:
            rows.append([part, name, cell(returns(name)), cell(returns(name, **{setting: off}))])
            print(*rows[-1], sep=" | ", flush=True)
    text = blocks.table(["part", "task", "with it", "without it"], rows)
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "field-ablation", text)


if __name__ == "__main__":
    main()
