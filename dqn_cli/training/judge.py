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

FIRST_ROUND, FEWEST_TO_SOLVE, MOST_EPISODES = 4, 32, 4096
FRESH_EPISODES = 100  # "solved" promises the goal as the mean of this many new episodes
SURE = 2.0  # standard errors
PLAY_SHARE = 0.5  # evaluation steps per training step, unless the goal is in sight
NEVER = 1e18


class Trial(msgspec.Struct):
    """One policy's episodes."""

    steps: int
    returns: list[float]
    scores: list[float]  # what `best_by` names

    def lead_over(self, other: "Trial") -> tuple[float, float]:
        """The mean lead in score over the seeds that both played, and its standard error."""
        shared = min(len(self.scores), len(other.scores))
        leads = np.subtract(self.scores[:shared], other.scores[:shared])
        return float(leads.mean()), float(leads.std(ddof=1)) / math.sqrt(shared)

    def clears(self, goal: float, played: float, fresh: float = FRESH_EPISODES) -> bool:
        """Whether such returns, over `played` episodes, promise the goal over `fresh` new ones."""
        margin = SURE * np.std(self.returns, ddof=1) * math.sqrt(1 / played + 1 / fresh)
        return bool(np.mean(self.returns) - margin >= goal)

    def proves(self, goal: float, fresh: float = FRESH_EPISODES) -> bool:
        # One failure seen hints at more, whose rate a few episodes cannot tell.
        fewest = FEWEST_TO_SOLVE * (1 if min(self.returns) >= goal else 2)
        return len(self.returns) >= fewest and self.clears(goal, len(self.returns), fresh)

    def reaches(self, goal: float) -> bool:
        """Whether the expected return is surely the goal or more."""
        return self.proves(goal, fresh=math.inf)

    def may_prove(self, goal: float) -> bool:
        """Whether more episodes stand a fair chance of proving the goal."""
        played = len(self.returns)
        if played < FEWEST_TO_SOLVE / 2:
            return bool(np.mean(self.returns) >= goal)
        hopeful = played < FRESH_EPISODES and self.clears(goal, played=math.inf)
        return hopeful and not self.proves(goal)


class Judge(msgspec.Struct):
    due: float = 0
    last_steps: int = 0
    best: Trial | None = None
    milestone: Trial | None = None  # the latest policy that clearly beat the milestone before it
    solved: bool = False

    def try_policy(
        self,
        play: Callable[[range], list[Episode]],
        steps: int,
        goal: float | None,
        settings: Settings,
        final: bool = False,
    ) -> tuple[list[Episode], bool]:
        """Evaluate the current policy. Returns its episodes, and whether it is the best so far."""
        budget = PLAY_SHARE * max(steps - self.last_steps, steps / 10 if final else 0)
        episodes = play(range(FIRST_ROUND))
        cost = _length(episodes)
        while True:
            returns = [episode.total_reward for episode in episodes]
            trial = Trial(steps, returns, _scores(episodes, settings.best_by))
            lead, error = trial.lead_over(self.best) if self.best else (0, 0)
            chasing = goal is not None and trial.may_prove(goal) and (lead >= 0 or not self.solved)
            affordable = 2 * _length(episodes) <= budget and lead >= -SURE * error
            # A few lucky episodes must not unseat a policy that has played many.
            challenging = (
                self.best is not None
                and lead >= 0
                and lead <= SURE * error
                and len(returns) < len(self.best.returns)
            )
            if len(episodes) >= MOST_EPISODES or not (chasing or affordable or challenging):
                break
            episodes += play(range(len(episodes), 2 * len(episodes)))
            if self.solved or not chasing:
                cost = _length(episodes)

        solved = goal is not None and trial.proves(goal)
        # Of two equal policies the later has the better values. A solution beats what is none.
        by_solving = solved != self.solved and settings.best_by == "return"
        # The best so far was picked for its luck too, so it must clearly beat a longer trial.
        longer = self.best is not None and len(returns) > len(self.best.returns)
        if is_best := solved if by_solving else lead >= -SURE * error * longer:
            self.best, self.solved = trial, solved
        lead, error = trial.lead_over(self.milestone) if self.milestone else (1, 0)
        if lead > SURE * error:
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
