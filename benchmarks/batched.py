"""Time the loop's own work on CartPole's batched form. Fills docs/benchmarks.md."""

import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import dqn_cli
from benchmarks import blocks, process
from dqn_cli.agent.agent import Agent

STEPS, COPIES = 1_000_000, (16, 64, 256)


class Stopwatch:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.seconds, self._clock = 0.0, clock

    def around(self, method: Callable) -> Callable:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            began = self._clock()
            result = method(*arguments, **keywords)
            self.seconds += self._clock() - began
            return result

        return timed


def microseconds_a_step(copies: int) -> list[float]:
    """In the environment, in the updates, and in all the rest."""
    env, updates = Stopwatch(), Stopwatch()
    with (
        mock.patch.object(CartPoleVectorEnv, "step", env.around(CartPoleVectorEnv.step)),
        mock.patch.object(Agent, "learn", updates.around(Agent.learn)),
        tempfile.TemporaryDirectory() as folder,
    ):
        flags: Any = {"n_envs": copies, "steps": STEPS, "eval_every": 0, "search": False}
        run = dqn_cli.train("CartPole-v1", batched=True, run_dir=folder, **flags)
    parts = env.seconds, updates.seconds, run.seconds - env.seconds - updates.seconds
    return [1e6 * seconds / run.steps for seconds in parts]


def main() -> None:
    rows = [[copies, *(f"{x:.1f} µs" for x in microseconds_a_step(copies))] for copies in COPIES]
    print(table := blocks.table(["copies", "environment", "updates", "all the rest"], rows))
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "batched", table)


if __name__ == "__main__":
    main()
