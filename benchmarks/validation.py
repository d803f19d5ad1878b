"""How often validation errs, on simulated runs whose truth is known. Fills docs/validation.md.

A simulated policy is its true mean. Its episodes last 100 steps and have a standard deviation of 1,
half of whose variance comes from the seed and is the same for every policy.
"""

import argparse
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import blocks
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.seeds import Purpose
from dqn_cli.settings import Settings
from dqn_cli.training.validation.validator import Validator, Verdict

PAGE = Path(__file__).parents[1] / "docs" / "validation.md"
LENGTH = 100
LEVEL = 10  # where returns lie, which decides what counts as a disaster
DISASTER = -100_000


class Policy(NamedTuple):
    usual: float  # the mean of an episode without a disaster
    risk: float = 0  # the chance of one

    @property
    def mean(self) -> float:
        return (1 - self.risk) * self.usual + self.risk * DISASTER


class Story(NamedTuple):
    """How a run's policies develop."""

    level: Callable[[float], float]  # above LEVEL, by the thousands of steps
    scatter: float = 0.1  # between one policy and the next
    goal: float | None = None
    steps: int | None = None
    gamblers: float = 0  # the share of policies that gain 1 by a risk of 1 in 200
    longest: int = 1_000_000  # where the simulation ends


def settling(thousands: float) -> float:
    return 3 * min(thousands / 50, 1)


STORIES = {
    "rising by 1 in 200k steps": Story(lambda k: k / 200),
    "rising by 1 in 500k steps": Story(lambda k: k / 500),
    "flat from 50k steps on": Story(settling),
    "flat from 50k steps on, and noisy": Story(settling, scatter=0.7),
    "flat, 0.02 below the goal": Story(settling, scatter=0, goal=LEVEL + 3.02),
    "creeping past the goal": Story(lambda k: k / 100, goal=LEVEL + 1),
    "a goal passed early, `--steps 2e5`": Story(
        lambda k: settling(k) + k / 200, scatter=0.3, goal=LEVEL + 2, steps=200_000
    ),
    "rare disasters": Story(settling, gamblers=0.7, goal=LEVEL + 3.5),
}


class Ending(NamedTuple):
    stopped_by: str  # or nothing, if the simulation ended first
    steps: int
    verdict: Verdict
    kept: Policy
    best: Policy  # of all that were evaluated
    steps_played: int


def simulate(story: Story, seed: int) -> Ending:
    rng = np.random.default_rng(seed)
    luck = rng.normal(size=(len(Purpose), 20_000))

    def episodes(policy: Policy, shared: np.ndarray) -> list[Episode]:
        returns = policy.usual + (shared + rng.normal(size=len(shared))) / math.sqrt(2)
        returns[rng.random(len(shared)) < policy.risk] = DISASTER
        return [Episode(total, LENGTH, {}) for total in returns.tolist()]

    def play(policy: Policy, purpose: Purpose, numbers: range, deadline: float) -> list[Episode]:
        return episodes(policy, luck[purpose].take(numbers, mode="wrap"))

    validator = Validator(Settings(steps=story.steps), story.goal, play)
    steps, stopped_by, policies, last = 0, "", [], story.steps or story.longest
    while not stopped_by and steps < last:
        before, steps = steps, min(math.ceil(validator.standing.due), last)
        usual = LEVEL + story.level(steps / 1000) + story.scatter * rng.normal()
        policy = Policy(usual + 1, 1 / 200) if rng.random() < story.gamblers else Policy(usual)
        policies.append(policy)
        validator.witness(episodes(policy, rng.normal(size=(steps - before) // LENGTH)))
        validator.validate(policy, steps, final=steps == last)
        if validator.solved:
            stopped_by = "solved"
        elif not story.steps and validator.stalled(steps):
            stopped_by = "plateau"
    verdict, best = validator.conclude(steps), max(policies, key=lambda policy: policy.mean)
    played = validator.standing.steps_played
    return Ending(stopped_by, steps, verdict, validator.champion.policy, best, played)


class Rates(NamedTuple):
    plateau: float
    steps: float  # the median
    regret: float  # the median by which the kept policy falls short of the best
    far_off: float  # how often that is more than 0.5
    flattery: float  # the mean of the reported return less the true one
    covered: float
    solved: float
    falsely_solved: float


def rates(story: Story, runs: int) -> Rates:
    endings = [simulate(story, seed) for seed in range(runs)]

    def share(holds: Callable[[Ending], object]) -> float:
        return statistics.fmean(bool(holds(ending)) for ending in endings)

    return Rates(
        plateau=share(lambda e: e.stopped_by == "plateau"),
        steps=statistics.median(e.steps for e in endings),
        regret=statistics.median(e.best.mean - e.kept.mean for e in endings),
        far_off=share(lambda e: e.best.mean - e.kept.mean > 0.5),
        flattery=statistics.fmean(e.verdict.mean - e.kept.mean for e in endings),
        covered=share(lambda e: e.verdict.ci95[0] <= e.kept.mean <= e.verdict.ci95[1]),
        solved=share(lambda e: e.verdict.solved),
        falsely_solved=share(lambda e: e.verdict.solved and e.kept.mean < story.goal),
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.validation", description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs, rows = parser.parse_args().runs, []
    for name, story in STORIES.items():
        r = rates(story, runs)
        verdicts = f"{r.solved:.0%}", f"{r.falsely_solved:.1%}"
        rows.append(
            [
                name,
                f"{r.plateau:.0%}",
                f"{r.steps / 1000:,.0f}k",
                f"{r.regret:.2f}",
                f"{r.far_off:.0%}",
                f"{r.flattery:+.2f}",
                f"{r.covered:.0%}",
                *(verdicts if story.goal else ("", "")),
            ]
        )
        print(*rows[-1], sep=" | ", flush=True)
    header = ["run", "ends on a plateau", "median steps", "median regret", "regret above 0.5"]
    header += ["flattery", "interval holds", "solved", "solved falsely"]
    blocks.fill(PAGE, "errors", f"{blocks.table(header, rows)}\n\n{runs} runs a row.")


if __name__ == "__main__":
    main()
