"""A run in its folder: evaluating, logging, saving, and its ending."""

import dataclasses
import logging
import math
import statistics
import time
from collections.abc import Callable
from typing import Any

from dqn_cli.inference.yardsticks import Yardstick
from dqn_cli.storage.checkpoint import BEST, LAST
from dqn_cli.storage.logs import MetricsLog
from dqn_cli.storage.run_folder import CONFIG, SUMMARY, RunFolder
from dqn_cli.training.advice import Evidence, advise
from dqn_cli.training.advice.hidden_state import history_helps
from dqn_cli.training.parts import Parts
from dqn_cli.training.reports import Progress, Result, result_paths
from dqn_cli.training.schedule import Schedule
from dqn_cli.training.validation import stored
from dqn_cli.training.validation.statistics import FIRST_ROUND
from dqn_cli.training.validation.validator import Verdict
from dqn_cli.training.yardsticks import BASELINE, RANDOM

log = logging.getLogger(__name__)

MOST_STEPS = 10_000_000
FINAL_VALIDATION_TIME = 0.35  # of the time that is left. The test and the yardsticks need the rest.


def limit_reached(parts: Parts) -> str:
    """Why the run ends at this step whatever the time, or nothing if it goes on."""
    s, steps, validator = parts.settings, parts.agent.steps, parts.validator
    if validator.solved:
        return "solved"
    if s.steps is not None:
        return "steps" if steps >= s.steps else ""
    if s.time_limit is not None:
        return ""
    if steps == validator.standing.validated_at and validator.stalled(steps):
        search = parts.agent.search
        if not (search and search.bouts.is_hopeful(steps, validator.patience_ends_at)):
            return "plateau"
    return "cap" if steps >= MOST_STEPS else ""


class Run:
    def __init__(
        self,
        folder: RunFolder,
        parts: Parts,
        summary: dict[str, Any],
        workers: int,
        check_signals: Callable[[], None],
        listeners: list[Callable[[Progress], bool]],
    ) -> None:
        self.folder, self._parts, self._summary, self._workers = folder, parts, summary, workers
        self.settings, self.agent, self.episodes = parts.settings, parts.agent, parts.episodes
        self._validator, self._player, self._metrics = parts.validator, parts.player, parts.metrics
        self.check_signals = self._player.check_signals = check_signals
        self._listeners, self._rows_told = listeners, len(self._metrics.rows)
        self._yardsticks = parts.yardsticks
        self._finishing = self._is_told_to_stop = False
        if self.settings.eval_every != 0:
            stored.inherit(self._validator, folder.path / BEST, self.settings)
        self._policy_in_file = self._validator.inherited and self._validator.inherited.policy
        folder.write(self._write_description)
        self._log = MetricsLog(lambda: folder.path, self.settings, self._metrics.rows)
        self._keep_champion()
        self._schedule = Schedule(self.settings, self.agent.steps, parts.seconds)

    def evaluation_is_due(self) -> bool:
        return self.agent.steps >= self._validator.standing.due

    def row_is_due(self) -> bool:
        return bool(self._metrics.pending) or self.agent.steps >= self._metrics.due

    def save_is_due(self) -> bool:
        schedule = self._schedule
        return time.monotonic() >= schedule.save_time or self.agent.steps >= schedule.save_steps

    def reason_to_stop(self) -> str:
        """A `stopped_by`, or nothing if the run goes on."""
        out_of_time = time.monotonic() >= self._schedule.end_of_training
        told = "on_progress" if self._is_told_to_stop else ""
        return limit_reached(self._parts) or told or ("time" if out_of_time else "")

    def report_is_due(self) -> bool:
        return time.monotonic() >= self._schedule.progress_time

    def evaluate(self, final: bool = False) -> None:
        """Let the current policy challenge the best one."""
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
        self._keep_champion()
        self._metrics.check_best_by(self.settings.best_by)
        self._yardsticks.catch_up(self.agent.steps, schedule.seconds(), deadline)
        self._metrics.note_yardsticks(self._yardsticks.means())
        if not final:
            self._player.hand_back()

    def report(self) -> None:
        """Tell the caller how it goes. Also look after the folder and the time that is left."""
        self._schedule.reported_progress()
        if not (self._player.first_round_seconds or self._finishing or not self.agent.steps):
            self._schedule.leave_time_for(self._guess_round_seconds())
        self.folder.write(self._mind_folder)
        rows = self._metrics.rows
        if self._listeners:
            progress = Progress(
                run_dir=self.folder.name,
                settings=self.settings,
                spaces=self._parts.spaces,
                workers=self._workers,
                steps=self.agent.steps,
                seconds=self._schedule.seconds(),
                goal=self._player.goal.value,
                goal_origin=self._player.goal.origin,
                rows=rows,
                new_rows=rows[self._rows_told :],
                yardsticks=self._yardsticks.means(),
                is_batched=self.episodes.group.seeds_together,
            )
            self._rows_told = len(rows)
            for listen in self._listeners:
                self._is_told_to_stop |= listen(progress)

    def log(self) -> None:
        """Write a row of metrics."""
        self._note_training()
        if row := self._metrics.next_row(self._schedule.seconds()):
            self._log.add(row)

    def save(self) -> None:
        """Write all that a resume needs. It must not see what `finish` does after its save."""
        if not (self._finishing and self.folder.snapshots.exists()):
            began, self._parts.seconds = time.monotonic(), self._schedule.seconds()
            self.folder.write(self._write_state)
            self._schedule.saved(self.agent.steps, took=time.monotonic() - began)

    def finish(self, stopped_by: str) -> Result:
        # Save first: a longer run would not evaluate here, so it must not resume from what follows.
        self.save()
        self._finishing, verdict, hides_state = True, Verdict(), False
        self._note_training()
        if self.settings.eval_every != 0:
            # This comes before the last episodes, since they use up the time that is left.
            hides_state = not self._validator.solved and history_helps(self.agent)
            verdict = self._test_best_policy()
        self._validator.settle_for(self._player.current_policy(), self.agent.steps)
        self._keep_champion()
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
        result = dataclasses.replace(result, advice=advise(seen))
        self._write_summary(result=dataclasses.asdict(result))
        return result

    def sum_up_so_far(self) -> str | None:
        """For a run that a signal stops: put its best score in run.json, and return it in words."""
        if not (best := self._validator.champion) or not best.card.returns:
            return None
        mean, count = statistics.fmean(best.card.returns), len(best.card)
        so_far = self._result("signal", Verdict(mean, returns=best.card.returns))
        self._write_summary(so_far=dataclasses.asdict(so_far))
        return (
            f"The best policy so far, from step {best.card.steps:,}, returned {mean:,.5g} over the "
            f"{count:,} episodes on which it was picked."
        )

    def close(self) -> None:
        self._log.flush()
        self._log.close()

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

    def _keep_champion(self) -> None:
        champion = self._validator.champion
        if champion and (
            champion.policy is not self._policy_in_file or not (self.folder.path / BEST).exists()
        ):
            self.folder.write(lambda: stored.as_checkpoint(champion).save(self.folder.path / BEST))
            self._policy_in_file = champion.policy

    def _write_state(self) -> None:
        if not all((self.folder.path / name).exists() for name in (CONFIG, SUMMARY)):
            self._write_description()
        self._parts.save(self.folder)
        self._player.current_policy().save(self.folder.path / LAST)
        self._keep_champion()

    def _write_description(self) -> None:
        self.folder.write_config(self.settings)
        self.folder.write_summary(self._summary)

    def _write_summary(self, **ending: Any) -> None:
        self.folder.write(lambda: self.folder.write_summary(self._summary | ending))

    def _guess_round_seconds(self) -> float:
        """Until a round of episodes has been timed, go by training's pace and its episodes."""
        rows = self._metrics.rows[-10:]
        lengths = [x for row in rows for name, x in row.items() if name.endswith("episode_length")]
        lengths += [episode.length for episode in self.episodes.finished[-100:]]
        longest = max(self.episodes.longest_running(), *lengths, 0)
        return FIRST_ROUND * longest * self._schedule.seconds() / self.agent.steps

    def _mind_folder(self) -> None:
        if (self.folder.path / CONFIG).exists():
            self.folder.snapshots.segments.write_ahead(self.agent.replay)
        else:  # it was emptied or deleted, so the run is on no disk
            self._write_description()
            self.save()
            self._keep_champion()

    def _result(self, stopped_by: str, verdict: Verdict) -> Result:
        best, steps, seconds = self._validator.champion, self.agent.steps, self._schedule.seconds()
        return Result(
            **result_paths(self.folder.name),
            steps=steps,
            updates=self.agent.learner.updates,
            target_syncs=self.agent.learner.syncs,
            seconds=seconds,
            steps_per_second=steps / max(seconds, 1e-6),
            solved=verdict.solved,
            goal=self._validator.goal,
            best_return=verdict.mean,
            best_episodes=len(verdict.returns),
            best_steps=best.card.steps if best else steps,
            stopped_by=stopped_by,
            device=self.settings.device,
            engine=self.settings.engine,
            best_ci95=verdict.ci95,
            hidden_disasters=verdict.hidden_disasters,
        )
