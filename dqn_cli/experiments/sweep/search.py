"""Let Optuna choose the points of a sweep. trials.json and the runs are all that it keeps."""

import dataclasses
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dqn_cli import keyed_json
from dqn_cli.errors import InputError, import_extra
from dqn_cli.experiments.curves import Curve
from dqn_cli.experiments.estimates import iqm
from dqn_cli.experiments.sweep.plan import Plan
from dqn_cli.experiments.sweep.scheduler import Scheduler
from dqn_cli.files import write_atomically
from dqn_cli.settings import notation
from dqn_cli.settings.grid import Axis, Point, Range, overlay, shown

TRIALS, WINNER = "trials.json", "best.yaml"
DEFAULT_STEPS = 100_000
RANDOM_TRIALS = 8


@dataclasses.dataclass
class Trial:
    settings: Point
    folder: str  # a trial that repeats an earlier one shares its runs
    score: float | None = None  # None until all its seeds have finished


class Search:
    def __init__(self, plan: Plan, scheduler: Scheduler, goal: float | None) -> None:
        self._optuna = import_extra("optuna", "search", "--trials")
        self._optuna.logging.set_verbosity(self._optuna.logging.WARNING)
        self._plan, self._scheduler, self._goal = plan, scheduler, goal
        self._study = self._optuna.create_study(direction="maximize")
        self._space = {key: self._distribution(key, axis) for key, axis in plan.axes.items()}
        self.trials = _read_trials(scheduler.folder / TRIALS)
        self._open: dict[int, dict[str, dict[str, Any]]] = {}
        for number, trial in enumerate(self.trials):
            self._study.enqueue_trial(self._to_optuna(trial.settings))
            self._study.ask(self._space)
            self._begin(number)

    def total_runs(self) -> int:
        to_come = max(0, (self._plan.trials or 0) - len(self.trials))
        return self._plan.seeds * (len({trial.folder for trial in self.trials}) + to_come)

    def refill(self) -> None:
        """Score the trials that have ended, and ask for new ones only as places come free."""
        self._score_ended()
        while len(self.trials) < (self._plan.trials or 0) and self._scheduler.has_room():
            self._propose()
            self._score_ended()

    def winner(self) -> Trial | None:
        scored = [trial for trial in self.trials if trial.score is not None]
        return max(scored, key=lambda trial: trial.score or 0, default=None)

    def _propose(self) -> None:
        # Seeded by the trial's number, so that a resumed search does not draw its start again.
        number = len(self.trials)
        seed = int(np.random.SeedSequence([self._plan.first_seed, number]).generate_state(1)[0])
        self._study.sampler = self._optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=RANDOM_TRIALS
        )
        point = self._from_optuna(self._study.ask(self._space).params)
        same = (t for t in self.trials if self._to_optuna(t.settings) == self._to_optuna(point))
        self.trials.append(Trial(point, next((t.folder for t in same), f"trial-{number}")))
        self._write()
        self._begin(number)

    def _begin(self, number: int) -> None:
        trial = self.trials[number]
        runs = self._plan.runs(trial.settings, trial.folder)
        for settings in runs.values():
            if settings.get("steps") is None:  # scores compare only over the same steps
                settings["steps"] = DEFAULT_STEPS
                if settings.get("until_return") is None:
                    settings["until_return"] = self._goal
        self._open[number] = runs
        self._scheduler.add(runs)

    def _score_ended(self) -> None:
        ended = self._scheduler.ended
        for number in [n for n, runs in self._open.items() if all(name in ended for name in runs)]:
            runs, trial = self._open.pop(number), self.trials[number]
            if any(ended[name].error for name in runs):
                trial.score = None
                self._study.tell(number, state=self._optuna.trial.TrialState.FAIL)
            else:
                scores = [
                    Curve.read(self._scheduler.folder / name).average(settings["steps"])
                    for name, settings in runs.items()
                ]
                trial.score = float(iqm(scores))
                self._study.tell(number, trial.score)
            self._write()

    def _write(self) -> None:
        folder = self._scheduler.folder
        write_atomically(folder / TRIALS, keyed_json.dumps(self.trials, indent=2).encode())
        if winner := self.winner():
            settings = overlay(self._plan.settings, winner.settings)
            write_atomically(folder / WINNER, notation.to_yaml(settings).encode())

    def _distribution(self, key: str, axis: Axis) -> Any:
        kinds = self._optuna.distributions
        if isinstance(axis, list):
            return kinds.CategoricalDistribution([shown(key, value) for value in axis])
        whole = isinstance(axis.low, int) and isinstance(axis.high, int)
        kind = kinds.IntDistribution if whole else kinds.FloatDistribution
        return kind(axis.low, axis.high, log=axis.log)

    def _to_optuna(self, point: Point) -> dict[str, Any]:
        """Optuna's choices must be plain, so it sees them as text."""
        return {
            key: point[key] if isinstance(axis, Range) else shown(key, point[key])
            for key, axis in self._plan.axes.items()
        }

    def _from_optuna(self, drawn: dict[str, Any]) -> Point:
        return {
            key: _rounded(drawn[key], axis)
            if isinstance(axis, Range)
            else next(value for value in axis if shown(key, value) == drawn[key])
            for key, axis in self._plan.axes.items()
        }


def _rounded(value: float, within: Range) -> float:
    if isinstance(value, int):
        return value
    return min(max(float(f"{value:.5g}"), within.low), within.high)


def _read_trials(path: Path) -> list[Trial]:
    try:
        return msgspec.convert(keyed_json.loads(path.read_bytes()), list[Trial])
    except FileNotFoundError:
        if any(path.parent.glob("trial-*")):
            raise InputError(f"{path} is missing. Choose another --run-dir.") from None
        return []
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{path} is damaged ({error}). Choose another --run-dir.") from None
