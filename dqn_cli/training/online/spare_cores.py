"""Move a quick environment to worker processes, once its run has turned out not to be short.

One worker steps training's copies while the network learns, and others share each evaluation. The
move happens only if it changes nothing, so it may go by the clock.
"""

import contextlib
import math
import statistics
import time

from dqn_cli import processes
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.fingerprint import state_digest
from dqn_cli.envs.group import EnvGroup, LocalGroup
from dqn_cli.envs.seeds import state_of_globals
from dqn_cli.envs.task import EVALUATION_COPIES, SLOW_STEP, Task
from dqn_cli.envs.workers import WorkerGroup, start_workers
from dqn_cli.errors import InputError, RunError
from dqn_cli.machine import cores, room_for_twins
from dqn_cli.settings import Settings
from dqn_cli.training.validation.player import Player
from dqn_cli.training.validation.statistics import FIRST_ROUND

START_SECONDS = 1.0  # that the workers get for their imports, while training goes on
OPENINGS = 10  # the move opens all copies again, so it waits for so many times as long as that took


class SpareCores:
    def __init__(
        self,
        task: Task,
        episodes: Episodes,
        player: Player,
        settings: Settings,
        opening_seconds: float,
        stack: contextlib.ExitStack,
    ) -> None:
        s = self._settings = settings
        self._task, self._episodes, self._player, self._stack = task, episodes, player, stack
        is_free = processes.is_own_program and s.workers is None and s.engine == "compiled"
        may_move = is_free and isinstance(episodes.group, LocalGroup) and cores() > 1
        self._due = time.monotonic() + OPENINGS * opening_seconds if may_move else math.inf
        self._workers: list[processes.Worker] = []
        self._globals = b""

    def use_when_due(self) -> None:
        """Call this while a step has been started."""
        if time.monotonic() < self._due:
            return
        if self._workers:
            self._move()
        elif statistics.median(self._episodes.waits) > SLOW_STEP:  # all copies share one trip
            self._start()

    def _start(self) -> None:
        self._due = math.inf
        count = 1 if self._settings.eval_every == 0 else 1 + min(cores(), FIRST_ROUND)
        if room_for_twins() >= count:
            self._workers, self._globals = start_workers(count), state_of_globals()
            self._stack.callback(self._stop_unused)
            self._due = time.monotonic() + START_SECONDS

    def _move(self) -> None:
        """Whatever goes wrong in a worker, the run can go on here."""
        self._due, episodes, player = math.inf, self._episodes, self._player
        with contextlib.suppress(InputError, RunError), contextlib.ExitStack() as opened:
            opened.callback(self._stop_unused)
            if state_of_globals() != self._globals:  # the environment draws from them
                return
            twins = opened.enter_context(self._open(self._task, self._settings.n_envs, 1))
            if episodes.not_repeated_by(twins):
                return
            if twins.call(_state, [()]) != [_state(episodes.group)]:
                return
            if count := len(self._workers):
                size = EVALUATION_COPIES * count
                player.helpers = opened.enter_context(self._open(player, size, count))
            self._stack.push(opened.pop_all())
            episodes.move_to(twins)

    def _open(self, like: Task | Player, size: int, count: int) -> contextlib.closing[WorkerGroup]:
        workers, self._workers = self._workers[:count], self._workers[count:]
        group = WorkerGroup(like.source, like.spaces, size, workers, self._settings.seed)
        return contextlib.closing(group)

    def _stop_unused(self) -> None:
        while self._workers:
            self._workers.pop().stop()


def _state(group: EnvGroup) -> str:
    """It shows what one episode would not, such as a count that makes later ones harder."""
    assert isinstance(group, LocalGroup)
    return state_digest(group.envs[-1])
