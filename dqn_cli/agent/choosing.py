"""From a network's outputs to the best action, and to the value of a given one.

This is array code, for NumPy or torch as `xp`. Values and masks are [batch, outputs], and a table
is [batch, outputs, ...].
"""

from typing import Any

import numpy as np

from dqn_cli.engines.base import Device
from dqn_cli.envs.observations import Array


def masked(xp: Any, values: Array, legal: Array | None) -> Array:
    return values if legal is None else xp.where(legal, values, -xp.inf)


class Joint:
    """Each action has an output of its own. Actions are [batch]."""

    def __init__(self, device: Device) -> None:
        self.xp: Any = device.xp
        self._row_numbers: dict[int, Array] = {}  # by the size of the batch

    def best(self, values: Array, legal: Array | None) -> Array:
        return masked(self.xp, values, legal).argmax(1)

    def gaps(self, values: Array, legal: Array | None = None) -> Array:
        """How far each output lies below the best that it competes with, of the `legal` ones."""
        return self.xp.amax(masked(self.xp, values, legal), 1)[:, None] - values

    def narrowed(self, outputs: Array, share: float) -> Array:
        """The Q-values of outputs whose gaps advantage learning has widened by this share."""
        return outputs + share * self.gaps(outputs)

    def softmax(self, values: Array, legal: Array | None) -> Array:
        """Odds for the legal outputs, which add up to 1 in each row."""
        weights = self.xp.exp(-self.gaps(masked(self.xp, values, legal)))
        return weights / self._totals(weights)

    def pick(self, table: Array, actions: Array) -> Array:
        """Each row's entry for its action."""
        return table[self._rows(actions), actions]

    def spread(self, gradient: Array, actions: Array, table: Array) -> Array:
        """Turn a gradient in what `pick` gave into one in the whole table."""
        whole = self.xp.zeros_like(table)
        whole[self._rows(actions), actions] = gradient
        return whole

    def _totals(self, weights: Array) -> Array:
        return weights.sum(1)[:, None]

    def _rows(self, actions: Array) -> Array:
        if (size := len(actions)) not in self._row_numbers:
            self._row_numbers[size] = self.xp.arange(size, device=actions.device)
        return self._row_numbers[size]


class InParts(Joint):
    """An action is worth the mean of one output for each part (DecQN, Seyde et al. 2023).

    So the best action takes the best of each part. Actions are [batch, parts].
    """

    def __init__(self, device: Device, sizes: tuple[int, ...]) -> None:
        super().__init__(device)
        starts, self._count = np.cumsum(sizes) - sizes, len(sizes)
        alike = {size: np.flatnonzero(np.equal(sizes, size)) for size in sorted(set(sizes))}
        # Parts of one size are searched together, as a matrix of their outputs.
        self._outputs = [
            device.put(starts[parts, None] + np.arange(n)) for n, parts in alike.items()
        ]
        order = np.argsort(np.concatenate(list(alike.values())))
        self._order, self._order_by_output = device.put(order), device.put(np.repeat(order, sizes))

    def best(self, values: Array, legal: Array | None) -> Array:
        values = masked(self.xp, values, legal)
        found = [outputs[:, 0] + values[:, outputs].argmax(axis=2) for outputs in self._outputs]
        return self.xp.concatenate(found, axis=1)[:, self._order]

    def gaps(self, values: Array, legal: Array | None = None) -> Array:
        allowed = masked(self.xp, values, legal)
        best = [self.xp.amax(allowed[:, outputs], 2) for outputs in self._outputs]
        return self.xp.concatenate(best, axis=1)[:, self._order_by_output] - values

    def pick(self, table: Array, actions: Array) -> Array:
        return super().pick(table, actions).mean(axis=1)

    def spread(self, gradient: Array, actions: Array, table: Array) -> Array:
        return super().spread(gradient[:, None] / self._count, actions, table)

    def _totals(self, weights: Array) -> Array:
        """Each part gets an equal share."""
        sums = [weights[:, outputs].sum(2) for outputs in self._outputs]
        return self._count * self.xp.concatenate(sums, axis=1)[:, self._order_by_output]

    def _rows(self, actions: Array) -> Array:
        return super()._rows(actions)[:, None]


def make_chooser(device: Device, parts: tuple[int, ...]) -> Joint:
    return InParts(device, parts) if parts else Joint(device)
