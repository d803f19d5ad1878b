"""What a policy is measured against: random play, and a rule of the user's own."""

import dataclasses
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from dqn_cli.envs.actions import ActionLayout, Choice
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.group import EnvGroup
from dqn_cli.envs.observations import Observations, rows_of
from dqn_cli.envs.rules import Rule
from dqn_cli.inference.intervals import ci95
from dqn_cli.inference.rollout import play


@dataclasses.dataclass(frozen=True)
class Yardstick:
    """Its score on the policy's episodes, or on the first of them."""

    mean: float
    ci95: list[float] | None
    episodes: int
    lead: float  # of the policy, episode by episode, which cancels the luck that both had
    lead_ci95: list[float] | None
    same_episodes: bool  # unless the copies share a seed

    @classmethod
    def of(
        cls, returns: Sequence[float], policy_returns: Sequence[float], same: bool = True
    ) -> "Yardstick":
        leads = np.subtract(policy_returns[: len(returns)], returns)
        mean = statistics.fmean(returns)
        return cls(mean, ci95(returns), len(returns), float(leads.mean()), ci95(leads), same)


class RandomActor:
    """Takes any legal action, all with the same odds."""

    def __init__(self, actions: ActionLayout, seed: int) -> None:
        self._actions, self._rng = actions, np.random.default_rng([seed, 1])  # not the episode's
        self._seen: Observations = {}

    def see(self, observations: Observations, actions: Sequence[Choice] = ()) -> None:
        self._seen = observations

    def restart(self, observations: Observations, rows: list[int]) -> None:
        self._seen = observations

    def keep(self, rows: list[int]) -> None:
        self._seen = rows_of(self._seen, rows)

    def greedy(self) -> list[Choice]:
        return self._actions.at_random(self._rng, self._seen)


def play_yardstick(
    rule: Rule | None,
    actions: ActionLayout,
    group: EnvGroup,
    seeds: Sequence[int],
    step_cap: int,
    goes_on: Callable[[], bool] = lambda: True,
) -> list[Episode]:
    """A rule's episodes, or with none, those of random play."""
    actor = RandomActor(actions, seeds[0])
    if not rule:
        return play(actor, group, seeds, step_cap, goes_on)
    played = play(actor, group, seeds, step_cap, goes_on, at_once=group.follow(rule))
    group.follow(None)
    return played
