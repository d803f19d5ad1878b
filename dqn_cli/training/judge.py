"""Decide, from as few greedy episodes as will do, which policy is best and whether it solves.

Every evaluation plays the same seeds in the same order, so two policies are compared episode by
episode. It plays in rounds of growing size, and stops when more episodes would change nothing.
"""

import math
from collections.abc import Callable

import msgspec
import numpy as np

from dqn_cli.envs.episodes import Episode
from dqn_cli.errors import InputError, did_you_mean
from dqn_cli.evaluate import mean_infos
from dqn_cli.settings import Settings

FIRST_ROUND, FEW, MOST_EPISODES = 4, 16, 4096
FEWEST_TO_SOLVE, MOST_TO_SOLVE = 64, 128  # fewer would often miss one failure in twenty
FRESH_EPISODES = 100  # "solved" promises the goal as the mean of this many new episodes
SURE, PROVEN = 2.0, 2.5  # standard errors; more for the goal, since many policies get a try
PLAY_SHARE = 0.3  # evaluation steps per training step, unless the goal is in sight
NEVER = 1e18

Play = Callable[[range], list[Episode]]  # from the episodes' numbers


class Trial(msgspec.Struct):
    """One policy's episodes."""

    steps: int
    returns: list[float] = []
    scores: list[float] = []  # what `best_by` names

    def __len__(self) -> int:
        return len(self.returns)

    def plus(self, episodes: list[Episode], best_by: str) -> "Trial":
        returns = [episode.total_reward for episode in episodes]
        return Trial(self.steps, self.returns + returns, self.scores + _scores(episodes, best_by))

    def lead_over(self, other: "Trial") -> tuple[float, float]:
        """The mean lead in score over the seeds that both played, and its standard error."""
        shared = min(len(self), len(other))
        leads = np.subtract(self.scores[:shared], other.scores[:shared])
        return float(leads.mean()), float(leads.std(ddof=1)) / math.sqrt(shared)

    def surely_beats(self, other: "Trial", fewest: int = FEW) -> bool:
        lead, error = self.lead_over(other)
        return min(len(self), len(other)) >= fewest and lead > SURE * error

    def challenges(self, other: "Trial", final: bool) -> bool:
        """Whether it has too few episodes to unseat `other`, and deserves more at any cost."""
        if len(self) >= len(other) or self.surely_beats(other):
            return False
        return self.lead_over(other)[0] >= 0 if final else self.surely_beats(other, FIRST_ROUND)

    def is_as_good_as(self, other: "Trial", goal: float | None) -> bool:
        """A solution beats what is none. Of two equals, the later has the better values."""
        if goal is not None and self.proves(goal) != other.proves(goal):
            return self.proves(goal)
        return self.lead_over(other)[0] >= 0

    def clears(self, goal: float, played: float, fresh: float = FRESH_EPISODES) -> bool:
        """Whether such returns, over `played` episodes, promise the goal over `fresh` new ones."""
        margin = PROVEN * np.std(self.returns, ddof=1) * math.sqrt(1 / played + 1 / fresh)
        return bool(np.mean(self.returns) - margin >= goal)

    def proves(self, goal: float, fresh: float = FRESH_EPISODES) -> bool:
        return len(self) >= FEWEST_TO_SOLVE and self.clears(goal, len(self), fresh)

    def reaches(self, goal: float) -> bool:
        """Whether the expected return is surely the goal or more."""
        return self.proves(goal, fresh=math.inf)

    def may_prove(self, goal: float) -> bool:
        """Whether more episodes stand a fair chance of proving the goal."""
        if len(self) == FIRST_ROUND:
            return bool(np.mean(self.returns) >= goal)
        # The bar rises towards that of a proof, so that a near miss is dropped early.
        fresh = 2 * FRESH_EPISODES if len(self) < FEW else FRESH_EPISODES
        played = math.inf if len(self) <= FEW else MOST_TO_SOLVE
        hopeful = len(self) < MOST_TO_SOLVE and self.clears(goal, played, fresh)
        return hopeful and not self.proves(goal)


class Judge(msgspec.Struct):
    due: float = 0
    last_steps: int = 0
    best: Trial | None = None
    milestone: Trial | None = None  # the latest policy that clearly beat the milestone before it
    solved: bool = False

    def try_policy(
        self,
        play: Play,
        play_best: Play,
        steps: int,
        goal: float | None,
        settings: Settings,
        final: bool = False,
    ) -> tuple[list[Episode], bool]:
        """Evaluate the current policy. Returns its episodes, and whether it is the best so far."""
        budget = PLAY_SHARE * max(steps - self.last_steps, steps / 10 if final else 0)
        best, episodes = self.best, play(range(FIRST_ROUND))
        cost = _length(episodes)
        while True:
            trial = Trial(steps).plus(episodes, settings.best_by)
            chasing = goal is not None and not self.solved and trial.may_prove(goal)
            challenging = best and trial.challenges(best, final)
            affordable = 2 * _length(episodes) <= budget
            if len(trial) >= MOST_EPISODES or not (chasing or challenging or affordable):
                break
            more = min(len(trial), 2 * FEW) if chasing else len(trial)
            episodes += play(range(len(trial), len(trial) + more))
            cost = cost if chasing else _length(episodes)

        def solves(trial: Trial) -> bool:
            return goal is not None and trial.proves(goal)

        by_return, is_best = settings.best_by == "return", True
        if best:
            surely = trial.surely_beats(best) or (by_return and solves(trial) > solves(best))
            if len(best) < len(trial) and not surely and _length(episodes) <= budget:
                # The best so far was picked for its luck too, which more episodes wash out.
                best = best.plus(play_best(range(len(best), len(trial))), settings.best_by)
            # A few lucky episodes must not unseat a policy that has played many.
            tried_enough = surely or len(trial) >= len(best)
            is_best = tried_enough and trial.is_as_good_as(best, goal if by_return else None)
        self.best = best = best if best and not is_best else trial
        self.solved = solves(best)
        if self.milestone is None or trial.surely_beats(self.milestone, fewest=FIRST_ROUND):
            self.milestone = trial
        self.last_steps, self.due = steps, next_evaluation(steps, settings, cost, self._idle(steps))
        return episodes, is_best

    def reached(self, goal: float) -> bool:
        return self.best is not None and self.best.reaches(goal)

    def stalled(self, steps: int, patience: int) -> bool:
        return self._idle(steps) >= max(patience, steps / 3)

    def _idle(self, steps: int) -> int:
        return steps - self.milestone.steps if self.milestone else 0


def next_evaluation(steps: int, settings: Settings, cost: int = 0, idle: int = 0) -> float:
    """Unless the user has set the interval, wait until training has earned the last one's cost.

    After `idle` steps with no progress, fewer and longer trials tell near equals apart.
    """
    if (every := settings.eval_every) is not None:
        return (steps // every + 1) * every if every else NEVER
    earned = min(cost / PLAY_SHARE, max(steps, 5000))
    return max(steps, settings.learning_starts) + max(1000, steps / 20, earned, idle / 4)


def _length(episodes: list[Episode]) -> int:
    return sum(episode.length for episode in episodes)


def _scores(episodes: list[Episode], best_by: str) -> list[float]:
    if best_by == "return":
        return [episode.total_reward for episode in episodes]
    name, sign = best_by.removeprefix("-"), -1 if best_by.startswith("-") else 1
    known = mean_infos(episodes)
    if name not in known and (hint := did_you_mean(name, known)):
        raise InputError(
            f"best_by is {name!r}, but the episodes' last info has no such number.{hint}"
        )
    return [sign * episode.info.get(name, 0.0) for episode in episodes]
