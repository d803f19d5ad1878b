"""A run in its folder: the chores between steps, and what happens when it ends."""

import dataclasses
import statistics
import time
from collections.abc import Callable

from dqn_cli.storage.checkpoint import BEST, LAST
from dqn_cli.storage.metrics import MetricsLog, read_rows
from dqn_cli.storage.run_folder import RunFolder
from dqn_cli.training.best import BestFile
from dqn_cli.training.logbook import Logbook
from dqn_cli.training.reports import Progress, Result, result_paths, summary
from dqn_cli.training.state import State

STEP_CAP = 10_000_000
SAVE_SECONDS, LONGEST_UNSAVED_SECONDS, SAVE_SHARE = 30, 180, 0.02
PROGRESS_SECONDS = 0.1


def reason_to_stop(state: State) -> str:
    """Why the run ends at this step, or nothing if it goes on."""
    s, steps, judge = state.settings, state.agent.steps, state.referee.judge
    if judge.solved and (s.steps is None or s.until_return is not None):
        return "solved"
    if s.steps is not None:
        return "steps" if steps >= s.steps else ""
    # Too noisy a return is never a safe promise for 100 episodes, so its plateau must do.
    if (
        steps == judge.last_steps
        and judge.stalled(steps, s.patience)
        and (s.until_return is None or judge.reached(s.until_return))
    ):
        return "plateau"
    return "cap" if steps >= STEP_CAP else ""


class Run:
    def __init__(
        self,
        folder: RunFolder,
        state: State,
        seconds: float,
        workers: int,
        check_signals: Callable[[], None],
        on_progress: Callable[[Progress], None] | None,
    ) -> None:
        """`seconds` is how long the run had trained before this process took it up."""
        self.folder, self._state, self._workers = folder, state, workers
        self.settings, self.agent, self.episodes = state.settings, state.agent, state.episodes
        self._referee, self._check_signals = state.referee, check_signals
        self._on_progress = on_progress
        rows = [row for row in read_rows(folder.path) if row["step"] <= self.agent.steps]
        folder.write_config(self.settings)
        folder.write_summary(summary(self.settings, self._referee.goal))
        metrics = MetricsLog(folder.path, self.settings, rows)
        self.logbook = Logbook(metrics, self.agent, self.episodes)
        self._best = BestFile(folder.path / BEST, self._referee, self.settings.best_by)
        self._progress_time = now = time.monotonic()
        self._began = now - max(seconds, rows[-1]["seconds"] if rows else 0)
        self._plan_save(0)

    def goes_on(self) -> bool:
        """Evaluate, log and save if it is time, and say whether to take another step."""
        steps, now, logbook = self.agent.steps, time.monotonic(), self.logbook
        self._check_signals()
        if now >= self._progress_time:
            self._report_progress()
            self.folder.snapshots.segments.write_ahead(self.agent.replay)
        if steps >= self._referee.judge.due:
            self._evaluate()
        if reason_to_stop(self._state):
            return False
        if logbook.pending or steps >= logbook.due:
            logbook.write(self._seconds())
        if now >= self._save_time or steps >= self._save_steps:
            self.save()
        return True

    def save(self) -> None:
        began = time.monotonic()
        self._state.save(self.folder, self._seconds(), self.logbook.pending)
        self._referee.current().save(self.folder.path / LAST)
        self._plan_save(time.monotonic() - began)

    def finish(self) -> Result:
        # Save first: a longer run would not evaluate here, so it must not resume from what follows.
        stopped_by = reason_to_stop(self._state)
        self.logbook.pending |= self.agent.learner.metrics()
        self.save()
        if self.settings.eval_every == 0:
            self._referee.current().save(self.folder.path / BEST)
        elif self._referee.judge.last_steps < self.agent.steps:
            self._evaluate(final=True)
        self.logbook.write(self._seconds())
        self._report_progress()
        result = self._result(stopped_by)
        ending = {"result": dataclasses.asdict(result)}
        self.folder.write_summary(summary(self.settings, result.goal) | ending)
        return result

    def _evaluate(self, final: bool = False) -> None:
        self.logbook.pending |= self.agent.learner.metrics()  # which stops a run that diverged
        self.logbook.pending |= self._referee.evaluate(self._check_signals, final)
        self._best.update()

    def _plan_save(self, took: float) -> None:
        """By steps if the user said so, and otherwise by the clock: the slower, the rarer."""
        every, never = self.settings.checkpoint_every, float("inf")
        wait = min(max(SAVE_SECONDS, took / SAVE_SHARE), LONGEST_UNSAVED_SECONDS)
        self._save_time = time.monotonic() + wait if every is None else never
        self._save_steps = (self.agent.steps // every + 1) * every if every else never

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _report_progress(self) -> None:
        self._progress_time = time.monotonic() + PROGRESS_SECONDS
        if self._on_progress:
            progress = Progress(
                run_dir=self.folder.path,
                settings=self.settings,
                spaces=self._state.spaces,
                workers=self._workers,
                steps=self.agent.steps,
                seconds=self._seconds(),
                goal=self._referee.goal,
                rows=self.logbook.rows,
            )
            self._on_progress(progress)

    def _result(self, stopped_by: str) -> Result:
        best, steps, seconds = self._best.trial, self.agent.steps, self._seconds()
        return Result(
            **result_paths(self.folder.path),
            steps=steps,
            updates=self.agent.learner.updates,
            target_syncs=self.agent.learner.syncs,
            seconds=seconds,
            steps_per_second=steps / seconds,
            solved=self._best.solved,
            goal=self._referee.goal,
            best_return=statistics.fmean(best.returns) if best else None,
            best_episodes=len(best.returns) if best else 0,
            best_steps=best.steps if best else steps,
            stopped_by=stopped_by,
            device=self.settings.device,
            engine=self.settings.engine,
        )
