"""How new each of the replay's observations is, by counts that noise cannot keep low.

With a little noise, no whole observation ever comes twice. So what is counted is the values of two
features at a time (as in the width of Lipovetzky and Geffner 2012), which are soon all seen. An
observation's bonus falls with the count of its rarest pair, and is 0 if the episode has only just
been there.
"""

import msgspec
import numpy as np

from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.agent.search.binning import CHUNK, Binning
from dqn_cli.envs.observations import Observations

TABLE_BITS = 20  # pairs are hashed into a table of counts with this many bits in its places
PAIRS = 256  # with more features than this allows, each is paired only with those next to it
DECAY = 0.3  # below the usual 1/2, so that moving on still pays where all has been seen before
LOOK_BACK = 100  # steps of the episode
MOST_AT_ONCE = 50_000  # slots that are counted when a bout begins
REPRICINGS = 200  # of the whole replay, in the time that it takes to fill


class NoveltyState(msgspec.Struct):
    counted: int
    repriced: int
    found: int
    episodes: int
    arrays: list[np.ndarray]


class Novelty:
    def __init__(self, replay: ReplayBuffer, memory_size: int, gamma: float) -> None:
        self._replay, self._binning = replay, Binning(replay, memory_size)
        self._horizon = np.float32(1 / (1 - gamma))
        self._counted = self._repriced = 0  # like the replay's `written`
        self.found = 0  # the states that had a pair of values never seen before
        self._episodes = 0  # that began in the counted slots
        self._counts = np.zeros(2**TABLE_BITS, np.int32)
        self._tried = np.zeros(2**TABLE_BITS, bool)  # by a hash of a state and an output
        self._rarest = np.zeros(replay.capacity, np.int32)  # each slot's place among the counts
        self._cells = np.zeros(replay.capacity, np.uint32)  # a hash of all its features
        self.bonuses = np.zeros(replay.capacity, np.float32)

        # The reward's sign is one more feature, so that a rare reward is sought again.
        width = self._binning.bins.shape[1] + 1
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
        for slots in replay.slots_since(first, CHUNK):
            self._count(slots)
        self._counted = replay.written
        if replay.written - self._repriced > len(replay) / REPRICINGS:
            self._repriced = replay.written
            self._price(slice(len(replay)), self.bonuses[: len(replay)] > 0)

    def untried(self, observations: Observations, outputs: int) -> np.ndarray:
        """[rows, outputs]: whether each has never been chosen in that row's state."""
        cells = self._hashed(self._binning.of_observations(observations))
        return ~self._tried[self._tries(cells, np.arange(outputs))]

    def leave_out_noise(self) -> None:
        """If the bins change, count afresh."""
        if self._binning.leave_out_noise():
            self._counts[:] = self._counted = self.found = self._episodes = 0

    def state(self) -> NoveltyState:
        return NoveltyState(
            self._counted, self._repriced, self.found, self._episodes, self._arrays()
        )

    def restore(self, state: NoveltyState) -> None:
        self._counted, self._repriced, self.found = state.counted, state.repriced, state.found
        self._episodes = state.episodes
        for own, saved in zip(self._arrays(), state.arrays, strict=True):
            own[:] = saved

    def _arrays(self) -> list[np.ndarray]:
        by_slot = self._rarest, self._cells, self.bonuses
        return [self._binning.bins, self._counts, self._tried, *by_slot]

    def _count(self, slots: np.ndarray) -> None:
        columns, (own, other, start) = self._replay.columns, self._salts
        values = self._binning.of_slots(slots)
        self._cells[slots] = cells = self._hashed(values)
        before = self._cells[self._replay.before(slots)]
        taken = self._tries(before, columns["action"][slots].reshape(len(slots), -1))
        self._tried[taken[columns["back"][slots] > 0]] = True

        signs = np.sign(columns["reward"][slots]).astype(np.int32)
        values = np.column_stack([values, signs]).view(np.uint32)
        hashes = values[:, None] * own + values[:, self._partners] * other + start
        places = (hashes >> (32 - TABLE_BITS)).reshape(len(slots), -1).astype(np.intp)
        counts = self._counts[places]
        self._rarest[slots] = places[np.arange(len(slots)), counts.argmin(axis=1)]
        self.found += len(np.unique(cells[counts.min(axis=1) == 0]))
        self._episodes += int(np.count_nonzero(columns["back"][slots] == 0))
        np.add.at(self._counts, places, np.int32(1))
        self._price(slots, self._is_first_visit(slots))

    def _is_first_visit(self, slots: np.ndarray) -> np.ndarray:
        cells, first = self._cells[slots], np.ones(len(slots), bool)
        for _ in range(LOOK_BACK):
            slots = self._replay.before(slots)
            first &= self._cells[slots] != cells
        return first

    def _price(self, slots: np.ndarray | slice, earns: np.ndarray) -> None:
        counts = self._counts[self._rarest[slots]].astype(np.float32)
        # A terminal step earns as if it were repeated for ever, or search would shun every goal.
        # But the more of the episodes end there, the less, or a sure reward would hold it captive.
        for_ever = np.maximum(1, self._horizon * (1 - counts / max(self._episodes, 1)))
        repeats = np.where(self._replay.columns["terminated"][slots], for_ever, 1)
        self.bonuses[slots] = earns * repeats * np.maximum(counts, 1) ** -DECAY

    def _tries(self, cells: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return ((cells[:, None] >> (32 - TABLE_BITS)) + outputs) % len(self._tried)

    def _hashed(self, values: np.ndarray) -> np.ndarray:
        return (values.view(np.uint32) * self._salts[0, 0, :-1]).sum(axis=1, dtype=np.uint32)
