"""Samplers choose which slots of the replay to learn from, and how much each one counts."""

from typing import Any

import numpy as np

from dqn_cli import native
from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.engines.base import Array
from dqn_cli.envs.observations import Fields

SMALLEST_ERROR = 1e-3  # so that no transition is starved


class Uniform:
    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay = replay

    def draw(self, count: int, steps: int) -> Fields:
        return self._replay.draw(np.full(count, -1))

    def report(self, errors: Array) -> None:
        """Take the errors of the latest draw."""

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass


class SumTree:
    """Non-negative values that can be set, and drawn in proportion, in logarithmic time."""

    def __init__(self, size: int) -> None:
        self._tree = np.zeros(2 << (size - 1).bit_length())
        self.leaves = self._tree[len(self._tree) // 2 :][:size]
        self._reserve(1)

    @property
    def total(self) -> float:
        return self._tree[1]

    def set(self, leaves: np.ndarray, values: np.ndarray) -> None:
        if (count := len(leaves)) > len(self._places):
            self._reserve(count)
        self._places[:count], self._numbers[:count] = leaves, values
        self._set(count)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The leaves that lie at these fractions of the cumulative sum."""
        if (count := len(fractions)) > len(self._places):
            self._reserve(count)
        self._numbers[:count] = fractions
        self._find(count)
        return self._places[:count].copy()

    def _reserve(self, count: int) -> None:
        """Binding arrays costs more than a small call, so the kernels keep these."""
        self._places, self._numbers = np.zeros(count, np.int64), np.zeros(count)
        self._set = native.bind("set_leaves", self._tree, self._places, self._numbers)
        self._find = native.bind("find_leaves", self._tree, self._places, self._numbers)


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

    def draw(self, count: int, steps: int) -> Fields:
        self._catch_up()
        drawn = self._replay.draw(self._tree.find(self._rng.random(count)))
        self._slots = drawn["slots"].copy()
        priorities = self._tree.leaves[self._slots]
        beta = self._beta + (1 - self._beta) * min(1, steps / self._beta_steps)
        return drawn | {"weights": (priorities.min() / priorities).astype(np.float32) ** beta}

    def report(self, errors: Array) -> None:
        self._errors = errors  # read at the next draw, so that a GPU works on meanwhile

    def state(self) -> dict[str, Any]:
        self._catch_up()
        priorities = self._tree.leaves[: len(self._replay)]
        return {
            "priorities": priorities,
            "highest": self._highest,
            "random": self._rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._tree.set(np.arange(len(self._replay)), state["priorities"].reshape(len(self._replay)))
        self._highest, self._rng.bit_generator.state = state["highest"], state["random"]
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
            self._tree.set(slots, (replay.steps["back"][slots] > 0) * self._highest)
            self._admitted = replay.written
