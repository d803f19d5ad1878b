"""Time training on very small and very large inputs, by the command and from Python.

Fills docs/benchmarks.md.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import minari
import numpy as np
from gymnasium import spaces

import dqn_cli
from benchmarks import blocks, ours, process, results
from dqn_cli.datasets import store

SECONDS, LOG_EPISODES, LOG_LENGTH = 10, 10_000, 1000
TASKS = process.ROOT / "benchmarks" / "tasks"


def task(name: str, **arguments: int) -> dict[str, Any]:
    return {"env": f"{TASKS / name.lower()}.py:{name}", "env_args": arguments}


CORNERS = {
    "snake, 5×5": task("Snake", size=5),
    "snake, 40×40": task("Snake", size=40),
    "snake, 10×10, with `--memory`": task("Snake") | {"memory": True},
    "dispatch, 5 jobs": task("Dispatch", n_jobs=5),
    "dispatch, 1,000 jobs": task("Dispatch", n_jobs=1000),
    "inventory, 2 parts": task("Inventory", n_products=2),
    "inventory, 100 parts": task("Inventory", n_products=100),
    "4 numbers and 4 actions": task("Match"),
    "the same with `--preset rainbow`": task("Match") | {"preset": "rainbow"},
    "5,000 numbers": task("Match", numbers=5000),
    "100,000 numbers": task("Match", numbers=100_000),
    "5,000 actions": task("Match", actions=5000),
    "100,000 actions": task("Match", actions=100_000),
    "episodes of 200,000 steps": task("Match", length=0) | {"max_episode_steps": 200_000},
}
LONG_LOG = "a log of 10 million steps"


def write_long_log() -> dict[str, Any]:
    rng, never = np.random.default_rng(0), np.zeros(LOG_LENGTH, bool)
    data = store.create("long-v0", spaces.Box(0, 1, (4,)), spaces.Discrete(4), "chance")
    for _ in range(LOG_EPISODES // 100):
        seen = rng.random((100, LOG_LENGTH + 1, 4), "f4")
        actions = rng.integers(4, size=(100, LOG_LENGTH))
        data.update_dataset_from_buffer(
            [
                minari.data_collector.EpisodeBuffer(
                    observations=x,
                    actions=a,
                    rewards=1.0 * (x[:-1].argmax(1) == a),
                    terminations=never,
                    truncations=never,
                )
                for x, a in zip(seen, actions, strict=True)
            ]
        )
    return {"data": "long-v0"}


def measure(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    settings = settings | {"time_limit": SECONDS}
    began = time.perf_counter()
    run = dqn_cli.train(run_dir=folder / "python", **settings)
    python = run.steps_per_second, time.perf_counter() - began - run.seconds
    config = folder / "python" / "config.yaml"
    done = process.run(ours.DQN, "train", "--config", config, "--run-dir", folder / "run", "--json")
    command = done.output["steps_per_second"], done.seconds - done.output["seconds"]
    return {"python": python, "command": command}


def write() -> None:
    entries = results.load()["ours"].get("corners", {})
    rows = [
        [name, *(f"{entry[way][i]:,.{i}f}" for i in (0, 1) for way in ("command", "python"))]
        for name in [*CORNERS, LONG_LOG]
        if (entry := entries.get(name))
    ]
    header = "input", "steps a second: command", "Python", "seconds to start: command", "Python"
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "corners", blocks.table(header, rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corners", description=__doc__)
    parser.add_argument("--only", default="", help="a part of the names of the inputs to time")
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    options = parser.parse_args()
    process.confine(options.core)
    conditions = results.conditions(Path(sys.executable), ["dqn-cli"], "cpu")
    for name in (name for name in [*CORNERS, LONG_LOG] if options.only in name):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["MINARI_DATASETS_PATH"] = folder
            entry = measure(CORNERS.get(name) or write_long_log(), Path(folder))
        results.save("ours", "corners", name, entry | conditions)
        print(name, entry, flush=True)
    write()


if __name__ == "__main__":
    main()
