"""Evaluate a run in its environment, and end it with a test, yardsticks and advice."""

import dataclasses
import logging
import math
import statistics
from collections.abc import Callable
from typing import Any

from dqn_cli.inference.yardsticks import Yardstick
from dqn_cli.storage.checkpoint import BEST
from dqn_cli.storage.run_folder import RunFolder
from dqn_cli.training.advice import Evidence, advise
from dqn_cli.training.advice.hidden_state import history_helps
from dqn_cli.training.online.parts import OnlineParts
from dqn_cli.training.reports import Progress, Result
from dqn_cli.training.run import Run
from dqn_cli.training.validation import stored
from dqn_cli.training.validation.statistics import FIRST_ROUND
from dqn_cli.training.validation.validator import CHEAP_STEPS, Verdict
from dqn_cli.training.yardsticks import BASELINE, RANDOM

log = logging.getLogger(__name__)

FINAL_VALIDATION_TIME = 0.35  # of the time that is left. The test and the yardsticks need the rest.


class OnlineRun(Run):
    def __init__(
        self,
        folder: RunFolder,
        parts: OnlineParts,
        summary: dict[str, Any],
        check_signals: Callable[[], None],
        listeners: list[Callable[[Progress], bool]],
    ) -> None:
        self.episodes, self._workers = parts.episodes, parts.workers
        self._second_core = parts.second_core
        self._validator, self._player = parts.validator, parts.player
        self._yardsticks, self._player.check_signals = parts.yardsticks, check_signals
        if parts.settings.eval_every != 0:
            stored.inherit(self._validator, folder.path / BEST, parts.settings)
        self._best_in_file = self._validator.inherited and self._validator.inherited.policy
        super().__init__(folder, parts, summary, check_signals, listeners)

    def evaluation_is_due(self) -> bool:
        if (steps := self.agent.steps) < self._validator.standing.due:
            return False
        # Until an episode has ended, all may last to their limit, which may be far off.
        is_affordable = self._player.longest_round <= max(steps, CHEAP_STEPS)
        return is_affordable or bool(self.settings.eval_every) or self.episodes.has_any_ended()

    def evaluate(self, final: bool = False) -> None:
        schedule = self._schedule
        deadline = (
            schedule.deadline_after(FINAL_VALIDATION_TIME) if final else schedule.end_of_training
        )
        self._note_training()
        policy = self._player.current_policy()
        played = self._validator.validate(policy, self.agent.steps, deadline, final)
        if not played:  # the time ran out
            schedule.end_of_training = -math.inf
            return
        schedule.leave_time_for(self._player.first_round_seconds)
        self._metrics.note_evaluation(played, self._player.step_cap)
        self._keep_best()
        self._metrics.check_best_by(self.settings.best_by)
        self._yardsticks.catch_up(self.agent.steps, schedule.seconds(), deadline)
        self._metrics.note_yardsticks(self._yardsticks.means())
        if not final:
            self._player.hand_back()

    def report(self) -> None:
        super().report()
        if self.agent.steps and not self._finishing:
            self._second_core.use_when_due()

    def sum_up_so_far(self) -> str | None:
        if not (best := self._validator.champion) or not best.card.returns:
            return None
        mean, count = statistics.fmean(best.card.returns), len(best.card)
        so_far = self._result("signal", Verdict(mean, returns=best.card.returns))
        self._write_summary(so_far=dataclasses.asdict(so_far))
        return (
            f"The best policy so far, from step {best.card.steps:,}, returned {mean:,.5g} over the "
            f"{count:,} episodes on which it was picked."
        )

    def _conclude(self, stopped_by: str) -> Result:
        verdict, hides_state = Verdict(), False
        if self.settings.eval_every != 0:
            # This comes before the last episodes, since they use up the time that is left.
            hides_state = not self._validator.solved and history_helps(self.agent)
            verdict = self._test_best_policy()
        self._validator.settle_for(self._player.current_policy(), self.agent.steps)
        self._keep_best()
        self.log()
        self.report()
        seen = Evidence(
            settings=self.settings,
            agent=self.agent,
            rows=self._metrics.rows,
            standing=self._validator.standing,
            verdict=verdict,
            random_returns=self._yardsticks.returns.get(RANDOM, []),
            stopped_by=stopped_by,
            history_helps=hides_state,
        )
        result = self._with_yardsticks(self._result(stopped_by, verdict), verdict)
        return dataclasses.replace(result, advice=advise(seen))

    def _test_best_policy(self) -> Verdict:
        steps, schedule = self.agent.steps, self._schedule
        if self._validator.standing.validated_at < steps:
            self.evaluate(final=True)
        self._validator.settle_for(self._player.current_policy(), steps)
        verdict = self._validator.conclude(steps, schedule.end_of_run)
        if verdict.mean is None:
            log.warning("The time limit left no time to test the policy. Use dqn eval.")
        self._yardsticks.join_test(verdict, schedule.seconds(), schedule.end_of_run)
        return verdict

    def _with_yardsticks(self, result: Result, verdict: Verdict) -> Result:
        means, same = self._yardsticks.means(), not self.episodes.group.seeds_together
        played = self._yardsticks.returns.items()
        return dataclasses.replace(
            result,
            random_return=means.get(RANDOM),
            baseline_return=means.get(BASELINE),
            yardsticks={name: Yardstick.of(own, verdict.returns, same) for name, own in played},
        )

    def _note_training(self) -> None:
        self._metrics.note_training(self.episodes.finished)
        self._validator.witness(self.episodes.finished)
        self.episodes.finished = []

    def _keep_best(self) -> None:
        if champion := self._validator.champion:
            self._write_best(champion.policy, lambda: stored.as_checkpoint(champion))

    def _own_progress(self) -> dict[str, Any]:
        return {
            "workers": self._workers,
            "goal": self._player.goal.value,
            "goal_origin": self._player.goal.origin,
            "yardsticks": self._yardsticks.means(),
            "is_batched": self.episodes.group.seeds_together,
            "detour": "learning from the log first" * bool(self.agent.rehearsals),
        }

    def _plan_ending(self) -> None:
        if not self._player.first_round_seconds:
            self._schedule.leave_time_for(self._guess_round_seconds())

    def _guess_round_seconds(self) -> float:
        """Until a round of episodes has been timed, go by training's pace and its episodes."""
        rows = self._metrics.rows[-10:]
        lengths = [x for row in rows for name, x in row.items() if name.endswith("episode_length")]
        lengths += [episode.length for episode in self.episodes.finished[-100:]]
        longest = max(self.episodes.longest_running(), *lengths, 0)
        return FIRST_ROUND * longest * self._schedule.seconds() / self.agent.steps

    def _result(self, stopped_by: str, verdict: Verdict) -> Result:
        best = self._validator.champion
        return dataclasses.replace(
            self._plain_result(stopped_by, best.card.steps if best else self.agent.steps),
            solved=verdict.solved,
            best_return=verdict.mean,
            best_episodes=len(verdict.returns),
            best_ci95=verdict.ci95,
            hidden_disasters=verdict.hidden_disasters,
        )
