"""Turn an observation into a row of small whole numbers, by which search tells states apart."""

import numpy as np

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.agent.search.noise import find_noise
from dqn_cli.envs.observations import Observations
from dqn_cli.envs.shrinking import bounded, coarse, folded

MOST_NUMBERS = 2048
BINS = 8  # across the range that a feature had when search began
MOST_LEVELS = 128  # a feature that moves in so few even steps has a bin for each
FARTHEST_BIN = 256  # so that a number that grows for ever stops being news
SAMPLE, CHUNK = 4096, 256  # slots


class Binning:
    def __init__(self, replay: ReplayBuffer, memory_size: int) -> None:
        """The last `memory_size` numbers are left out: with its past, every step is new."""
        self._replay, self._numbers = replay, slice(-memory_size or None)
        drawn = np.random.default_rng(0).integers(len(replay), size=SAMPLE)
        self.bins = bins_for(self._stored(drawn))
        if "indices" in replay.observations:  # they come first, and each value has its own bin
            self.bins[:, : replay.observations["indices"].shape[1]] = [[0], [1], [np.inf]]

    def of_slots(self, slots: np.ndarray) -> np.ndarray:
        return self._binned(self._stored(slots))

    def of_observations(self, observations: Observations) -> np.ndarray:
        return self._binned(self._features(observations))

    def leave_out_noise(self) -> bool:
        """Whether there is more of it. The latest steps show noise best if it draws search."""
        replay, farthest = self._replay, self.bins[2]
        latest = np.arange(replay.written - min(SAMPLE, len(replay) // 2), replay.written)
        slots = latest % replay.capacity
        before = self._stored(replay.before(slots))
        actions = replay.columns["action"][slots].reshape(len(slots), -1).sum(axis=1, dtype=int)
        noisy = find_noise(before, actions, self._stored(slots)) & (farthest > 0)
        farthest[noisy] = 0
        return bool(noisy.any())

    def _binned(self, features: np.ndarray) -> np.ndarray:
        start, width, farthest = self.bins
        return np.rint((features - start) / width).clip(-farthest, farthest).astype(np.int32)

    def _stored(self, slots: np.ndarray) -> np.ndarray:
        starts = range(0, len(slots), CHUNK)  # large observations are not copied all at once
        chunks = (self._replay.seen_at(slots[start : start + CHUNK]) for start in starts)
        return np.vstack([*map(self._features, chunks)])

    def _features(self, observations: Observations) -> np.ndarray:
        parts = []
        for name in sorted(observations.keys() - {"mask"}, key=lambda x: (x != "indices", x)):
            rows = bounded(np, observations[name])
            if name == "numbers":
                rows = folded(np, rows[:, self._numbers], MOST_NUMBERS)
            parts.append(coarse(rows) if rows.ndim > 2 else rows)
        return np.hstack(parts)


def bins_for(sample: np.ndarray) -> np.ndarray:
    """For each column, where its bin 0 lies, how wide a bin is, and the number of the farthest."""
    ordered = np.sort(sample, axis=0)
    lowest, spread, gaps = ordered[0], ordered[-1] - ordered[0], np.diff(ordered, axis=0)
    least_gap = np.where(gaps > 0, gaps, np.inf).min(axis=0)
    width = np.where(spread <= MOST_LEVELS * least_gap, least_gap, spread / BINS)
    width[spread == 0] = 1
    return np.array([lowest, width, np.full_like(width, FARTHEST_BIN)], np.float32)
