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
UNIT_TOLERANCE = 4  # the factor by which a unit may be off before it changes


class Experience(Protocol):
    """What a head may fit its scale to."""

    def rewards(self) -> np.ndarray: ...
    def returns(self) -> np.ndarray: ...
    def outputs(self) -> np.ndarray: ...


class HeadState(NamedTuple):
    """What gives a network's outputs their meaning."""

    unit: float  # the reward that an output of 1 stands for
    support: tuple[float, float] | None = None  # the outer atoms of a categorical head


class Head:
    """The expected return, with the squared error (Mnih et al. 2015).

    It predicts in a `unit` of reward, which keeps the outputs small whatever the task pays.
    """

    def __init__(self, settings: Settings, device: Device) -> None:
        self.xp: Any = device.xp
        self._settings, self._device = settings, device
        self.unit = 1.0
        self._per_unit = device.put(np.ones(1, np.float32))  # an array, which a CUDA graph can see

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

    def in_units(self, rewards: Array) -> Array:
        return rewards * self._per_unit

    def fit_scale(self, experience: Experience, first: bool) -> OutputMap | None:
        """Choose the unit. Returns the change that keeps what was learnt, as in PopArt."""
        if not self._settings.scale_values:
            return None
        unit = value_unit(experience.rewards(), experience.returns())
        ratio = self.unit / unit
        if not first and 1 / UNIT_TOLERANCE < ratio < UNIT_TOLERANCE:
            return None
        self.restore(HeadState(unit))
        same_atoms = np.eye(self._settings.atoms_per_action)
        change = OutputMap(same_atoms * np.float32(ratio), np.zeros(len(same_atoms)), noise=ratio)
        return None if first else change

    def metrics(self) -> dict[str, float]:
        return {}

    def state(self) -> HeadState:
        return HeadState(self.unit)

    def restore(self, state: HeadState) -> None:
        self.unit = state.unit
        self._per_unit[:] = 1 / state.unit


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
