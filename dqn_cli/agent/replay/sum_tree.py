"""The sum tree of prioritised replay."""

import numpy as np

from dqn_cli.engines import kernels


class SumTree:
    """Non-negative values that can be set, and drawn in proportion, in logarithmic time."""

    def __init__(self, size: int) -> None:
        self._tree = np.zeros(2 << (size - 1).bit_length())
        self.leaves = self._tree[len(self._tree) // 2 :][:size]
        self._reserve(1)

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
        self._set = kernels.bind("set_leaves", self._tree, self._places, self._numbers)
        self._find = kernels.bind("find_leaves", self._tree, self._places, self._numbers)
