"""Keep the network from learning recorded data by heart.

Measurements that come back exactly, as a price history does, are a fixed sample. In learning they
are blurred by about the distance between neighbours in that sample, so that the network sees the
places in between too (vicinal risk minimisation, Chapelle et al. 2000).
"""

from typing import NamedTuple

import numpy as np

from dqn_cli.agent.replay import Batch, Draw
from dqn_cli.engines.base import Device
from dqn_cli.envs.memory import Memory

FEWEST_VALUES = 64  # of a column that is a measurement, and not a state of the agent
REPEATED = 0.1  # the share of a sample's different values that must come again
PROBES = 256  # rows whose nearest neighbour is looked for
NEIGHBOURS = 2  # the blur, over the distance to that neighbour


class Blur(NamedTuple):
    """Each column becomes `kept * x + offset + spread * noise`, of the same mean and variance."""

    kept: np.ndarray
    offset: np.ndarray
    spread: np.ndarray


class Blurring:
    """The noise comes from a table. The slot drawn before picks its row, so it needs no state."""

    def __init__(self, device: Device, rows: int, numbers: int, seed: int) -> None:
        self._device, self._seed = device, seed
        # Written in place, so that a CUDA graph sees them change.
        self._noise = device.zeros((rows, numbers), np.dtype("f4"))
        self._kept = device.put(np.ones(numbers, "f4"))
        self.state: Blur | None = None

    def restore(self, blur: Blur | None) -> None:
        self.state, self._kept[:], self._noise[:] = blur, 1, 0
        if blur:
            noise = np.random.default_rng(self._seed).standard_normal(self._noise.shape, np.float32)
            self._kept[:] = self._device.put(blur.kept)
            self._noise[:] = self._device.put(blur.offset + blur.spread * noise)

    def blur(self, batch: Batch, draw: Draw) -> None:
        rows = self._device.xp.roll(draw.frames, 1, 0) % len(self._noise)
        batch.observations["numbers"] *= self._kept
        batch.observations["numbers"] += self._device.take(self._noise, rows)


def blur_for(sample: np.ndarray, memory: Memory | None = None) -> Blur | None:
    """None, unless some of the columns are recorded. Their traces are blurred with them."""
    own = sample[:, : -memory.size] if memory else sample
    recorded = (own != own.round()).any(axis=0)
    recorded[recorded] = [_comes_again(column) for column in own.T[recorded]]
    if not (recorded.any() and _comes_again(own[:, recorded])):
        return None
    rows = np.unique(own[:, recorded], axis=0).astype(float)
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    probes, squares = np.linspace(0, len(rows) - 1, PROBES, dtype=int), (rows**2).sum(axis=1)
    distances = squares[probes, None] + squares - 2 * rows[probes] @ rows.T
    nearest = abs(np.median(np.partition(distances, 1, axis=1)[:, 1]))  # the first is itself
    noise = recorded * NEIGHBOURS * np.sqrt(nearest / rows.shape[1])  # in standard deviations
    if memory:
        noise = np.append(noise, memory.for_each_trace(noise))
    kept = 1 / np.sqrt(1 + noise**2)
    mean, std = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
    return Blur(*np.array([kept, (1 - kept) * mean, kept * noise * std], np.float32))


def _comes_again(rows: np.ndarray) -> bool:
    """Many must, since a start or a state of rest comes again in any simulation."""
    counts = np.unique(rows, axis=0 if rows.ndim > 1 else None, return_counts=True)[1]
    return len(counts) >= FEWEST_VALUES and bool((counts > 1).mean() >= REPEATED)
