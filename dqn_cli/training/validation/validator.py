"""The one owner of a run's best policy: it picks it, tests it, and says when the run may stop.

Policies compete on validation episodes. The winner is flattered by having been picked, so it is
measured on new test episodes.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from dqn_cli.envs.episodes import Episode
from dqn_cli.inference.intervals import ci95
from dqn_cli.settings import Settings
from dqn_cli.training.schedule import next_multiple
from dqn_cli.training.validation import statistics as stats
from dqn_cli.training.validation.rounds import Candidate, Play, Rounds
from dqn_cli.training.validation.statistics import FIRST_ROUND, Disasters, Scorecard

# Beside `eval_share`, which validation gets unless the goal is in sight:
FINAL_SHARE = 1 / 5  # of training's steps, for the last policy's challenge
TEST_SHARE = 1 / 3  # of all the steps so far, unless the verdict needs more
LAST_TEST_TIME = 0.5  # of the time that is left, so that the yardsticks can play too
CHEAP_STEPS = 5000  # an evaluation may take so many, however young the run is
SHORT_PATIENCE, LONG_PATIENCE = 50_000, 150_000
TREND_EVALUATIONS, TREND_EPISODES = 24, 512  # the most that are kept to find the trend


class Verdict(NamedTuple):
    """The best policy on episodes that had no part in picking it."""

    mean: float | None = None
    ci95: list[float] | None = None
    returns: list[float] = []  # noqa: RUF012
    solved: bool | None = None
    hidden_disasters: int = 0  # those of training, if these episodes were too few to rule them out
    numbers: range = range(0)  # of the episodes, among all test episodes
    played: Sequence[Episode] = ()  # unless they were played before the end, to stop as solved


class Standing(msgspec.Struct, frozen=True):
    due: float
    validated_at: int = 0
    leapt_at: int = 0  # when a policy last beat the best one by far
    history: list[Scorecard] = []  # the first evaluation, and the recent ones
    disasters: Disasters = Disasters()
    goal_was_seen: bool = False
    passed_test: list[float] | None = None  # the best policy's test returns, if it is solved
    steps_played: int = 0
    tests_played: int = 0


class Validator:
    def __init__(self, settings: Settings, goal: float | None, play: Play) -> None:
        self.goal, self._settings, self._play = goal, settings, play
        self._stops_at_goal = settings.steps is None or settings.until_return is not None
        self.standing = Standing(due=next_validation(0, settings))
        self.best: Candidate | None = None
        # A stopped run may have found a better policy after the save that we resume from. It
        # stands aside until the end, so that all goes on as in an unbroken run.
        self.inherited: Candidate | None = None

    @property
    def champion(self) -> Candidate | None:
        """The policy that belongs in the best checkpoint."""
        return self.inherited or self.best

    @property
    def solved(self) -> bool:
        """Whether the run may stop for having reached its goal."""
        return self._stops_at_goal and self.standing.passed_test is not None

    @property
    def patience_ends_at(self) -> int:
        return self.standing.leapt_at + self._patience()

    def witness(self, episodes: list[Episode]) -> None:
        """Take note of training's episodes, which are many enough to show rare disasters."""
        disasters = self.standing.disasters.plus([episode.total_reward for episode in episodes])
        self.standing = replace(self.standing, disasters=disasters)

    def validate(
        self, policy: Any, steps: int, deadline: float = math.inf, final: bool = False
    ) -> list[Episode]:
        """Let a policy challenge the best one, and return its episodes.

        If this raises, or runs out of time when it is not `final`, nothing has changed.
        """
        rounds, before = self._rounds(steps, deadline), self.standing
        earned = max(steps - before.validated_at, FINAL_SHARE * steps * final)
        budget = self._settings.eval_share * earned
        # Past the goal, a run that goes on anyway has no need to prove it again.
        chasing = not final and (self._stops_at_goal or not before.goal_was_seen)
        best = self.best and rounds.audit(self.best)
        new = Candidate(policy, Scorecard(steps))
        new, episodes = rounds.enter(new, best, budget, self.goal if chasing else None, final)
        if len(episodes) < FIRST_ROUND:
            return []
        cost, passed, tested = rounds.spent - rounds.spent_on_goal, None, []
        at_goal = chasing and self._is_ample(new)
        winner = self._winner(rounds, new, best, budget, at_goal)
        if at_goal and self._stops_at_goal and self._is_ample(winner):
            tested = [episode.total_reward for episode in self._test(rounds, winner, steps)]
            passed = tested if self._solves(winner.card, tested) else None
        elif winner is not new:
            passed = before.passed_test
        inherited, aside = self.inherited, self._rounds(steps, deadline)
        if inherited and aside.pick(winner, inherited := aside.audit(inherited), budget) is winner:
            inherited = None
        if (rounds.out_of_time or aside.out_of_time) and not final:
            return []

        leapt_at = steps if not best or stats.leaps(new.card, best.card) else before.leapt_at
        self.best, self.inherited = winner, inherited
        self.standing = replace(
            before,
            due=next_validation(steps, self._settings, cost, steps - leapt_at),
            validated_at=steps,
            leapt_at=leapt_at,
            history=self._history_with(new.card.first(TREND_EPISODES)),
            goal_was_seen=before.goal_was_seen or at_goal,
            passed_test=passed,
            steps_played=before.steps_played + rounds.spent,
            tests_played=before.tests_played + len(tested),
        )
        return episodes

    def stalled(self, steps: int) -> bool:
        """No leap for as long as our patience, and no rising trend in the run's second half."""
        history, patience, until = (
            self.standing.history,
            self._patience(),
            self._settings.until_return,
        )
        if not self.best or steps < self.patience_ends_at:
            return False
        if until is not None and not stats.reaches(self.best.card.returns, until):
            return False
        recent = [card for card in history if card.steps >= min(steps / 2, steps - patience)]
        return stats.is_flat(max(recent, history[-stats.FEWEST_FOR_TREND :], key=len))

    def has_converged(self, steps: int) -> bool:
        """The policy has stopped changing, at about the goal. More steps would not get it there."""
        s, best = self._settings, self.best
        if self.goal is None or s.until_return is not None or not best:
            return False
        since = steps - (s.patience or SHORT_PATIENCE)
        recent = [card for card in self.standing.history if card.steps >= since]
        return (
            self.standing.leapt_at <= since
            and len(recent) >= stats.FEWEST_FOR_TREND
            and stats.may_reach(best.card.returns, self.goal)
            and all(stats.plays_alike(card, best.card) for card in recent)
        )

    def settle_for(self, policy: Any, steps: int) -> None:
        """If no policy has been validated, this one is the best that there is."""
        if not self.champion:
            self.best = Candidate(policy, Scorecard(steps))

    def conclude(self, steps: int, deadline: float = math.inf) -> Verdict:
        """Settle which policy is the run's result, and measure it."""
        rounds, own = self._rounds(steps, deadline), self.best
        if self.inherited:
            rival = rounds.audit(self.inherited)
            budget = FINAL_SHARE * self._settings.eval_share * steps
            own = own and rounds.enter(rounds.audit(own), rival, budget, None, final=True)[0]
            if not own or rounds.pick(own, rival, budget) is not own:
                verdict = self._tested(rounds, rival, steps)
                if verdict.solved or not self.solved:
                    return verdict
            self.inherited = None
        if not own:
            return Verdict()
        if passed := self.standing.passed_test:
            return self._verdict(own, passed, self.standing.tests_played - len(passed))
        return self._tested(rounds, own, steps)

    def _winner(
        self, rounds: Rounds, new: Candidate, best: Candidate | None, budget: float, at_goal: bool
    ) -> Candidate:
        if best and at_goal and self._stops_at_goal and self._settings.best_by == "return":
            # The run is about to end, so only a policy that reaches the goal too may stay.
            best = rounds.enter(best, None, 0, self.goal, final=False)[0]
            best = best if self._is_ample(best) else None
        return rounds.pick(new, best, budget) if best else new

    def _tested(self, rounds: Rounds, best: Candidate, steps: int) -> Verdict:
        played = self._test(rounds, best, steps, LAST_TEST_TIME)
        returns = [episode.total_reward for episode in played]
        return self._verdict(best, returns, self.standing.tests_played)._replace(played=played)

    def _verdict(self, best: Candidate, returns: list[float], first: int) -> Verdict:
        solved = None if self.goal is None else self._solves(best.card, returns)
        if not (interval := ci95(returns)):
            return Verdict(solved=solved)
        disasters, numbers = self.standing.disasters, range(first, first + len(returns))
        interval[0] -= (hidden := disasters.hidden_cost(returns))
        count = disasters.total().count if hidden else 0
        return Verdict(statistics.fmean(returns), interval, returns, solved, count, numbers)

    def _solves(self, card: Scorecard, tested: list[float]) -> bool:
        """Whether the test proves it, or validation did so amply and the test's mean agrees."""
        if self.goal is None or len(tested) < FIRST_ROUND:
            return False
        bar = self.goal + self.standing.disasters.hidden_cost(tested)
        borne_out = stats.reaches_amply(card.returns, self.goal) and statistics.fmean(tested) >= bar
        return borne_out or stats.reaches(tested, bar)

    def _is_ample(self, candidate: Candidate) -> bool:
        return self.goal is not None and stats.reaches_amply(candidate.card.returns, self.goal)

    def _test(
        self, rounds: Rounds, best: Candidate, steps: int, time_share: float = 1
    ) -> list[Episode]:
        share = TEST_SHARE * self._settings.eval_share
        budget = share * (steps + self.standing.steps_played + rounds.spent)
        return rounds.test(best, self.standing.tests_played, budget, self.goal, time_share)

    def _rounds(self, steps: int, deadline: float) -> Rounds:
        to_rule_out = self.standing.disasters.episodes_to_rule_out()
        return Rounds(self._play, self._settings.best_by, steps, to_rule_out, deadline)

    def _patience(self) -> int:
        history, best = self.standing.history, self.best
        learnt = best and history and stats.leaps(best.card, history[0], spreads=1)
        usual = SHORT_PATIENCE if learnt and self.goal is None else LONG_PATIENCE
        return self._settings.patience or usual

    def _history_with(self, card: Scorecard) -> list[Scorecard]:
        """One more evaluation, less those that no trend will look at."""
        history = [*self.standing.history, card]
        since = min(card.steps / 2, card.steps - (self._settings.patience or LONG_PATIENCE))
        while len(history) > stats.FEWEST_FOR_TREND + 1 and history[1].steps < since:
            del history[1]
        if len(history) > TREND_EVALUATIONS:  # thin it out where it is densest
            inner = range(1, len(history) - 1)
            del history[min(inner, key=lambda i: history[i + 1].steps - history[i - 1].steps)]
        return history


def next_validation(steps: int, settings: Settings, cost: int = 0, idle: int = 0) -> float:
    """Unless the user has set the interval, wait until training has earned the last one's cost.

    After `idle` steps with no leap, fewer and longer evaluations tell near equals apart.
    """
    if (every := settings.eval_every) is not None:
        return next_multiple(steps, every)
    if settings.data and not steps:  # a head start may be the best that there is for a while
        return 1
    earned = min(cost / settings.eval_share, max(steps, cost, CHEAP_STEPS))
    return max(steps, settings.learning_starts) + max(1000, steps / 20, earned, idle / 10)
