"""What a network's outputs mean, and their TD loss: scalar, quantile or categorical.

This is array code that runs alike on NumPy and torch, which is `xp`. A network gives `atoms`
numbers per action. `chosen` and `target` are those of the action taken, [batch, atoms].
Losses and errors are per sample, and `gradient` is that of the loss in `chosen`.
"""

from typing import Any

import numpy as np

from dqn_cli.engines.base import Array, Device
from dqn_cli.settings import Settings


def log_softmax(xp: Any, logits: Array) -> Array:
    shifted = logits - xp.amax(logits, axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))


class Scalar:
    """One number, the expected return, with the squared error (Mnih et al. 2015)."""

    def __init__(self, device: Device) -> None:
        self.xp: Any = device.xp

    def beliefs(self, outputs: Array) -> Array:
        """Outputs in the form in which those of several actions can be averaged."""
        return outputs

    def values(self, beliefs: Array) -> Array:
        """Expected returns, without the axis of atoms."""
        return beliefs[..., 0]

    def target(self, returns: Array, discounts: Array, next_beliefs: Array) -> Array:
        """The Bellman backup, y = r + γ V(s′)."""
        return returns[:, None] + discounts[:, None] * next_beliefs

    def loss(self, chosen: Array, target: Array) -> Array:
        return (chosen - target)[:, 0] ** 2

    def gradient(self, chosen: Array, target: Array) -> Array:
        return 2 * (chosen - target)

    def error(self, chosen: Array, target: Array) -> Array:
        """What prioritised replay goes by."""
        return abs(chosen - target)[:, 0]


class Huber(Scalar):
    """Half the squared error up to 1, and linear beyond."""

    def loss(self, chosen: Array, target: Array) -> Array:
        slope = self.gradient(chosen, target)
        return (slope * (chosen - target - slope / 2))[:, 0]

    def gradient(self, chosen: Array, target: Array) -> Array:
        return (chosen - target).clip(-1, 1)


class Quantile(Scalar):
    """Quantiles of the return, with the quantile Huber loss, κ = 1 (Dabney et al. 2018, eq. 10)."""

    def __init__(self, device: Device, atoms: int) -> None:
        super().__init__(device)
        self._levels = device.put((np.arange(atoms, dtype=np.float32) + 0.5) / atoms)

    def values(self, beliefs: Array) -> Array:
        return beliefs.mean(axis=-1)

    def loss(self, chosen: Array, target: Array) -> Array:
        excess = chosen[:, None, :] - target[:, :, None]  # [batch, target atom, own atom]
        slope = excess.clip(-1, 1)
        weight = self.xp.where(excess > 0, 1 - self._levels, self._levels)
        return (weight * slope * (excess - slope / 2)).mean(axis=1).sum(axis=1)

    def gradient(self, chosen: Array, target: Array) -> Array:
        excess = chosen[:, None, :] - target[:, :, None]
        above, below = excess.clip(0, 1).mean(axis=1), excess.clip(-1, 0).mean(axis=1)
        return (1 - self._levels) * above + self._levels * below

    def error(self, chosen: Array, target: Array) -> Array:
        return self.loss(chosen, target)


class Categorical(Scalar):
    """Logits over evenly spaced returns, with the cross-entropy (Bellemare et al. 2017)."""

    def __init__(self, device: Device, atoms: int, low: float, high: float) -> None:
        super().__init__(device)
        self._device = device
        self.support = device.zeros((atoms,), np.dtype(np.float32))
        self.clipped = device.zeros((1,), np.dtype(np.float32))  # see `target`
        self.place(low, high)

    def place(self, low: float, high: float) -> None:
        self.bounds = low, high
        self.support[:] = self._device.put(np.linspace(low, high, len(self.support), dtype="f4"))

    def beliefs(self, outputs: Array) -> Array:
        return self.xp.exp(log_softmax(self.xp, outputs))

    def values(self, beliefs: Array) -> Array:
        return (beliefs * self.support).sum(axis=-1)

    def target(self, returns: Array, discounts: Array, next_beliefs: Array) -> Array:
        """Back up each atom, then share its mass between the two nearest atoms (their eq. 7)."""
        support = self.support
        moved = super().target(returns, discounts, support)
        spacing = support[1] - support[0]
        kept = moved.clip(support[0], support[-1])
        # The share of the support's width by which clipping moves the mean target.
        self.clipped[:] = (abs(moved - kept) * next_beliefs).mean() / spacing
        position = (kept - support[0]) / spacing
        lower = self.xp.floor(position).clip(0, len(support) - 2)
        upper_mass = next_beliefs * (position - lower)
        spread = self._device.sum_into_columns
        return spread(lower, next_beliefs - upper_mass) + spread(lower + 1, upper_mass)

    def loss(self, chosen: Array, target: Array) -> Array:
        return -(target * log_softmax(self.xp, chosen)).sum(axis=1)

    def gradient(self, chosen: Array, target: Array) -> Array:
        return self.beliefs(chosen) - target

    def error(self, chosen: Array, target: Array) -> Array:
        """The KL divergence, as in Rainbow."""
        entropy = -(target * self.xp.log(target + 1e-12)).sum(axis=1)
        return abs(self.loss(chosen, target) - entropy)


def make_head(settings: Settings, device: Device) -> Scalar:
    if settings.head == "quantile":
        return Quantile(device, settings.atoms)
    if settings.head == "categorical":
        if settings.v_min is None or settings.v_max is None:
            return Categorical(device, settings.atoms, -1.0, 1.0)  # until there is data
        return Categorical(device, settings.atoms, settings.v_min, settings.v_max)
    return Huber(device) if settings.loss == "huber" else Scalar(device)
