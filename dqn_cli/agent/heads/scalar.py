"""The plain head, with one number for each action. The other heads change parts of it.

This is array code that runs alike on NumPy and torch, which is `xp`. A network gives `atoms`
numbers per action. `chosen` and `target` are those of the action taken, [batch, atoms].
Losses and errors are per sample, and `gradient` is that of the loss in `chosen`.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from dqn_cli.engines.architecture import OutputMap
from dqn_cli.engines.base import Device
from dqn_cli.envs.observations import Array
from dqn_cli.settings import Settings

REWARDS_PER_UNIT, UNITS_PER_RETURN = 3, 5
ROUNDING = 1e-5  # the share of a return that float32 may have got wrong
UNIT_TOLERANCE = 4  # the factor by which a unit may be off before it changes


class Experience(Protocol):
    """What a head may fit its scale to."""

    def rewards(self) -> np.ndarray: ...
    def returns(self) -> np.ndarray: ...
    def terminates(self) -> bool: ...
    def outputs(self) -> np.ndarray: ...


class HeadState(NamedTuple):
    """What gives a network's outputs their meaning."""

    unit: float  # the reward that an output of 1 stands for
    support: tuple[float, float] | None = None  # the outer atoms of a categorical head
    offset: float = 0  # the value that an output of 0 stands for


class Head:
    """The expected return, with the squared error (Mnih et al. 2015).

    It predicts in a `unit` of reward, which keeps the outputs small whatever the task pays.
    """

    def __init__(self, settings: Settings, device: Device) -> None:
        self.xp: Any = device.xp
        self._settings, self._device = settings, device
        self.unit, self.offset = 1.0, 0.0
        # Arrays, so that a CUDA graph sees them change.
        self._per_unit, self._offset = device.put(np.ones(1, "f4")), device.put(np.zeros(1, "f4"))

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

    def values_of(self, outputs: Array) -> Array:
        """The Q-values that a network's outputs stand for, in units."""
        return self.values(self.beliefs(outputs))

    def logits(self, outputs: Array) -> tuple[Array, Array]:
        """The values on a scale on which 1 is a small gap, and their slope in the outputs."""
        return self.values_of(outputs), self.xp.ones_like(outputs)

    def in_rewards(self, values: Array) -> Array:
        return values * self.unit + self.offset

    def in_units(self, returns: Array, discounts: Array) -> Array:
        """A window's return, less the part of the offset that its next value does not bring."""
        if self._settings.center_values or self.offset:
            returns = returns - (1 - discounts) * self._offset
        return returns * self._per_unit

    def fit_scale(self, experience: Experience, first: bool) -> OutputMap | None:
        """Choose the unit and the offset. Returns what keeps the Q-values, as in PopArt."""
        s, before = self._settings, self.state()
        if not s.scale_values:
            return None
        rewards, wage = experience.rewards(), 0.0
        if s.center_values and s.gamma < 1 and not experience.terminates():
            # What every step pays whatever we do, for ever, says nothing about the actions.
            wage = float(np.median(rewards)) if np.ptp(rewards) else 0.0
        offset = wage and wage / (1 - s.gamma)
        gains = experience.returns() - offset
        gains[abs(gains) < ROUNDING * abs(offset)] = 0
        unit = value_unit(rewards - wage, gains)
        if not first and 1 / UNIT_TOLERANCE < before.unit / unit < UNIT_TOLERANCE:
            if offset == before.offset:
                return None
            unit = before.unit
        self.restore(HeadState(unit, offset=offset))
        ratio, ones = before.unit / unit, np.ones(s.atoms_per_action)
        moved = ones * (before.offset - offset) / unit
        return None if first else OutputMap(np.diag(ones) * np.float32(ratio), moved, noise=ratio)

    def metrics(self) -> dict[str, float]:
        return {}

    def state(self) -> HeadState:
        return HeadState(self.unit, offset=self.offset)

    def restore(self, state: HeadState) -> None:
        self.unit, self.offset = state.unit, state.offset
        self._per_unit[:], self._offset[:] = 1 / state.unit, state.offset


class Huber(Head):
    """Half the squared error up to 1, and linear beyond."""

    def loss(self, chosen: Array, target: Array) -> Array:
        slope = self.gradient(chosen, target)
        return (slope * (chosen - target - slope / 2))[:, 0]

    def gradient(self, chosen: Array, target: Array) -> Array:
        return (chosen - target).clip(-1, 1)


def typical_size(values: np.ndarray) -> float:
    """The median size of those that are not 0, but at least a hundredth of the largest."""
    sizes = abs(values[values != 0])
    return float(max(np.median(sizes), sizes.max() / 100)) if len(sizes) else 0.0


def value_unit(rewards: np.ndarray, returns: np.ndarray) -> float:
    """The reward that an output of 1 stands for.

    It is small beside typical rewards and returns, since Adam's noise is a fixed share of it.
    """
    reward = typical_size(rewards)
    return min(REWARDS_PER_UNIT * reward, (typical_size(returns) or reward) / UNITS_PER_RETURN)
