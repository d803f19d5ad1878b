"""Keep a pool busy with a sweep's runs, and keep track of how each of them ended."""

import dataclasses
import logging
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from dqn_cli.errors import Interrupted
from dqn_cli.experiments.sweep.jobs import Advanced, Ended, Job, Pool, Warned
from dqn_cli.storage.run_folder import read_summary
from dqn_cli.training import signals

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SweepRun:
    name: str
    run_dir: str
    error: str | None = None
    steps: int | None = None
    best_return: float | None = None
    solved: bool | None = None
    done_before: bool = False


@dataclasses.dataclass(frozen=True)
class SweepProgress:
    run_dir: Path
    total: int
    seconds: float
    running: list[Advanced]
    ended: list[SweepRun]


class Scheduler:
    def __init__(self, folder: Path, pool: Pool, factory: Any) -> None:
        self.folder, self._pool, self._factory = folder, pool, factory
        self.ended: dict[str, SweepRun] = {}
        self._waiting: deque[Job] = deque()
        self._running: dict[str, Advanced] = {}
        self.order: dict[str, int] = {}  # every run's place in the queue

    def add(self, runs: dict[str, dict[str, Any]]) -> None:
        """Queue those runs that are new to this sweep, and that no earlier command has finished."""
        for name, settings in runs.items():
            if name in self.order:
                continue
            self.order[name] = len(self.order)
            if "result" in read_summary(self.folder / name):
                self._end(name, done_before=True)
            else:
                spec = gym.registry.get(settings["env"])
                self._waiting.append(Job(name, self.folder / name, settings, self._factory, spec))

    def has_room(self) -> bool:
        return len(self._waiting) + len(self._running) < self._pool.slots()

    def run(
        self,
        total: Callable[[], int],
        on_progress: Callable[[SweepProgress], None] | None,
        refill: Callable[[], None] = lambda: None,
    ) -> None:
        """Work until nothing is left. `refill` may look at the ended runs, and add more."""
        began = time.monotonic()
        with signals.deferred() as check_signals:
            try:
                while True:
                    check_signals()
                    refill()
                    while self._waiting and len(self._running) < self._pool.slots():
                        job = self._waiting.popleft()
                        self._pool.start(job)
                        self._running[job.name] = Advanced(job.name, 0, None)
                    if on_progress:
                        seconds = time.monotonic() - began
                        running, ended = list(self._running.values()), list(self.ended.values())
                        on_progress(SweepProgress(self.folder, total(), seconds, running, ended))
                    if not self._running:
                        return
                    self._take_events()
            except BaseException as error:
                if not (isinstance(error, Interrupted) and error.at_once):
                    self._save_running()
                raise

    def _save_running(self) -> None:
        log.info("Saving the runs that are under way. Ctrl-C now stops at once.")
        self._pool.ask_to_stop()
        while self._running:
            self._take_events()

    def _take_events(self) -> None:
        for event in self._pool.events():
            match event:
                case Advanced():
                    self._running[event.name] = event
                case Warned():
                    log.warning("%s", event.message)
                case Ended():
                    del self._running[event.name]
                    self._end(event.name, event.error)

    def _end(self, name: str, error: str | None = None, done_before: bool = False) -> None:
        folder = self.folder / name
        result = read_summary(folder).get("result", {})
        figures = {key: result.get(key) for key in ("steps", "best_return", "solved")}
        self.ended[name] = SweepRun(name, str(folder), error, **figures, done_before=done_before)
