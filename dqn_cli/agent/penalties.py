"""Learn a huge penalty as a moderate one, and as a toll on the steps that risk it.

Taken as it is, it would set the scale of all values, and drown the ordinary rewards. Only clipped,
it would make a bad gamble look good. So what clipping takes off is shared among the steps that are
like those which met it, up to a toll that outweighs any ordinary reward.
"""

import logging
from typing import NamedTuple

import numpy as np

from dqn_cli.agent.hazards import Region, find_regions, telling_columns
from dqn_cli.agent.replay import ReplayBuffer

log = logging.getLogger(__name__)

HUGE = 10  # times what ordinary rewards can add up to
FLOOR, HIGHEST_TOLL = 4, 2.5  # times that sum, and times the largest ordinary reward
HORIZONS = 100, 1000  # the fewest and the most steps over which rewards are taken to add up
ORDINARY_SHARE = 0.1  # of the rewards other than 0, at least
RARE = 0.25  # penalties an episode
FEWEST_SIGHTINGS = 3  # fewer say nothing of where they happen
SAMPLE, MOST_SIGHTINGS, CHUNK = 4096, 512, 1024  # rows


class Pricing(NamedTuple):
    floor: float  # rewards below it are huge penalties
    relief: float  # what lifts the mildest of those to the floor
    columns: np.ndarray  # those of a situation that the regions are about
    tolls: list[tuple[Region, float]]


class Penalties:
    """Keeps the rewards that the replay hands out in step with those that it was given."""

    def __init__(self, replay: ReplayBuffer) -> None:
        self._replay = replay
        self.pricing: Pricing | None = None
        self._priced = 0  # counted like the replay's `written`

    def fit(self) -> None:
        """Price the replay's penalties anew. Once avoided, they keep the price that they had."""
        replay, before = self._replay, self.pricing
        rewards = replay.columns["reward"][: len(replay)]
        horizon = float(np.clip(1 / max(1 - replay.gamma, 1e-9), *HORIZONS))
        ordinary = largest_ordinary(rewards, HUGE * horizon)
        floor = -FLOOR * horizon * (ordinary or 0)
        huge = np.flatnonzero(rewards < floor)
        if ordinary and self._may_clip(rewards[huge], floor):
            if len(huge) >= FEWEST_SIGHTINGS:
                tolls = self._tolls(huge, floor, HIGHEST_TOLL * ordinary)
            else:
                tolls = (before.columns, before.tolls) if before else (np.zeros(0, int), [])
            self.restore(Pricing(floor, floor - float(rewards[huge].max()), *tolls))
            if not before:
                log.warning(
                    f"A reward of {rewards.min():g} would drown the others, so it is learnt as a "
                    "risk to avoid. --no-price-penalties takes it as it is."
                )
        elif before and (rewards < before.floor).any():  # they are no longer of that sort
            self.restore(None)

    def restore(self, pricing: Pricing | None) -> None:
        self.pricing, self._priced = pricing, 0
        self._replay.keep_rewards_apart(pricing is not None)
        self.catch_up()

    def catch_up(self) -> None:
        """Price the steps that are new."""
        if not self.pricing:
            return
        replay, (floor, relief, columns, tolls) = self._replay, self.pricing
        for slots in replay.slots_since(self._priced, CHUNK):
            rewards = replay.columns["reward"][slots]
            huge = rewards < floor
            rewards[huge] = (rewards[huge].astype(float) + relief).clip(2 * floor, floor)
            situations = replay.situations(slots)[:, columns] if tolls else np.empty(0)
            for region, toll in tolls:
                rewards[region.holds(situations)] -= toll
            replay.rewards_to_learn[slots] = rewards
        self._priced = replay.written

    def _may_clip(self, penalties: np.ndarray, floor: float) -> bool:
        """A cost that most episodes have, in very different sizes, is the task itself."""
        episodes = np.count_nonzero(self._replay.columns["back"][: len(self._replay)] == 0)
        return bool(np.ptp(penalties) <= -floor or len(penalties) < RARE * episodes)

    def _tolls(
        self, huge: np.ndarray, floor: float, most: float
    ) -> tuple[np.ndarray, list[tuple[Region, float]]]:
        replay, rng = self._replay, np.random.default_rng(self._replay.written)
        steps = np.flatnonzero(replay.columns["back"][: len(replay)] > 0)
        seen = rng.permutation(huge)[:MOST_SIGHTINGS]
        events, sample = replay.situations(seen), replay.situations(rng.choice(steps, SAMPLE))
        columns = telling_columns(events, sample)
        events, sample = events[:, columns], sample[:, columns]
        excess = (floor - replay.columns["reward"][seen].astype(float)) * len(huge) / len(seen)
        tolls = []
        for region in find_regions(events, sample):
            if np.count_nonzero(inside := region.holds(events)) >= FEWEST_SIGHTINGS:
                visits = max(1, int(region.holds(sample).sum())) * len(steps) / SAMPLE
                tolls.append((region, min(most, float(excess[inside].sum() / visits))))
        return columns, tolls


def largest_ordinary(rewards: np.ndarray, gap: float) -> float | None:
    """The size of the largest other reward, if some penalties are `gap` times as large."""
    sizes = np.sort(abs(rewards[rewards != 0]))
    sizes = sizes[int(ORDINARY_SHARE * len(sizes)) :]
    below_a_gap = sizes[:-1][sizes[1:] / gap > sizes[:-1]]
    return next(iter(below_a_gap[below_a_gap >= rewards.max(initial=0)].tolist()), None)
