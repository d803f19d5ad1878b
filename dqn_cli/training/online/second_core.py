"""Move a quick environment's training copies to a worker, which steps while the network learns.

The run goes on here while twins of the copies open there, and moves only if they stand exactly as
the copies do. So the move changes no weight, and may go by the clock.
"""

import contextlib
import math
import statistics
import time
from typing import TYPE_CHECKING, Any

from dqn_cli import processes
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.fingerprint import state_digest
from dqn_cli.envs.group import EnvGroup, LocalGroup
from dqn_cli.envs.seeds import restore_globals, state_of_globals
from dqn_cli.envs.task import SLOW_STEP, Task
from dqn_cli.errors import InputError, RunError
from dqn_cli.machine import cores, has_room_for_twin
from dqn_cli.settings import Settings

if TYPE_CHECKING:
    from concurrent.futures import Future

    from dqn_cli.envs.workers import WorkerGroup

SHORT_RUN = 0.5  # seconds, in which a worker would not repay its start
WORKER_FAULTS = InputError, RunError, OSError  # after any of them, the run can still go on here


class SecondCore:
    def __init__(self, task: Task, episodes: Episodes, settings: Settings) -> None:
        s = self._settings = settings
        self._task, self._episodes = task, episodes
        is_free = processes.is_own_program and s.workers is None and s.engine == "compiled"
        may_move = is_free and isinstance(episodes.group, LocalGroup) and cores() > 1
        self._due = time.monotonic() + SHORT_RUN if may_move else math.inf
        self._twins: WorkerGroup | None = None
        self._opening: Future[WorkerGroup] | None = None

    def use_when_due(self) -> None:
        """Call this while a step has been started."""
        with contextlib.suppress(*WORKER_FAULTS):
            if self._opening and self._opening.done():
                self._move(self._opening)
            elif time.monotonic() >= self._due and self._would_pay():
                self._due = math.inf
                self._open()

    def close(self) -> None:
        if twins := self._twins:
            self._twins = None
            if self._opening and not self._opening.done():  # the environment may hang there
                twins.kill()
                self._opening.exception()  # waits for the thread to let go of the pipe
            twins.close()

    def _would_pay(self) -> bool:
        return statistics.median(self._episodes.waits) > SLOW_STEP  # all copies share one trip

    def _open(self) -> None:
        # Imported late, so that a short run does not pay for them.
        from concurrent.futures import ThreadPoolExecutor

        from dqn_cli.envs.workers import WorkerGroup

        task, s = self._task, self._settings
        if has_room_for_twin():
            self._twins = WorkerGroup(task.source, task.spaces, s.n_envs, 1, s.seed)
            thread = ThreadPoolExecutor(1)
            self._opening = thread.submit(self._twins.opened)
            thread.shutdown(wait=False)

    def _move(self, opened: "Future[WorkerGroup]") -> None:
        self._opening, episodes, here = None, self._episodes, self._episodes.group
        try:
            twins = opened.result()
            if not episodes.not_repeated_by(twins) and twins.call(_state) == [_state(here)]:
                twins.call(_take_globals, state_of_globals())
                episodes.move_to(twins)
        finally:
            if episodes.group is here:
                self.close()


def _state(group: EnvGroup) -> str:
    """It shows what one episode would not, such as a count that makes later ones harder."""
    assert isinstance(group, LocalGroup)
    return state_digest(group.envs)


def _take_globals(group: LocalGroup, state: tuple[Any, Any]) -> None:
    restore_globals(state)
