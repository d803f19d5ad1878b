"""Evaluate a run on its held-out steps, and end it with an estimate of the return."""

import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Any

from dqn_cli.storage.checkpoint import policy_of
from dqn_cli.storage.run_folder import RunFolder
from dqn_cli.training.offline.estimate import estimate_return, updates_needed
from dqn_cli.training.offline.parts import OfflineParts
from dqn_cli.training.reports import Progress, Result
from dqn_cli.training.run import Run
from dqn_cli.training.schedule import ROUNDS

log = logging.getLogger(__name__)

SPARE_TIME = 1.3  # times what the estimate should take


class OfflineRun(Run):
    def __init__(
        self,
        folder: RunFolder,
        parts: OfflineParts,
        summary: dict[str, Any],
        check_signals: Callable[[], None],
        listeners: list[Callable[[Progress], bool]],
    ) -> None:
        self._held_out = parts.held_out
        super().__init__(folder, parts, summary, check_signals, listeners)

    def evaluation_is_due(self) -> bool:
        return self.agent.steps >= self._held_out.state.due

    def evaluate(self) -> None:
        self._note_training()
        self._metrics.pending |= self._held_out.evaluate()
        self._keep_best()

    def _conclude(self, stopped_by: str) -> Result:
        state, evaluates = self._held_out.state, self.settings.eval_every != 0
        if evaluates and state.evaluated_at < self.agent.steps:
            self.evaluate()
        policy = state.best[0] if state.best else policy_of(self.agent)
        self._write_best(policy, lambda: policy)
        self.log()
        self.report()
        estimate = None
        # Clipped rewards say nothing of what an action loses in true ones.
        if evaluates and self.agent.learner.updates and not self.settings.clip_rewards:
            estimate = estimate_return(self.agent, policy, self._held_out, self._has_time)
        return dataclasses.replace(
            self._plain_result(stopped_by, policy.about.steps),
            estimated_return=estimate,
            logged_return=state.loaded.mean_return,
        )

    def _has_time(self) -> bool:
        self.check_signals()
        if self.report_is_due():
            self.report()
        if is_late := time.monotonic() >= self._schedule.end_of_run:
            log.warning("The time limit left no time to estimate the policy's return.")
        return not is_late

    def _keep_best(self) -> None:
        if best := self._held_out.state.best:
            self._write_best(best[0], lambda: best[0])

    def _plan_ending(self) -> None:
        seconds_an_update = self._schedule.seconds() / max(1, self.agent.learner.updates)
        seconds = SPARE_TIME * updates_needed(self._held_out) * seconds_an_update
        self._schedule.leave_time_for(seconds / ROUNDS)

    def _own_progress(self) -> dict[str, Any]:
        detour = "estimating the return" * self._finishing
        return {"goal_origin": "there is no environment to play in", "detour": detour}
