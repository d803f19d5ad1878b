"""Take one measurement of one peer and print it as JSON. Runs in the peers' environment."""

import json
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from benchmarks.peers import models
from benchmarks.workloads import EPISODES, STEADY_SECONDS, WORKLOADS

CHECK_EVERY = 5_000
WARM_UP_SECONDS = 2.0


def greedy_return(model: Any, task: str, rng: np.random.Generator) -> float:
    """Return the mean over new episodes, played side by side so that a check is quick."""
    envs = [gym.make(task) for _ in range(EPISODES)]
    observations = np.stack([env.reset(seed=int(rng.integers(2**31)))[0] for env in envs])
    running, total = set(range(EPISODES)), 0.0
    normaliser = model.get_vec_normalize_env()
    while running:
        inputs = normaliser.normalize_obs(observations) if normaliser else observations
        actions, _ = model.predict(inputs, deterministic=True)
        for i in sorted(running):
            observations[i], reward, terminated, truncated, _ = envs[i].step(int(actions[i]))
            total += float(reward)
            if terminated or truncated:
                running.remove(i)
    return total / EPISODES


class StopWhenSolved(BaseCallback):
    """Check the greedy policy at intervals, and keep count of the time that the checks take."""

    def __init__(self, task: str, seed: int) -> None:
        super().__init__()
        self.task = task
        self.threshold = gym.spec(task).reward_threshold
        self.rng = np.random.default_rng(seed)
        self.solved = False
        self.seconds = 0.0

    def _on_step(self) -> bool:
        if self.num_timesteps % CHECK_EVERY == 0:
            self._check()
        return not self.solved

    def _check(self) -> None:
        start = time.perf_counter()
        self.solved = greedy_return(self.model, self.task, self.rng) >= self.threshold
        self.seconds += time.perf_counter() - start


class StopBetweenRollouts(StopWhenSolved):
    """PPO's policy changes only between rollouts, so it is checked right after an update."""

    due = CHECK_EVERY

    def _on_rollout_start(self) -> None:
        if self.num_timesteps >= self.due:
            self.due = self.num_timesteps + CHECK_EVERY
            self._check()

    def _on_step(self) -> bool:
        return not self.solved


class Stopwatch(BaseCallback):
    """Time whole rounds of stepping and updating, once warm-up and compilation are over."""

    def __init__(self, learning_starts: int) -> None:
        super().__init__()
        self.learning_starts = learning_starts
        self.rounds: list[tuple[float, int]] = []
        self.steps_per_second: float | None = None

    def _on_rollout_start(self) -> None:
        # The first round to get here follows the first update, so that one is compiled.
        if self.num_timesteps <= self.learning_starts:
            return
        now = time.perf_counter()
        self.rounds.append((now, self.num_timesteps))
        warm = self.rounds[0][0] + WARM_UP_SECONDS
        if now >= warm + STEADY_SECONDS:
            start, steps = next(mark for mark in self.rounds if mark[0] >= warm)
            if now > start:
                self.steps_per_second = (self.num_timesteps - steps) / (now - start)

    def _on_step(self) -> bool:
        return self.steps_per_second is None


def solve(side: str, task: str, seed: str, launched: str) -> dict[str, Any]:
    model, budget = models.tuned(side, task, int(seed))
    checks = (StopBetweenRollouts if side == "ppo" else StopWhenSolved)(task, int(seed))
    model.learn(budget, callback=checks)
    seconds = time.time() - float(launched) - checks.seconds
    return {
        "solved": checks.solved,
        "seconds": round(seconds, 2),
        "steps": model.num_timesteps,
        "fresh_return": round(greedy_return(model, task, checks.rng), 2),
        "threshold": checks.threshold,
    }


def work(side: str, name: str, device: str) -> dict[str, Any]:
    workload = WORKLOADS[name]
    model = models.for_workload(side, workload, device)
    if device == "cuda" and model.device.type != "cuda":  # SB3 falls back without a word.
        sys.exit("The peers' torch sees no GPU.")
    stopwatch = Stopwatch(workload.learning_starts)
    model.learn(10**9, callback=stopwatch)
    return {"steps_per_second": stopwatch.steps_per_second}


if __name__ == "__main__":
    part, *arguments = sys.argv[1:]
    measurement: Any = {"solve": solve, "work": work}[part]
    print(json.dumps(measurement(*arguments)))
