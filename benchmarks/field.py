"""Train on home-made tasks, untuned and against the clock. Fills docs/benchmarks.md."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium as gym

import dqn_cli
from benchmarks import blocks, process
from benchmarks.tasks.connect4 import ConnectFour
from benchmarks.tasks.dispatch import Dispatch
from benchmarks.tasks.inventory import Inventory
from benchmarks.tasks.wage import Wage
from dqn_cli.envs.seeds import Purpose, episode_seed

PAGE = process.ROOT / "docs" / "benchmarks.md"
TASKS = {
    "dispatch: a list": Dispatch,
    "Connect Four: a list of columns": ConnectFour,
    "inventory: 5 parts": Inventory,
    "a large wage": Wage,
}
SEEDS, SECONDS, EPISODES = range(400, 403), 60, 1000


def mean_return(env: gym.Env, act: Callable[[Any], Any]) -> float:
    """Over the very episodes that `dqn eval` plays."""
    total = 0.0
    for number in range(EPISODES):
        env.reset(seed=episode_seed(0, Purpose.EVALUATION, number))
        terminated = truncated = False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(act(env))
            total += float(reward)
    return total / EPISODES


def at_random(env: Any) -> Any:
    masked = env.has_wrapper_attr("action_masks")
    return env.action_space.sample(env.action_masks().astype("i1") if masked else None)


def ours(task: type[gym.Env], seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        dqn_cli.train(task, seed=seed, time_limit=SECONDS, run_dir=folder)
        return dqn_cli.evaluate(folder, task, episodes=EPISODES).mean


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.field", description=__doc__)
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    process.confine(parser.parse_args().core)
    rows = []
    for name, task in TASKS.items():
        (env := task()).action_space.seed(0)
        yardsticks = [f"{mean_return(env, act):z,.2f}" for act in (at_random, task.rule)]
        scores = [ours(task, seed) for seed in SEEDS]
        spread = f"{min(scores):z,.2f} to {max(scores):z,.2f}"
        rows.append([name, *yardsticks, f"{statistics.median(scores):z,.2f}", spread])
        print(*rows[-1], sep=" | ", flush=True)
    header = ["task", "random", "the owner's rule", "dqn", "worst to best seed"]
    blocks.fill(PAGE, "field", blocks.table(header, rows))


if __name__ == "__main__":
    main()
