"""Train on many kinds of task, untuned and against the clock, beside PPO and the owner's rule.

Each result replaces its own entry in benchmarks/results/. Fills docs/benchmarks.md.
"""

import argparse
import functools
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

import dqn_cli
from benchmarks import field_report, process, results
from benchmarks.field_tasks import EPISODES, TASKS, Attempt, FieldTask
from benchmarks.peers import launch
from dqn_cli.envs.seeds import Purpose, episode_seed

# The very episodes that `dqn eval` plays.
EPISODE_SEEDS = [episode_seed(0, Purpose.EVALUATION, number) for number in range(EPISODES)]


def mean_return(env: gym.Env, episodes: int, act: Callable[[Any], Any]) -> float:
    total = 0.0
    for seed in EPISODE_SEEDS[:episodes]:
        env.reset(seed=seed)
        terminated = truncated = False
        while not (terminated or truncated):
            _, reward, terminated, truncated, _ = env.step(act(env))
            total += float(reward)
    return total / episodes


def at_random(env: Any) -> Any:
    masked = env.has_wrapper_attr("action_masks")
    return env.action_space.sample(env.action_masks().astype("i1") if masked else None)


def yardsticks(task: FieldTask, attempt: Attempt) -> dict[str, Any]:
    env = task.make(**attempt.train | attempt.test)
    env.action_space.seed(0)
    score = functools.partial(mean_return, env, task.episodes)
    scores: dict[str, Any] = {"random": score(at_random)}
    if hasattr(env, "rule"):
        scores["rule"] = score(type(env).rule)
    if attempt.test:  # where doing one thing throughout may look clever
        actions = range(env.action_space.n)
        scores["constant"] = [score(lambda _, action=a: action) for a in actions]
    return scores


def ours(task: FieldTask, attempt: Attempt) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        flags = {"env_args": attempt.train, "eval_env_args": attempt.validate}
        flags |= {"memory": True} if task.memory else {}
        run = dqn_cli.train(
            task.make, seed=attempt.seed, time_limit=task.seconds, run_dir=folder, **flags
        )
        score = functools.partial(
            dqn_cli.evaluate,
            env=task.make,
            episodes=task.episodes,
            env_args=attempt.train | attempt.test,
        )
        best, last = (score(Path(folder, f"{name}.safetensors")).mean for name in ("best", "last"))
        return {"return": best, "last": last, "steps": run.steps, "advice": run.advice}


def measure(side: str, name: str) -> None:
    task = TASKS[name]
    if side == "ppo":
        command = launch.PYTHON, "-m", "benchmarks.peers.field", name
        seeds = EPISODE_SEEDS[: task.episodes]
        runs = [process.run(*command, i, *seeds).output for i in range(len(task.attempts))]
        conditions = results.conditions(launch.PYTHON, launch.PACKAGES["sb3"][:2], "cpu")
    else:
        attempts = task.attempts if side == "ours" or task.attempts[0].test else task.attempts[:1]
        runs = [(ours if side == "ours" else yardsticks)(task, attempt) for attempt in attempts]
        conditions = results.conditions(Path(sys.executable), ["dqn-cli"], "cpu")
    results.save(*field_report.PLACES[side], name, {"runs": runs, **conditions})
    print(side, name, runs, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.field", description=__doc__)
    sides = list(field_report.PLACES)
    parser.add_argument("--only", nargs="*", choices=sides, default=sides, help="sides to measure")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    options = parser.parse_args()
    process.confine(options.core)
    for name in options.tasks:
        for side in options.only:
            measure(side, name)
    field_report.write()


if __name__ == "__main__":
    main()
