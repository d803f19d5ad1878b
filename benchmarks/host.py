"""Time the host's own work on Atari, which a GPU would have to wait for. Fills the docs."""

import contextlib
import tempfile
import time
from typing import Any
from unittest import mock

import numpy as np
from ale_py.vector_env import AtariVectorEnv

import dqn_cli
from benchmarks import blocks, process
from benchmarks.batched import Stopwatch
from dqn_cli.agent.learner import Learner
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Draw
from dqn_cli.training.reports import Progress

SLOTS, STEPS, ACTIONS = 40_000, 100_000, 6
NOISE = np.random.default_rng(0).random(65_536, np.float32)


class NoUpdate:
    """Stands in for what a GPU would compute."""

    def __init__(self, draw: Draw) -> None:
        errors = NOISE[: len(draw.slots)]
        self.td_errors, self.loss, self.mean_q = errors.copy, float, float


def no_values(q: QFunction, network: str, noise: bool, inputs: dict) -> np.ndarray:
    return NOISE[: len(inputs["image0"]) * ACTIONS].reshape(-1, ACTIONS)


def microseconds_a_step() -> float:
    """On the main thread's clock, once the replay is full."""
    emulator, readings = Stopwatch(time.thread_time), []

    def read(progress: Progress) -> None:
        if SLOTS <= progress.steps < STEPS:
            readings.append((progress.steps, time.thread_time() - emulator.seconds))

    with contextlib.ExitStack() as stack:
        for name in "send", "recv", "reset":
            timed = emulator.around(getattr(AtariVectorEnv, name))
            stack.enter_context(mock.patch.object(AtariVectorEnv, name, timed))
        stack.enter_context(mock.patch.object(QFunction, "_values", no_values))
        stack.enter_context(mock.patch.object(Learner, "_descend", NoUpdate))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        flags: Any = {"gpu_defaults": True, "device": "cpu", "buffer_size": SLOTS, "eval_every": 0}
        dqn_cli.train("ALE/Pong-v5", steps=STEPS, run_dir=folder, on_progress=read, **flags)
    (first, began), *_, (last, ended) = readings
    return 1e6 * (ended - began) / (last - first)


def main() -> None:
    print(text := f"With 128 copies of Pong, that is {microseconds_a_step():.1f} µs a step.")
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "host", text)


if __name__ == "__main__":
    main()
