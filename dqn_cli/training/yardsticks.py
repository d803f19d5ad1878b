"""When random play and the user's rule are measured, and on how many episodes.

Neither is picked from several, so both may play the test's episodes long before the test. Their
episodes are not saved: a resumed run plays them again, and so sees a rule that has been mended.
"""

import dataclasses
import math
import statistics
import time
from collections.abc import Callable

from dqn_cli.envs.episodes import Episode, total_steps
from dqn_cli.settings import Settings
from dqn_cli.training.validation.statistics import FIRST_ROUND
from dqn_cli.training.validation.validator import Verdict

RANDOM, BASELINE = "random", "baseline"
# Of evaluation's steps, while the run trains. A rule keeps up with the test that is to come.
STEP_SHARES = {RANDOM: 1 / 15, BASELINE: 1 / 2}
TIME_SHARE = 0.06  # of the run's, for a rule, which may think for long
CLOSING_SECONDS = 10  # that a rule may take at the end, however short the run was
MOST_EPISODES = 512  # while the run trains
LONGER = 1.5  # random play gets so many times the test's steps

Play = Callable[[str, range, float], list[Episode]]
"""A yardstick's test episodes, by their numbers. If the deadline passes, only the first of them."""


@dataclasses.dataclass
class Record:
    episodes: list[Episode] = dataclasses.field(default_factory=list)  # from number 0 on
    seconds: float = 0
    is_too_slow: bool = False  # whether a deadline has cut it short


class Yardsticks:
    def __init__(self, play: Play, settings: Settings) -> None:
        self._play, self._share = play, settings.eval_share
        self._longest_round = 2 * TIME_SHARE * (settings.time_limit or math.inf)
        self._records = {name: Record() for name in [RANDOM, *[BASELINE] * bool(settings.baseline)]}
        self.returns: dict[str, list[float]] = {}  # of each one, as far as they are known

    def catch_up(self, steps: int, seconds: float, end_of_training: float) -> None:
        """Double each one's episodes while that stays a small part of the run."""
        for name, record in self._records.items():
            most_seconds = math.inf if name == RANDOM else TIME_SHARE * seconds
            while not record.is_too_slow and (count := len(record.episodes)) < MOST_EPISODES:
                if 2 * total_steps(record.episodes) > STEP_SHARES[name] * self._share * steps:
                    break
                if count and 2 * record.seconds > most_seconds:
                    break
                began, numbers = time.monotonic(), range(count, max(2 * count, FIRST_ROUND))
                deadline = min(began + self._longest_round, end_of_training)
                record.episodes += self._play(name, numbers, deadline)
                record.seconds += time.monotonic() - began
                record.is_too_slow = len(record.episodes) < numbers.stop
            self._note(name, record.episodes)

    def means(self) -> dict[str, float]:
        return {name: statistics.fmean(returns) for name, returns in self.returns.items()}

    def join_test(self, verdict: Verdict, seconds: float, deadline: float) -> None:
        """From now on they stand for the test's episodes, or for as many as each can afford."""
        now, self.returns = time.monotonic(), {}
        deadlines = {
            RANDOM: now + (deadline - now) / len(self._records),
            BASELINE: min(deadline, now + max(CLOSING_SECONDS, TIME_SHARE * seconds)),
        }
        budgets = {RANDOM: LONGER * total_steps(verdict.played), BASELINE: math.inf}
        for name, record in self._records.items():
            known = record.episodes[verdict.numbers.start : verdict.numbers.stop]
            known = self._extended(name, known, verdict.numbers, budgets[name], deadlines[name])
            self._note(name, known)

    def _note(self, name: str, episodes: list[Episode]) -> None:
        if episodes:
            self.returns[name] = [episode.total_reward for episode in episodes]

    def _extended(
        self, name: str, known: list[Episode], numbers: range, budget: float, deadline: float
    ) -> list[Episode]:
        if not known and numbers:
            known = self._play(name, numbers[:FIRST_ROUND], deadline)
        affordable = budget * len(known) / total_steps(known) if known else 0
        rest = numbers[len(known) : int(min(affordable, len(numbers)))]
        return known + (self._play(name, rest, deadline) if rest else [])
