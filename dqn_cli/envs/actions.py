"""Number an action space's actions from 0, which is how the network knows them."""

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

import msgspec
import numpy as np
from gymnasium import Space, spaces

from dqn_cli.errors import InputError

MAX_COMBINATIONS = 4096
MAX_ACTIONS = 100_000


class Actions(msgspec.Struct, frozen=True):
    """Every combination of `choices`, the values of each component. The last varies fastest."""

    choices: tuple[tuple[int | float, ...], ...]
    shape: tuple[int, ...] | None = None  # None: a plain integer
    dtype: Literal[
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "float16",
        "float32",
        "float64",
    ] = "int64"

    @classmethod
    def of(cls, space: Space, discretize: int | None = None) -> "Actions":
        if isinstance(space, spaces.Discrete):
            if space.n > MAX_ACTIONS:
                raise InputError(f"{space} has too many actions. The limit is {MAX_ACTIONS:,}.")
            return cls((tuple(range(int(space.start), int(space.start + space.n))),))
        if isinstance(space, spaces.MultiDiscrete):
            low, high = space.start, space.start + space.nvec - 1
        elif isinstance(space, spaces.MultiBinary):
            low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
        elif isinstance(space, spaces.Box) and space.is_bounded():
            low, high = space.low, space.high
        else:
            raise InputError(
                f"DQN cannot choose among the actions of {space}. Use Discrete, MultiDiscrete, "
                "MultiBinary, or a bounded Box with --discretize N."
            )
        continuous = low.dtype.kind == "f"
        if continuous and not discretize:
            raise InputError(
                f"The actions are continuous, {space}, and DQN needs discrete ones. "
                "Add --discretize N for N values of each, such as --discretize 5."
            )
        bounds = list(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True))
        sizes: list[Any] = [discretize if continuous else b - a + 1 for a, b in bounds]
        if math.prod(sizes) > MAX_COMBINATIONS:
            raise InputError(
                f"{space} has more than {MAX_COMBINATIONS:,} combinations of actions, too many "
                "for DQN. Use fewer values, or choose one component a step."
            )
        dtype: Any = str(space.dtype)
        values = [
            np.linspace(a, b, n) if continuous else np.arange(a, b + 1)
            for (a, b), n in zip(bounds, sizes, strict=True)
        ]
        return cls(tuple(tuple(v.tolist()) for v in values), low.shape, dtype)

    @property
    def count(self) -> int:
        return math.prod(map(len, self.choices))

    def decoder(self) -> Callable[[int], Any]:
        """A function from an action's number to what `env.step` accepts."""
        if self.shape is None:
            return self.choices[0].__getitem__
        table = np.array(list(itertools.product(*self.choices)), self.dtype)
        table = table.reshape(-1, *self.shape)
        return lambda number: np.array(table[number])

    def legal(self, mask: Any) -> np.ndarray:
        """One flag per action, from a mask over the actions or over each component's values."""
        if mask is None:
            return np.ones(self.count, bool)
        in_parts = isinstance(mask, tuple) and np.ndim(mask[0]) > 0
        flags = np.hstack(mask) != 0 if in_parts else np.array(mask, bool).ravel()
        sizes = [len(values) for values in self.choices]
        if len(sizes) > 1 and flags.size == sum(sizes):
            parts = np.split(flags, np.cumsum(sizes)[:-1])
            return np.all(np.meshgrid(*parts, indexing="ij"), axis=0).ravel()
        if flags.size != self.count:
            raise InputError(f"The action mask has {flags.size} entries, for {self.count} actions.")
        return flags
