"""How many episodes a policy plays: rounds of growing size, until more would change nothing."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from dqn_cli.envs.episodes import Episode, total_steps
from dqn_cli.envs.seeds import Purpose
from dqn_cli.training.validation import statistics as stats
from dqn_cli.training.validation.statistics import FEW, FIRST_ROUND, Scorecard

MOST_EPISODES = 4096

Play = Callable[[Any, Purpose, range, float], list[Episode]]
"""A policy's episodes, by their numbers. If the deadline passes, only the first of them."""


class Candidate(NamedTuple):
    policy: Any
    card: Scorecard


class Rounds:
    """The episodes that are played at one step of a run."""

    def __init__(
        self, play: Play, best_by: str, steps: int, to_rule_out: float, deadline: float
    ) -> None:
        """`to_rule_out` clean episodes show that a policy is free of training's disasters."""
        self._play_episodes, self._best_by, self._deadline = play, best_by, deadline
        self._steps, self._to_rule_out = steps, to_rule_out
        self.spent = 0  # steps in all
        self.spent_on_goal = 0
        self.out_of_time = False

    def enter(
        self, new: Candidate, best: Candidate | None, budget: float, goal: float | None, final: bool
    ) -> tuple[Candidate, list[Episode]]:
        """Play while it is cheap, or while `new` may prove to be the best or to reach `goal`."""
        episodes: list[Episode] = []
        while len(card := new.card) < MOST_EPISODES and not self.out_of_time:
            more, chasing, spent = max(len(card), FIRST_ROUND), False, total_steps(episodes)
            if len(card) >= FIRST_ROUND:
                chasing = goal is not None and stats.may_reach_amply(card.returns, goal)
                if chasing:
                    more = min(more, 2 * FEW)
                elif 2 * spent >= budget and not self._contends(card, best, spent, budget, final):
                    break
            new, played = self._extend(new, len(card) + more)
            episodes += played
            self.spent_on_goal += total_steps(played) * chasing
        return new, episodes

    def audit(self, best: Candidate) -> Candidate:
        """If training has met disasters, let the best policy show that it is free of them."""
        began = self.spent
        while not self.out_of_time and (
            len(card := best.card) < FIRST_ROUND
            or (self._is_suspect(card) and 2 * (self.spent - began) <= self._steps)
        ):
            best = self._extend(best, max(2 * len(card), FIRST_ROUND))[0]
        return best

    def pick(self, new: Candidate, best: Candidate, budget: float) -> Candidate:
        """The better one. `best` was picked for its luck too, which more episodes wash out."""
        began = self.spent
        while (
            FIRST_ROUND <= len(best.card) < len(new.card)
            and not stats.surely_leads(new.card, best.card)
            and 2 * (self.spent - began) <= budget
            and not self.out_of_time
        ):
            best = self._extend(best, min(2 * len(best.card), len(new.card)))[0]
        return new if self._beats(new.card, best.card) else best

    def _beats(self, card: Scorecard, best: Scorecard) -> bool:
        if min(len(card), len(best)) < FIRST_ROUND:
            return False
        riskier = len(card) < len(best) and self._is_suspect(card) and not stats.has_disaster(best)
        return not riskier and stats.is_as_good(card, best)

    def test(
        self, best: Candidate, first: int, budget: float, goal: float | None, time_share: float
    ) -> list[Episode]:
        """Episodes on seeds that no policy has played, in a number that does not depend on them.

        After the first round, they may take `time_share` of the time that is left.
        """
        played = self._play(best.policy, Purpose.TEST, range(first, first + FIRST_ROUND))
        if not self.out_of_time:
            for_goal, length = 0.0, total_steps(played) / len(played)
            if goal is not None and len(best.card) >= FIRST_ROUND:
                for_goal = stats.episodes_to_reach(best.card.returns, goal)
            count = max(
                min(budget / length, MOST_EPISODES),
                min(max(self._to_rule_out, for_goal), self._steps / length),
                min(for_goal, stats.FEWEST_TO_SOLVE),
            )
            rest = range(first + FIRST_ROUND, first + math.ceil(count))
            now = time.monotonic()
            self._deadline = now + time_share * (self._deadline - now)
            played += self._play(best.policy, Purpose.TEST, rest)
        return played

    def _contends(
        self, card: Scorecard, best: Candidate | None, spent: int, budget: float, final: bool
    ) -> bool:
        """Whether a policy may be the best, and so deserves episodes beyond the budget."""
        if not best or len(best.card) < FIRST_ROUND:
            return False
        ahead, error = stats.lead(card, best.card)
        if ahead > 0 and self._is_suspect(card):
            return 2 * spent <= self._steps
        in_the_running = ahead >= -error if final else ahead > 0
        return (
            in_the_running
            and len(card) < len(best.card)
            and (final or len(best.card) >= FEW)  # the budget will soon match a shorter record
            and (len(card) < 2 * FEW or spent <= budget)
            and not stats.surely_leads(card, best.card)
        )

    def _is_suspect(self, card: Scorecard) -> bool:
        return len(card) < self._to_rule_out and not stats.has_disaster(card)

    def _extend(self, candidate: Candidate, count: int) -> tuple[Candidate, list[Episode]]:
        policy, card = candidate
        played = self._play(policy, Purpose.VALIDATION, range(len(card), count))
        returns = [episode.total_reward for episode in played]
        scores = [_score(episode, self._best_by) for episode in played]
        card = Scorecard(card.steps, card.returns + returns, card.scores + scores)
        return Candidate(policy, card), played

    def _play(self, policy: Any, purpose: Purpose, numbers: range) -> list[Episode]:
        played = self._play_episodes(policy, purpose, numbers, self._deadline) if numbers else []
        self.out_of_time |= len(played) < len(numbers)
        self.spent += total_steps(played)
        return played


def _score(episode: Episode, best_by: str) -> float | None:
    if best_by == "return":
        return episode.total_reward
    value = episode.info.get(best_by.removeprefix("-"))
    return -value if value is not None and best_by.startswith("-") else value
