"""A run in its folder: logging, saving and reporting, with or without an environment."""

import abc
import dataclasses
import time
from collections.abc import Callable
from typing import Any

from dqn_cli.storage.checkpoint import BEST, LAST, Checkpoint, policy_of
from dqn_cli.storage.logs import MetricsLog
from dqn_cli.storage.run_folder import CONFIG, SUMMARY, RunFolder
from dqn_cli.training.parts import Parts
from dqn_cli.training.reports import Progress, Result, result_paths
from dqn_cli.training.schedule import Schedule


class Run(abc.ABC):
    _best_in_file: Checkpoint | None = None

    def __init__(
        self,
        folder: RunFolder,
        parts: Parts,
        summary: dict[str, Any],
        check_signals: Callable[[], None],
        listeners: list[Callable[[Progress], bool]],
    ) -> None:
        self.folder, self._parts, self._summary = folder, parts, summary
        self.settings, self.agent, self._metrics = parts.settings, parts.agent, parts.metrics
        self.check_signals = check_signals
        self._listeners, self._rows_told = listeners, len(self._metrics.rows)
        self._finishing = self._is_told_to_stop = False
        folder.write(self._write_description)
        self._log = MetricsLog(lambda: folder.path, self.settings, self._metrics.rows)
        self._keep_best()
        self._schedule = Schedule(self.settings, self.agent.steps, parts.seconds)

    @abc.abstractmethod
    def evaluation_is_due(self) -> bool: ...

    @abc.abstractmethod
    def evaluate(self) -> None:
        """Let the current policy challenge the best one."""

    @abc.abstractmethod
    def _conclude(self, stopped_by: str) -> Result: ...

    @abc.abstractmethod
    def _keep_best(self) -> None:
        """See to it that the best checkpoint holds the best policy."""

    @abc.abstractmethod
    def _plan_ending(self) -> None:
        """Tell the schedule how long the run will need after training."""

    @abc.abstractmethod
    def _own_progress(self) -> dict[str, Any]:
        """The fields of a `Progress` that depend on the kind of run."""

    def sum_up_so_far(self) -> str | None:
        """For a run that a signal stops: put its best score in run.json, and return it in words."""
        return None

    def row_is_due(self) -> bool:
        return bool(self._metrics.pending) or self.agent.steps >= self._metrics.due

    def save_is_due(self) -> bool:
        schedule = self._schedule
        return time.monotonic() >= schedule.save_time or self.agent.steps >= schedule.save_steps

    def reason_to_stop(self) -> str:
        """A `stopped_by`, or nothing if the run goes on."""
        out_of_time = time.monotonic() >= self._schedule.end_of_training
        told = "on_progress" if self._is_told_to_stop else ""
        return self._parts.limit_reached() or told or ("time" if out_of_time else "")

    def report_is_due(self) -> bool:
        return time.monotonic() >= self._schedule.progress_time

    def report(self) -> None:
        """Tell the caller how it goes. Also look after the folder and the time that is left."""
        self._schedule.reported_progress()
        if self.agent.steps and not self._finishing:
            self._plan_ending()
        self.folder.write(self._mind_folder)
        rows = self._metrics.rows
        if self._listeners:
            progress = Progress(
                run_dir=self.folder.name,
                settings=self.settings,
                spaces=self._parts.spaces,
                steps=self.agent.steps,
                seconds=self._schedule.seconds(),
                rows=rows,
                new_rows=rows[self._rows_told :],
                **self._own_progress(),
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
        self._finishing = True
        self._note_training()
        result = self._conclude(stopped_by)
        self._write_summary(result=dataclasses.asdict(result))
        return result

    def close(self) -> None:
        self._log.flush()
        self._log.close()

    def _note_training(self) -> None:
        self._metrics.note_training([])

    def _write_best(self, policy: Checkpoint, stored: Callable[[], Checkpoint]) -> None:
        if policy is not self._best_in_file or not (self.folder.path / BEST).exists():
            self.folder.write(lambda: stored().save(self.folder.path / BEST))
            self._best_in_file = policy

    def _write_state(self) -> None:
        if not all((self.folder.path / name).exists() for name in (CONFIG, SUMMARY)):
            self._write_description()
        self._parts.save(self.folder)
        policy_of(self.agent).save(self.folder.path / LAST)
        self._keep_best()

    def _write_description(self) -> None:
        self.folder.write_config(self.settings)
        self.folder.write_summary(self._summary)

    def _write_summary(self, **ending: Any) -> None:
        self.folder.write(lambda: self.folder.write_summary(self._summary | ending))

    def _mind_folder(self) -> None:
        if (self.folder.path / CONFIG).exists():
            self.folder.snapshots.segments.write_ahead(self.agent.replay)
        else:  # it was emptied or deleted, so the run is on no disk
            self._write_description()
            self.save()
            self._keep_best()

    def _plain_result(self, stopped_by: str, best_steps: int) -> Result:
        """One that says nothing yet of how good the best policy is."""
        steps, seconds = self.agent.steps, self._schedule.seconds()
        return Result(
            **result_paths(self.folder.name),
            steps=steps,
            updates=self.agent.learner.updates,
            target_syncs=self.agent.learner.syncs,
            seconds=seconds,
            steps_per_second=steps / max(seconds, 1e-6),
            solved=None,
            goal=self._parts.goal,
            best_return=None,
            best_episodes=0,
            best_steps=best_steps,
            stopped_by=stopped_by,
            device=self.settings.device,
            engine=self.settings.engine,
        )
