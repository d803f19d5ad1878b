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
from dqn_cli.agent.actor import Actor
from dqn_cli.agent.learner import Learner
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Draw
from dqn_cli.engines.torch_engine import TorchEngine
from dqn_cli.training.reports import Progress

COPIES, SLOTS, STEPS, ACTIONS = 128, 40_000, 100_000, 6
NOISE = np.random.default_rng(0).random(65_536, np.float32)
# The emulator's calls, and those that a GPU would carry out on its own arrays.
OTHERS_WORK = [(AtariVectorEnv, name) for name in ("send", "recv", "reset")]
OTHERS_WORK += [(Actor, "_stacked"), (TorchEngine, "blend")]


class NoUpdate:
    """Stands in for what a GPU would compute."""

    def __init__(self, draw: Draw) -> None:
        errors = NOISE[: len(draw.slots)]
        self.td_errors, self.loss, self.mean_q = errors.copy, float, float


def no_values(q: QFunction, network: str, noise: bool, inputs: dict) -> np.ndarray:
    return NOISE[: len(inputs["image0"]) * ACTIONS].reshape(-1, ACTIONS)


def microseconds_a_step() -> float:
    """On the main thread's clock, once the replay is full."""
    others, readings = Stopwatch(time.thread_time), []

    def read(progress: Progress) -> None:
        if SLOTS <= progress.steps < STEPS:
            readings.append((progress.steps, time.thread_time() - others.seconds))

    with contextlib.ExitStack() as stack:
        for owner, name in OTHERS_WORK:
            stack.enter_context(mock.patch.object(owner, name, others.around(getattr(owner, name))))
        stack.enter_context(mock.patch.object(QFunction, "_values", no_values))
        stack.enter_context(mock.patch.object(Learner, "_descend", NoUpdate))
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        flags: Any = {"gpu_defaults": True, "device": "cpu", "buffer_size": SLOTS, "eval_every": 0}
        # Saves come by the clock, so ten times as often for each step as beside a GPU.
        flags |= {"n_envs": COPIES, "checkpoint_every": 0}
        dqn_cli.train("ALE/Pong-v5", steps=STEPS, run_dir=folder, on_progress=read, **flags)
    (first, began), *_, (last, ended) = readings
    return 1e6 * (ended - began) / (last - first)


def main() -> None:
    print(text := f"With {COPIES} copies of Pong, that is {microseconds_a_step():.1f} µs a step.")
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "host", text)


if __name__ == "__main__":
    main()
