"""The head of QR-DQN."""

import numpy as np

from dqn_cli.agent.heads.scalar import Head
from dqn_cli.engines.base import Device
from dqn_cli.envs.observations import Array
from dqn_cli.settings import Settings


class Quantile(Head):
    """Quantiles of the return, with the quantile Huber loss, κ = 1 (Dabney et al. 2018, eq. 10)."""

    def __init__(self, settings: Settings, device: Device) -> None:
        super().__init__(settings, device)
        atoms = settings.atoms
        self._levels = device.put((np.arange(atoms, dtype=np.float32) + 0.5) / atoms)
        self._work: dict[tuple[int, ...], Array] = {}

    def values(self, beliefs: Array) -> Array:
        return beliefs.mean(axis=-1)

    def loss(self, chosen: Array, target: Array) -> Array:
        excess = chosen[:, None, :] - target[:, :, None]  # [batch, target atom, own atom]
        slope = excess.clip(-1, 1)
        weight = self.xp.where(excess > 0, 1 - self._levels, self._levels)
        return (weight * slope * (excess - slope / 2)).mean(axis=1).sum(axis=1)

    def gradient(self, chosen: Array, target: Array) -> Array:
        # Arrays this large, if made anew each time, go back to the system and are slow to get.
        shape = len(chosen), len(self._levels), len(self._levels)
        if shape not in self._work:
            self._work[shape] = self._device.zeros((2, *shape), np.dtype(np.float32))
        excess, clipped = self._work[shape]
        self.xp.subtract(chosen[:, None, :], target[:, :, None], out=excess)
        above = self.xp.clip(excess, 0, 1, out=clipped).mean(axis=1)
        below = self.xp.clip(excess, -1, 0, out=excess).mean(axis=1)
        return (1 - self._levels) * above + self._levels * below

    def error(self, chosen: Array, target: Array) -> Array:
        return self.loss(chosen, target)
