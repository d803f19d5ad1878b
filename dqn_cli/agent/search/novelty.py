"""How new each of the replay's observations is, by counts that noise cannot keep low.

With a little noise, no whole observation ever comes twice. So what is counted is the values of two
features at a time (as in the width of Lipovetzky and Geffner 2012), which are soon all seen. An
observation's bonus falls with the count of its rarest pair, and is 0 if the episode has only just
been there. Features that turn out to be pure noise are left out.
"""

import msgspec
import numpy as np

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.agent.search.noise import find_noise
from dqn_cli.envs.memory import LARGEST
from dqn_cli.envs.observations import Observations
from dqn_cli.envs.shrinking import coarse, folded

TABLE_BITS = 20  # pairs are hashed into a table of counts with this many bits in its places
PAIRS = 256  # with more features than this allows, each is paired only with those next to it
MOST_NUMBERS = 2048
BINS = 8  # across the range that a feature had when search began
MOST_LEVELS = 128  # a feature that moves in so few even steps has a bin for each
FARTHEST_BIN = 256  # so that a number that grows for ever stops being news
DECAY = 0.3  # below the usual 1/2, so that moving on still pays where all has been seen before
LOOK_BACK = 100  # steps of the episode
MOST_AT_ONCE, CHUNK, SAMPLE = 50_000, 256, 4096  # slots
REPRICINGS = 200  # of the whole replay, in the time that it takes to fill


class NoveltyState(msgspec.Struct):
    counted: int
    repriced: int
    found: int
    bins: np.ndarray
    counts: np.ndarray
    tried: np.ndarray
    rarest: np.ndarray
    cells: np.ndarray
    bonuses: np.ndarray


class Novelty:
    def __init__(self, replay: ReplayBuffer, memory_size: int, gamma: float) -> None:
        """The last `memory_size` numbers are left out: with its past, every step is new."""
        self._replay, self._numbers = replay, slice(-memory_size or None)
        self._horizon = np.float32(1 / (1 - gamma))
        self._counted = self._repriced = 0  # like the replay's `written`
        self.found = 0  # the states that had a pair of values never seen before
        self._counts = np.zeros(2**TABLE_BITS, np.int32)
        self._tried = np.zeros(2**TABLE_BITS, bool)  # by a hash of a state and an output
        self._rarest = np.zeros(replay.capacity, np.int32)  # each slot's place among the counts
        self._cells = np.zeros(replay.capacity, np.uint32)  # a hash of all its features
        self.bonuses = np.zeros(replay.capacity, np.float32)

        drawn = np.random.default_rng(0).integers(len(replay), size=SAMPLE)
        self._bins = bins_for(self._features(drawn))
        if "indices" in replay.observations:  # they come first, and each value has its own bin
            self._bins[:, : replay.observations["indices"].shape[1]] = [[0], [1], [np.inf]]
        width = self._bins.shape[1] + 1  # the reward's sign counts too, so a rare one is sought
        distances = 1 + np.arange(max(1, min(width // 2, PAIRS // width)))
        self._partners = (np.arange(width) + distances[:, None]) % width
        rng = np.random.default_rng(0)
        self._salts = rng.integers(2**32, size=(3, *self._partners.shape), dtype=np.uint32) | 1

    def catch_up(self) -> None:
        """Count the new slots. Now and then, lower the older bonuses as their counts have grown."""
        replay = self._replay
        first = max(self._counted, replay.written - min(len(replay), MOST_AT_ONCE))
        if first > self._counted:  # the older slots hold steps that were never counted
            self.bonuses[:] = 0
        for start in range(first, replay.written, CHUNK):
            self._count(np.arange(start, min(start + CHUNK, replay.written)) % replay.capacity)
        self._counted = replay.written
        if replay.written - self._repriced > len(replay) / REPRICINGS:
            self._repriced = replay.written
            self._price(slice(len(replay)), self.bonuses[: len(replay)] > 0)

    def untried(self, observations: Observations, outputs: int) -> np.ndarray:
        """[rows, outputs]: whether each has never been chosen in that row's state."""
        cells = self._hashed(self._binned(self._flattened(observations)))
        return ~self._tried[self._tries(cells, np.arange(outputs))]

    def leave_out_noise(self) -> None:
        """Look at the latest steps, where noise shows if it draws search. If so, count afresh."""
        replay = self._replay
        slots = np.arange(replay.written - min(SAMPLE, len(replay) // 2), replay.written)
        slots = slots % replay.capacity
        back, actions = (replay.columns[name][slots] for name in ("back", "action"))
        before, after = self._features((slots - back) % replay.capacity), self._features(slots)
        farthest = self._bins[2]
        noisy = find_noise(before, actions.reshape(len(slots), -1).sum(axis=1, dtype=int), after)
        if farthest[noisy].any():
            farthest[noisy] = self._counts[:] = self._counted = self.found = 0

    def state(self) -> NoveltyState:
        arrays = self._bins, self._counts, self._tried, self._rarest, self._cells, self.bonuses
        return NoveltyState(self._counted, self._repriced, self.found, *arrays)

    def restore(self, state: NoveltyState) -> None:
        self._counted, self._repriced, self.found = state.counted, state.repriced, state.found
        self._bins[:], self._counts[:], self._rarest[:] = state.bins, state.counts, state.rarest
        self._tried[:], self._cells[:], self.bonuses[:] = state.tried, state.cells, state.bonuses

    def _count(self, slots: np.ndarray) -> None:
        columns, (own, other, start) = self._replay.columns, self._salts
        values = self._binned(self._features(slots))
        self._cells[slots] = cells = self._hashed(values)
        before = self._cells[(slots - columns["back"][slots]) % len(self._cells)]
        taken = self._tries(before, columns["action"][slots].reshape(len(slots), -1))
        self._tried[taken[columns["back"][slots] > 0]] = True

        values = np.column_stack(
            [values, np.sign(columns["reward"][slots]).astype("i4").view("u4")]
        )
        hashes = values[:, None] * own + values[:, self._partners] * other + start
        places = (hashes >> (32 - TABLE_BITS)).reshape(len(slots), -1).astype(np.intp)
        counts = self._counts[places]
        self._rarest[slots] = places[np.arange(len(slots)), counts.argmin(axis=1)]
        self.found += len(np.unique(cells[counts.min(axis=1) == 0]))
        np.add.at(self._counts, places, np.int32(1))
        self._price(slots, self._is_first_visit(slots))

    def _is_first_visit(self, slots: np.ndarray) -> np.ndarray:
        back, cells = self._replay.columns["back"], self._cells[slots]
        first = np.ones(len(slots), bool)
        for _ in range(LOOK_BACK):
            slots = (slots - back[slots]) % len(back)
            first &= self._cells[slots] != cells
        return first

    def _price(self, slots: np.ndarray | slice, earns: np.ndarray) -> None:
        counts = self._counts[self._rarest[slots]].astype(np.float32)
        # A terminal step earns as if it were repeated for ever, or search would shun every goal.
        repeats = np.where(self._replay.columns["terminated"][slots], self._horizon, np.float32(1))
        self.bonuses[slots] = earns * repeats * np.maximum(counts, 1) ** -DECAY

    def _tries(self, cells: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return ((cells[:, None] >> (32 - TABLE_BITS)) + outputs) % len(self._tried)

    def _hashed(self, values: np.ndarray) -> np.ndarray:
        return (values * self._salts[0, 0, :-1]).sum(axis=1, dtype=np.uint32)

    def _binned(self, features: np.ndarray) -> np.ndarray:
        start, width, farthest = self._bins
        return np.rint((features - start) / width).clip(-farthest, farthest).astype("i4").view("u4")

    def _features(self, slots: np.ndarray) -> np.ndarray:
        fields, device, chunks = self._replay.observations, self._replay.device, []
        for start in range(0, len(slots), CHUNK):  # large observations are not copied all at once
            rows = device.put(slots[start : start + CHUNK])
            seen = {name: device.get(device.take(x, rows)) for name, x in fields.items()}
            chunks.append(self._flattened(seen))
        return np.vstack(chunks)

    def _flattened(self, observations: Observations) -> np.ndarray:
        parts = []
        for name in sorted(observations.keys() - {"mask"}, key=lambda x: (x != "indices", x)):
            rows = observations[name].astype(np.float32).clip(-LARGEST, LARGEST)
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
