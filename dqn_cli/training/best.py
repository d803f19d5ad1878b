"""A run's best checkpoint, which only a better one may replace."""

import contextlib
from pathlib import Path

import msgspec

from dqn_cli.errors import InputError
from dqn_cli.storage import checkpoint
from dqn_cli.storage.checkpoint import Checkpoint
from dqn_cli.training.judge import Trial
from dqn_cli.training.referee import Referee


class BestFile:
    """Follows the referee's best policy, with one exception.

    The file of a resumed run may come from an evaluation after the last save, of which the referee
    knows nothing. It stays until the referee has one as good.
    """

    def __init__(self, path: Path, referee: Referee, best_by: str) -> None:
        self._path, self._referee, self._best_by = path, referee, best_by
        self._offered: Trial | None = None
        self._inherited: Trial | None = None
        with contextlib.suppress(InputError, msgspec.ValidationError):  # then there is none to keep
            self._inherited = msgspec.convert(checkpoint.load(path).about.trial, Trial)
        self.update()

    @property
    def trial(self) -> Trial | None:
        """The episodes of the policy in the file."""
        return self._inherited or self._referee.judge.best

    @property
    def solved(self) -> bool | None:
        goal, trial = self._referee.goal, self.trial
        return None if goal is None or trial is None else trial.reaches(goal)

    def update(self) -> None:
        best, trial = self._referee.best, self._referee.judge.best
        if best is None or trial is None or trial is self._offered:
            return
        goal = self._referee.goal if self._best_by == "return" else None
        if self._inherited is None or trial.is_as_good_as(self._inherited, goal):
            about = msgspec.structs.replace(best.about, trial=msgspec.to_builtins(trial))
            Checkpoint(best.weights, about).save(self._path)
            self._inherited = None
        self._offered = trial
