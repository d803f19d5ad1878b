"""A run in its folder: the chores between steps, and what happens when it stops."""

import dataclasses
import logging
import math
import platform
import sys
import time
from collections.abc import Callable
from typing import Any

from dqn_cli import __version__
from dqn_cli.agent.agent import Agent
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.group import Spaces
from dqn_cli.settings import Settings
from dqn_cli.storage.checkpoint import BEST, LAST, Checkpoint
from dqn_cli.storage.metrics import MetricsLog, Row, read_rows
from dqn_cli.storage.run_folder import RunFolder
from dqn_cli.training.referee import Referee, episode_metrics
from dqn_cli.training.reports import Progress, Result

log = logging.getLogger(__name__)

STEP_CAP = 10_000_000
SAVE_SECONDS, LONGEST_UNSAVED_SECONDS, SAVE_SHARE = 30, 180, 0.02
PROGRESS_SECONDS = 0.1
NOTABLE_CLIPPING = 0.01


@dataclasses.dataclass
class Run:
    folder: RunFolder
    settings: Settings
    spaces: Spaces
    agent: Agent
    episodes: Episodes
    referee: Referee
    check_signals: Callable[[], None]
    on_progress: Callable[[Progress], None] | None
    workers: int

    def __post_init__(self) -> None:
        self._began = time.monotonic()
        self._save_time, self._progress_time = self._began + SAVE_SECONDS, self._began
        self._saved_at = self._logged_at = self._kept_rows = 0
        self._written_best: Checkpoint | None = None
        self._clipping_told = False
        self._pending: Row = {}  # an evaluation that is not yet in the log

    def restore(self, state: dict[str, Any]) -> None:
        self.folder.snapshots.load_replay(
            self.agent.replay,
            self.agent.q.engine.architecture.table_rows // self.settings.frame_stack,
        )
        self.agent.restore(state["agent"])
        self.episodes.restore(state["episodes"])
        self.referee.restore(state["referee"])
        self._began -= state["seconds"]
        self._saved_at, self._logged_at, self._kept_rows = (
            self.agent.steps,
            state["logged_at"],
            state["rows"],
        )
        self._pending = state["pending"]
        self._written_best = self.referee.best  # the file may be newer; it stays until it is beaten

    def open_log(self) -> MetricsLog:
        self.folder.write_config(self.settings)
        self.folder.write_summary(self._summary())
        self.log = MetricsLog(
            self.folder.path, self.settings, read_rows(self.folder.path, self._kept_rows)
        )
        return self.log

    def goes_on(self) -> bool:
        """Evaluate, log and save if it is time, and say whether to take another step."""
        steps, now, s = self.agent.steps, time.monotonic(), self.settings
        self.check_signals()
        if self.on_progress and now >= self._progress_time:
            self._progress_time = now + PROGRESS_SECONDS
            self.on_progress(self._progress())
        if steps >= self.referee.judge.due:
            self._pending = self.agent.learner.metrics() | self.referee.evaluate(self.check_signals)
            self._write_best()
        if self.reason_to_stop():
            return False
        if self._pending or steps >= self._logged_at + max(500, self._logged_at // 100):
            self._log()
        every = s.checkpoint_every
        if (
            now >= self._save_time
            if every is None
            else every and steps // every > self._saved_at // every
        ):
            self.save()
        return True

    def reason_to_stop(self) -> str:
        s, steps, judge, goal = (
            self.settings,
            self.agent.steps,
            self.referee.judge,
            self.referee.goal,
        )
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

    def save(self) -> None:
        began = time.monotonic()
        self.folder.snapshots.save(self._state(), self.agent.replay)
        self.referee.current().save(self.folder.path / LAST)
        self._saved_at, now = self.agent.steps, time.monotonic()
        self._save_time = now + min(
            max(SAVE_SECONDS, (now - began) / SAVE_SHARE), LONGEST_UNSAVED_SECONDS
        )

    def finish(self) -> Result:
        """Save first: a longer run would not evaluate here, so it must not resume from what follows."""
        stopped_by, referee, steps = self.reason_to_stop(), self.referee, self.agent.steps
        self._pending |= self.agent.learner.metrics()
        self.save()
        if self.settings.eval_every != 0 and referee.judge.last_steps < steps:
            self._pending |= referee.evaluate(lambda: None, final=True)
        (referee.best or referee.current()).save(self.folder.path / BEST)
        self._log()
        if self.on_progress:
            self.on_progress(self._progress())
        best, goal, seconds = referee.judge.best, referee.goal, self._seconds()
        result = Result(
            run_dir=str(self.folder.path),
            checkpoint=str(self.folder.path / BEST),
            last_checkpoint=str(self.folder.path / LAST),
            steps=steps,
            updates=self.agent.learner.updates,
            target_syncs=self.agent.learner.syncs,
            seconds=seconds,
            steps_per_second=steps / seconds,
            solved=None if goal is None or best is None else referee.judge.reached(goal),
            goal=goal,
            best_return=best and math.fsum(best.returns) / len(best.returns),
            best_episodes=len(best.returns) if best else 0,
            best_steps=best.steps if best else steps,
            stopped_by=stopped_by,
            device=self.settings.device,
            engine=self.settings.engine,
        )
        self.folder.write_summary(self._summary() | {"result": dataclasses.asdict(result)})
        return result

    def _state(self) -> dict[str, Any]:
        return {
            "agent": self.agent.state(),
            "episodes": self.episodes.state(),
            "referee": self.referee.state(),
            "spaces": self.spaces,
            "seconds": self._seconds(),
            "logged_at": self._logged_at,
            "rows": len(self.log.rows),
            "pending": self._pending,
        }

    def _write_best(self) -> None:
        if self.referee.best and self.referee.best is not self._written_best:
            self.referee.best.save(self.folder.path / BEST)
            self._written_best = self.referee.best

    def _log(self) -> None:
        steps, seconds = self.agent.steps, self._seconds()
        before = self.log.rows[-1] if self.log.rows else {"step": 0, "seconds": 0}
        if steps == before["step"]:
            return
        row = (
            self._pending
            | self.agent.learner.metrics()
            | {
                "step": steps,
                "seconds": seconds,
                "train/epsilon": self.agent.explorer.epsilon(steps),
                "time/steps_per_second": (steps - before["step"])
                / max(seconds - before["seconds"], 1e-6),
            }
        )
        self.log.add(row | episode_metrics("train", self.episodes.finished, "episode_return"))
        self.episodes.finished, self._pending, self._logged_at = [], {}, steps
        if row.get("train/support_clipping", 0) > NOTABLE_CLIPPING and not self._clipping_told:
            self._clipping_told = True
            log.warning(
                "At step %s, targets outside the categorical head's atoms are being clipped. If "
                "train/support_clipping stays up, widen --v-min and --v-max.",
                f"{steps:,}",
            )

    def _seconds(self) -> float:
        return time.monotonic() - self._began

    def _progress(self) -> Progress:
        return Progress(
            self.folder.path,
            self.settings,
            self.spaces,
            self.workers,
            self.agent.steps,
            self._seconds(),
            self.referee.goal,
            self.log.rows,
        )

    def _summary(self) -> dict[str, Any]:
        libraries = [
            name
            for name in ("numpy", "gymnasium", "llvmlite", "torch", "ale_py")
            if name in sys.modules
        ]
        versions = {name: str(sys.modules[name].__version__) for name in libraries}
        return {
            "versions": {"dqn": __version__, "python": platform.python_version()} | versions,
            "platform": f"{platform.system()} {platform.machine()}",
            "device": self.settings.device,
            "engine": self.settings.engine,
            "goal": self.referee.goal,
        }
