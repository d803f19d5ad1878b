"""Samplers choose which slots of the replay to learn from, and how much each one counts."""

from typing import Any

import msgspec
import numpy as np

from dqn_cli.agent.replay.batch import Draw
from dqn_cli.agent.replay.buffer import ReplayBuffer
from dqn_cli.agent.replay.sum_tree import SumTree
from dqn_cli.envs.observations import Array

SMALLEST_ERROR = 1e-3  # so that no transition is starved


class PrioritizedState(msgspec.Struct):
    priorities: np.ndarray
    highest: float
    random: dict[str, Any]  # NumPy's own account of its generator


class Uniform:
    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay = replay

    def draw(self, count: int, steps: int) -> Draw:
        return self._replay.draw(np.full(count, -1))

    def report(self, errors: Array) -> None:
        """Take the errors of the latest draw."""

    def state(self) -> PrioritizedState | None:
        return None

    def restore(self, state: PrioritizedState | None) -> None:
        pass


class Prioritized(Uniform):
    """Proportional prioritised replay (Schaul et al. 2016)."""

    def __init__(
        self, replay: ReplayBuffer, alpha: float, beta: float, beta_steps: int, seed: int
    ) -> None:
        super().__init__(replay)
        self._alpha, self._beta, self._beta_steps = alpha, beta, beta_steps
        self._tree = SumTree(replay.capacity)
        self._rng = np.random.default_rng([seed, 1])
        self._highest = 1.0
        self._admitted = 0
        self._slots = np.zeros(0, np.int64)
        self._errors: Array | None = None

    def draw(self, count: int, steps: int) -> Draw:
        self._catch_up()
        draw = self._replay.draw(self._tree.find(self._rng.random(count)))
        self._slots = draw.slots.copy()
        priorities = self._tree.leaves[self._slots]
        beta = self._beta + (1 - self._beta) * min(1, steps / self._beta_steps)
        return draw._replace(importance=(priorities.min() / priorities).astype(np.float32) ** beta)

    def report(self, errors: Array) -> None:
        self._errors = errors  # read at the next draw, so that a GPU works on meanwhile

    def state(self) -> PrioritizedState:
        self._catch_up()
        priorities = self._tree.leaves[: len(self._replay)]
        return PrioritizedState(priorities, self._highest, dict(self._rng.bit_generator.state))

    def restore(self, state: PrioritizedState | None) -> None:
        if state is None:
            raise ValueError("prioritised replay needs its priorities")
        self._tree.set(np.arange(len(self._replay)), state.priorities.reshape(len(self._replay)))
        self._highest, self._rng.bit_generator.state = state.highest, state.random
        self._admitted = self._replay.written

    def _catch_up(self) -> None:
        """Apply the latest errors, then give new transitions the highest priority so far."""
        replay = self._replay
        if self._errors is not None:
            errors = np.fmin(replay.device.get(self._errors), 1e30)  # a NaN must not enter the sums
            priorities = (errors + SMALLEST_ERROR) ** self._alpha
            self._tree.set(self._slots, priorities)
            self._highest, self._errors = max(self._highest, float(priorities.max())), None
        if self._admitted < replay.written:
            first = max(self._admitted, replay.written - replay.capacity)
            slots = np.arange(first, replay.written) % replay.capacity
            self._tree.set(slots, (replay.columns["back"][slots] > 0) * self._highest)
            self._admitted = replay.written
