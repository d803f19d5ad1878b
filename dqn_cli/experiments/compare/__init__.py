"""Sum up groups of runs, and say which is better only where the seeds show it."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli.errors import InputError
from dqn_cli.experiments.compare import plot as plotting
from dqn_cli.experiments.compare.groups import Record, RunGroup, read_groups
from dqn_cli.experiments.estimates import chance_of_beating, interval, iqm, p_value
from dqn_cli.training.validation.statistics import FEWEST_TO_SOLVE

FEWEST_TO_TELL = 5
FALSE_WINNERS = 0.05  # how often, at most, one of two groups that are alike is called better
MOST_FOR_ALL_PAIRS = 4
ALL_ENVS = "all environments"

# A run's score, given the steps of the longest run on its environment.
SCORES: dict[str, Callable[[Record, float], float]] = {
    "final": lambda run, longest: run.curve.returns[-1],
    "best": lambda run, longest: run.best_return,
    "average": lambda run, longest: run.curve.average(longest),
}


@dataclasses.dataclass(frozen=True)
class Summary:
    env: str
    label: str
    settings: dict[str, Any]
    runs: list[str]
    scores: list[float]
    iqm: float
    ci95: list[float] | None
    threshold: float | None
    reached: int
    steps_to_threshold: float | None  # medians, or None unless most runs got there
    seconds_to_threshold: float | None
    steps_by_run: list[float | None]


@dataclasses.dataclass(frozen=True)
class Contest:
    env: str
    first: str
    second: str
    measure: str  # "return", or "steps" to the threshold
    probability: float  # that a run of the first beats a run of the second
    ci95: list[float] | None
    p_value: float
    verdict: str  # better, worse, unclear or too few seeds


@dataclasses.dataclass(frozen=True)
class Comparison:
    score: str
    groups: list[Summary]  # by environment, the highest first
    contests: list[Contest]
    plot: str | None


def compare(
    *paths: str | Path,
    score: str = "final",
    threshold: float | None = None,
    plot: str | Path | None = None,
) -> Comparison:
    """Compare the runs that `paths` are or hold. `threshold` replaces the runs' own goal."""
    if score not in SCORES:
        raise InputError(f"--score cannot be {score!r}. It takes {', '.join(SCORES)}.")
    if threshold is not None and not math.isfinite(threshold):
        raise InputError("--threshold must be a finite number.")
    picture = plotting.checked_path(plot) if plot else None
    groups = read_groups(paths)
    by_env: dict[str, list[Summary]] = {}
    for env, same_env in itertools.groupby(groups, lambda group: group.env):
        by_env[env] = _rank(list(same_env), score, threshold)
    summaries = list(itertools.chain(*by_env.values()))
    if picture:
        plotting.draw(groups, {s.env: s.threshold for s in summaries}, picture)
    return Comparison(score, summaries, _contests(by_env), str(picture) if picture else None)


def _rank(groups: list[RunGroup], score: str, threshold: float | None) -> list[Summary]:
    longest = max(run.curve.steps[-1] for group in groups for run in group.runs)
    summaries = [_sum_up(group, score, longest, threshold) for group in groups]
    return sorted(summaries, key=lambda s: (-s.iqm, s.steps_to_threshold or math.inf))


def _sum_up(group: RunGroup, score: str, longest: float, threshold: float | None) -> Summary:
    scores = np.array([SCORES[score](run, longest) for run in group.runs])
    episodes = 1
    if threshold is None:  # near its own goal a run plays enough episodes to rule out luck
        threshold, episodes = group.runs[0].result["goal"], FEWEST_TO_SOLVE
    level = math.inf if threshold is None else threshold
    steps, seconds = np.array([run.curve.first_reaching(level, episodes) for run in group.runs]).T
    return Summary(
        env=group.env,
        label=group.label,
        settings=group.settings,
        runs=[str(run.path) for run in group.runs],
        scores=scores.tolist(),
        iqm=float(iqm(scores)),
        ci95=interval(iqm, [scores]),
        threshold=threshold,
        reached=int(np.isfinite(steps).sum()),
        steps_to_threshold=_finite(np.median(steps)),
        seconds_to_threshold=_finite(np.median(seconds)),
        steps_by_run=[_finite(count) for count in steps],
    )


def _contests(by_env: dict[str, list[Summary]]) -> list[Contest]:
    """Few groups meet in all pairs; of many, the highest meets each other one."""
    contests = []
    by_label: dict[str, dict[str, Summary]] = defaultdict(dict)
    for env, ranked in by_env.items():
        for pair in _pairs(ranked):
            contests += _contest(env, [pair])
        for summary in ranked:
            by_label[summary.label][env] = summary
    everywhere = [group for group in by_label.values() if len(group) == len(by_env) > 1]
    everywhere.sort(key=lambda group: sum(by_env[env].index(group[env]) for env in by_env))
    for first, second in _pairs(everywhere):
        contests += _contest(ALL_ENVS, [(first[env], second[env]) for env in by_env])
    return contests


def _pairs(ranked: list[Any]) -> list[tuple[Any, Any]]:
    if len(ranked) <= MOST_FOR_ALL_PAIRS:
        return list(itertools.combinations(ranked, 2))
    return [(ranked[0], other) for other in ranked[1:]]


def _contest(env: str, pairs: list[tuple[Summary, Summary]]) -> list[Contest]:
    """Two groups, as a pair for each environment."""
    sides = list(itertools.chain(*pairs))
    measures = {"return": [np.array(side.scores) for side in sides]}
    if all(a.threshold == b.threshold and a.reached + b.reached for a, b in pairs):
        measures["steps"] = [-np.array([n or np.inf for n in s.steps_by_run]) for s in sides]
    contests = []
    for measure, samples in measures.items():
        chance, p = float(chance_of_beating(*samples)), p_value(*samples)
        if min(map(len, samples)) < FEWEST_TO_TELL:
            verdict = "too few seeds"
        elif p > FALSE_WINNERS / len(measures):  # each measure is another chance to be wrong
            verdict = "unclear"
        else:
            verdict = "better" if chance > 0.5 else "worse"
        ci95, labels = interval(chance_of_beating, samples), (sides[0].label, sides[1].label)
        contests.append(Contest(env, *labels, measure, chance, ci95, p, verdict))
    return contests


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
