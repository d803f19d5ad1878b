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

FIRST_ROUND, FEWEST_TO_SOLVE, MOST_EPISODES = 4, 32, 2048
FRESH_EPISODES = 100  # "solved" promises the goal as the mean of this many new episodes
SURE = 2.0  # standard errors
PLAY_SHARE = 0.3  # evaluation steps per training step, unless the goal is in sight


def standard_error(values: np.ndarray, also_over: float = math.inf) -> float:
    """Of the mean, or of its difference from the mean of `also_over` more draws."""
    return float(values.std(ddof=1)) * math.sqrt(1 / len(values) + 1 / also_over)


class Trial(msgspec.Struct):
    """One policy's episodes."""

    steps: int
    returns: list[float]
    scores: list[float]  # what `best_by` names

    def lead_over(self, other: "Trial") -> tuple[float, float]:
        """The mean lead in score over the seeds that both played, and its standard error."""
        shared = min(len(self.scores), len(other.scores))
        leads = np.subtract(self.scores[:shared], other.scores[:shared])
        return float(leads.mean()), standard_error(leads)

    def reaches(self, goal: float, also_over: float = math.inf) -> bool:
        returns = np.array(self.returns)
        if len(returns) < FEWEST_TO_SOLVE:
            return False
        return bool(returns.mean() - SURE * standard_error(returns, also_over) >= goal)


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
        first_cost = cost = _length(episodes)
        while True:
            returns = [episode.total_reward for episode in episodes]
            trial = Trial(steps, returns, _scores(episodes, settings.best_by))
            solved = goal is not None and trial.reaches(goal, FRESH_EPISODES)
            if len(episodes) >= MOST_EPISODES:
                break
            may_solve = (
                goal is not None
                and not solved
                and not self.solved
                and _may_solve(trial, goal, final)
            )
            if not (may_solve or (2 * cost <= budget and not self._clearly_worse(trial))):
                break
            episodes += play(range(len(episodes), 2 * len(episodes)))
            cost = _length(episodes)

        # Of two equal policies the later has the better values. A first solution always wins.
        is_best = self.best is None or trial.lead_over(self.best)[0] >= 0
        if settings.best_by == "return" and solved != self.solved:
            is_best = solved or (is_best and self._may_replace_solution(trial))
        if is_best:
            self.best, self.solved = trial, solved or (self.solved and settings.best_by == "return")
        lead, error = trial.lead_over(self.milestone) if self.milestone else (1, 0)
        if lead > SURE * error:
            self.milestone = trial
        self.last_steps = steps
        self.due = next_evaluation(steps, settings, first_cost)
        return episodes, is_best

    def reached(self, goal: float) -> bool:
        """Whether the best policy's mean return is surely the goal or more."""
        return self.solved or (self.best is not None and self.best.reaches(goal))

    def stalled(self, steps: int, patience: int) -> bool:
        return self.milestone is not None and steps - self.milestone.steps >= max(
            patience, self.milestone.steps / 2
        )

    def _clearly_worse(self, trial: Trial) -> bool:
        if self.best is None:
            return False
        lead, error = trial.lead_over(self.best)
        return lead < -SURE * error

    def _may_replace_solution(self, trial: Trial) -> bool:
        return self.best is not None and len(trial.returns) >= min(
            len(self.best.returns), FEWEST_TO_SOLVE
        )


def next_evaluation(steps: int, settings: Settings, cost: int = 0) -> float:
    if settings.eval_every is not None:
        return (
            (steps // settings.eval_every + 1) * settings.eval_every
            if settings.eval_every
            else 1e18
        )
    return max(steps, settings.learning_starts) + max(
        settings.learning_starts, 1000, steps / 20, min(cost / PLAY_SHARE, max(steps, 5000))
    )


def _may_solve(trial: Trial, goal: float, final: bool) -> bool:
    """Whether more episodes stand a fair chance of proving the goal."""
    returns = np.array(trial.returns)
    count, margin = len(returns), returns.mean() - goal
    if count < FEWEST_TO_SOLVE:
        return bool(margin >= -0.5 * standard_error(returns))
    needed = (
        SURE
        * returns.std(ddof=1)
        * math.sqrt(1 / (4 * count) + (0 if final else 1 / FRESH_EPISODES))
    )
    return bool(margin >= needed and count < 256)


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
