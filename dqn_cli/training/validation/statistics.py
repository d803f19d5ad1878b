"""What episodes say about policies, as pure functions. docs/validation.md has their error rates.

Every policy is validated on the same seeds in the same order, so two are compared episode by
episode, which cancels the luck of an easy or a hard start.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import msgspec
import numpy as np

from dqn_cli.inference.intervals import standard_error, student_t

FIRST_ROUND, FEW = 4, 16  # episodes: the fewest that are played, and the fewest to go by
FEWEST_TO_SOLVE, MOST_TO_SOLVE = 64, 128  # fewer would often miss one failure in twenty
FRESH_EPISODES = 100  # thresholds are means over this many episodes
SURE, PROVEN = 2.0, 2.5  # standard errors; more for the goal, since many policies get a try
DISASTER = 50  # typical returns, by which a disaster falls short of the median
SIGHTINGS = 5  # episodes in which so many disasters were due, and none came, rule them out
NEGLIGIBLE = 0.1  # a gain of this share of the spread between episodes
NOTICEABLE = 0.02  # a gain of this share of all that a run has gained
FEWEST_FOR_TREND = 4  # evaluations
ALIKE = 0.9  # two policies play alike if this share of their returns are exactly the same

Numbers = TypeVar("Numbers", float, np.ndarray)


class Scorecard(msgspec.Struct, frozen=True):
    """The episodes of the policy from one step."""

    steps: int
    returns: list[float] = []
    scores: list[float | None] = []  # what `best_by` names; None where an episode lacks it

    def __len__(self) -> int:
        return len(self.returns)

    def first(self, count: int) -> "Scorecard":
        return Scorecard(self.steps, self.returns[:count], self.scores[:count])


# Which policy is better


def lead(card: Scorecard, other: Scorecard) -> tuple[float, float]:
    """By how much a policy scores above another, and the standard error of that."""
    shared = min(len(card), len(other))
    missing, other_missing = (c.scores[:shared].count(None) for c in (card, other))
    if missing != other_missing:  # a missing number never wins
        return math.copysign(math.inf, other_missing - missing), 0.0
    ours, theirs = (np.array(c.scores, float) for c in (card, other))
    if np.isfinite(ours[:shared] - theirs[:shared]).sum() < 2:
        ours, theirs = np.array(card.returns), np.array(other.returns)
    # A disaster counts against its policy even on a seed that the other has not played.
    our_losses, their_losses = disaster_losses(ours), disaster_losses(theirs)
    leads = (ours + our_losses)[:shared] - (theirs + their_losses)[:shared]
    parts = leads[np.isfinite(leads)], -our_losses, their_losses
    return float(sum(map(np.mean, parts))), math.hypot(*map(standard_error, parts))


def is_as_good(card: Scorecard, other: Scorecard) -> bool:
    """Whether its lead makes up for having played less. Of two equals, it is the one to keep."""
    if len(card) < min(len(other), FEW):
        return False
    ahead, error = lead(card, other)
    # A mean less one standard error ranks them: this is the difference between the two errors.
    shared = min(len(card), len(other))
    handicap = error * (math.sqrt(shared / len(card)) - math.sqrt(shared / len(other)))
    return ahead > handicap if len(card) < len(other) else ahead >= handicap


def surely_leads(card: Scorecard, other: Scorecard) -> bool:
    ahead, error = lead(card, other)
    return min(len(card), len(other)) >= FEW and ahead > SURE * error


def leaps(card: Scorecard, other: Scorecard, spreads: float = 2 * NEGLIGIBLE) -> bool:
    """Whether it is surely ahead, and by this many times the spread between episodes."""
    if (shared := min(len(card), len(other))) < FIRST_ROUND:
        return False
    ahead, error = lead(card, other)
    return ahead > max(1.5 * student_t(shared - 1) * error, spreads * spread(error, shared))


def surely_above(returns: Sequence[float], others: Sequence[float]) -> bool:
    """Whether the one mean is the higher, on episodes that need not be the same."""
    if min(len(returns), len(others)) < FIRST_ROUND:
        return False
    error = math.hypot(standard_error(returns), standard_error(others))
    return bool(np.mean(returns) - np.mean(others) > SURE * error)


def surely_wins(returns: Sequence[float], others: Sequence[float]) -> bool:
    """Whether it is ahead on the episodes of the others, in the mean or in most of them."""
    leads = np.subtract(returns[: len(others)], others)
    in_most = np.sign(leads).sum() >= SURE * math.sqrt(np.count_nonzero(leads))
    return bool(leads.mean() > 0 and (in_most or leads.mean() > SURE * standard_error(leads)))


# Whether a policy solves the task


def clears(returns: Sequence[float], goal: float, played: float, fresh: float) -> bool:
    """Whether such returns, over `played` episodes, promise the goal over `fresh` new ones."""
    margin = PROVEN * np.std(returns, ddof=1) * math.sqrt(1 / played + 1 / fresh)
    return bool(np.mean(returns) - margin >= goal)


def reaches(returns: Sequence[float], goal: float) -> bool:
    """Whether the expected return is surely the goal or more."""
    return len(returns) >= FEWEST_TO_SOLVE and clears(returns, goal, len(returns), math.inf)


def reaches_amply(returns: Sequence[float], goal: float) -> bool:
    """Whether it does so by a margin that the next hundred episodes would show too."""
    return len(returns) >= FEWEST_TO_SOLVE and clears(returns, goal, len(returns), FRESH_EPISODES)


def may_reach(returns: Sequence[float], goal: float) -> bool:
    """Whether many episodes still leave it open that the expected return is the goal or more."""
    is_many = len(returns) >= FEWEST_TO_SOLVE
    return is_many and bool(np.mean(returns) + SURE * standard_error(returns) >= goal)


def may_reach_amply(returns: Sequence[float], goal: float) -> bool:
    """Whether more episodes stand a fair chance of showing that."""
    if (played := len(returns)) == FIRST_ROUND:
        return bool(np.mean(returns) >= goal)
    # The bar rises towards the final one, so that a near miss is dropped early.
    fresh = 2 * FRESH_EPISODES if played < FEW else FRESH_EPISODES
    hopeful = clears(returns, goal, math.inf if played <= FEW else MOST_TO_SOLVE, fresh)
    return hopeful and played < MOST_TO_SOLVE and not reaches_amply(returns, goal)


def episodes_to_reach(returns: Sequence[float], goal: float) -> float:
    """How many new episodes such a policy needs to show that it reaches the goal, if it may."""
    if reaches_amply(returns, goal):
        return 0
    surplus, deviation = np.mean(returns) - goal, np.std(returns, ddof=1)
    if surplus <= 0:
        return 0 if surplus or deviation else FEWEST_TO_SOLVE
    return max(FEWEST_TO_SOLVE, (2 * PROVEN * deviation / surplus) ** 2)


# Rare disasters


def disaster_losses(returns: np.ndarray) -> np.ndarray:
    """How far each episode fell below the median if it was a disaster, and 0 if it was not."""
    known = returns[np.isfinite(returns)]
    if not len(known) or known.min() == known.max():
        return np.zeros(len(returns))
    median = _median(known)
    typical = max(abs(median), -_median(-abs(known)))
    return np.where(median - returns > DISASTER * typical, median - returns, 0)


def has_disaster(card: Scorecard) -> bool:
    return bool(disaster_losses(np.array(card.returns)).any())


class Disasters(msgspec.Struct, frozen=True):
    """A tally over all of training's episodes, each judged among the hundred that follow it."""

    episodes: int = 0
    count: int = 0
    loss: float = 0
    latest: list[float] = []  # returns that are not in the tally yet

    def plus(self, returns: list[float]) -> "Disasters":
        tally, latest, start = self, self.latest + returns, 0
        while len(latest) - start >= 200:
            tally, start = tally._counting(latest[start : start + 200], 100), start + 100
        return msgspec.structs.replace(tally, latest=latest[start:])

    def total(self) -> "Disasters":
        return self._counting(self.latest, len(self.latest))

    def episodes_to_rule_out(self) -> float:
        """How many clean episodes show that a policy is freer of disasters than training was."""
        tally = self.total()
        return SIGHTINGS * tally.episodes / tally.count if tally.count else 0

    def hidden_cost(self, returns: Sequence[float]) -> float:
        """What disasters may take off the mean of a policy whose episodes were too few to tell."""
        if len(returns) >= self.episodes_to_rule_out():
            return 0.0
        tally = self.total()
        return max(0.0, tally.loss / tally.episodes - disaster_losses(np.array(returns)).mean())

    def _counting(self, returns: list[float], count: int) -> "Disasters":
        losses = disaster_losses(np.array(returns))[:count]
        found, loss = int(np.count_nonzero(losses)), float(losses.sum())
        return Disasters(self.episodes + count, self.count + found, self.loss + loss)


# Whether a run has stalled


class Trend(NamedTuple):
    """The median of the slopes between all pairs (Theil and Sen), which ignores a collapse."""

    gain: float  # from the first evaluation to the last
    error: float  # of that
    noise: float  # the spread between episodes
    leads: np.ndarray  # of each evaluation over each earlier one

    @classmethod
    def through(cls, cards: Sequence[Scorecard]) -> "Trend":
        pairs = list(itertools.combinations(cards, 2))
        leads, errors = np.array([lead(later, earlier) for earlier, later in pairs]).T
        gaps, shared = np.array([(b.steps - a.steps, min(len(a), len(b))) for a, b in pairs]).T
        gain = _median(leads / gaps) * (cards[-1].steps - cards[0].steps)
        noise = _median(spread(errors, shared))
        return cls(gain, noise * math.sqrt(12 / (len(cards) * _median(shared))), noise, leads)


def is_flat(cards: Sequence[Scorecard]) -> bool:
    """Whether the trend through these evaluations is too slight to train on for."""
    if len(cards) < FEWEST_FOR_TREND:
        return False
    gain, error, noise, leads = Trend.through(cards)
    is_steady = np.mean(leads > 0) >= 0.9  # such gains count, however small
    return bool(not is_steady and gain + error <= NEGLIGIBLE * noise)


def plays_alike(card: Scorecard, other: Scorecard) -> bool:
    shared = min(len(card), len(other))
    return bool(np.equal(card.returns[:shared], other.returns[:shared]).mean() >= ALIKE)


def is_rising(history: Sequence[Scorecard]) -> bool:
    """Whether the run's second half shows a sure gain, and one that is worth having."""
    if len(history) < FEWEST_FOR_TREND:
        return False
    second_half = [card for card in history if 2 * card.steps >= history[-1].steps]
    cards = max(second_half, history[-FEWEST_FOR_TREND:], key=len)
    (gain, error, _, leads), n = Trend.through(cards), len(cards)
    by_chance = math.sqrt(n * (n - 1) * (2 * n + 5) / 18)  # the test of Mann and Kendall
    in_all, _ = lead(history[-1], history[0])
    is_steady = np.sign(leads).sum() >= SURE * by_chance
    return bool(is_steady and gain > max(SURE * error, NOTICEABLE * in_all))


# Plain statistics


def spread(error: Numbers, shared: Numbers) -> Numbers:
    """One policy's standard deviation between episodes, from the standard error of a lead."""
    return error * (shared / 2) ** 0.5


def _median(values: np.ndarray) -> float:
    """The upper one of two in the middle, which a disaster in one of them leaves alone."""
    return float(np.sort(values)[len(values) // 2])
