"""Number an action space's actions from 0, which is how the network knows them."""

import contextlib
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from gymnasium import Space, spaces

from dqn_cli.errors import InputError

MAX_COMBINATIONS = 4096
MAX_ACTIONS = 100_000

Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip


class ActionLayout(msgspec.Struct, frozen=True):
    """Every combination of `choices`, the values of each component. The last varies fastest."""

    choices: tuple[tuple[int | float, ...], ...]
    shape: tuple[int, ...] | None = None  # None: a plain integer
    dtype: Dtype = "int64"

    @classmethod
    def of(cls, space: Space, discretize: int | None = None) -> "ActionLayout":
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
        sizes: list[Any] = [
            discretize if continuous and a < b else int(b - a) + 1 for a, b in bounds
        ]
        if math.prod(sizes) > MAX_COMBINATIONS:
            raise InputError(
                f"{space} has more than {MAX_COMBINATIONS:,} combinations of actions, too many "
                "for DQN. Use fewer values, or choose one component a step."
            )
        dtype: Any = str(space.dtype)
        values = [
            np.linspace(a, b, n) if continuous else np.arange(int(a), b + 1)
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
        try:
            in_parts = isinstance(mask, tuple | list) and np.ndim(mask[0]) > 0
            flags = np.hstack(mask) != 0 if in_parts else np.array(mask, bool).ravel()
        except (IndexError, ValueError):
            raise InputError("The action mask must be an array of flags, one an action.") from None
        sizes = [len(values) for values in self.choices]
        if len(sizes) > 1 and flags.size == sum(sizes):
            parts = np.split(flags, np.cumsum(sizes)[:-1])
            return np.all(np.meshgrid(*parts, indexing="ij"), axis=0).ravel()
        if flags.size != self.count:
            in_all = f", or {sum(sizes)} for the values of their components" * (len(sizes) > 1)
            raise InputError(
                f"The action mask has {flags.size} entries. It needs {self.count}, one for each "
                f"action{in_all}."
            )
        return flags

    def legal_rows(self, masks: Sequence[Any]) -> np.ndarray:
        """`legal` for each mask, in one call where they are plain."""
        if len(self.choices) == 1:
            count = len(self.choices[0])
            filled = [np.ones(count, bool) if mask is None else mask for mask in masks]
            with contextlib.suppress(ValueError):
                if (flags := np.array(filled, bool)).shape[1:] == (count,):
                    return flags
        return np.array([self.legal(mask) for mask in masks])
