"""Open a new or a stopped run, and see to it that whatever ends it, nothing is lost."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli.datasets.dataset import DataSet
from dqn_cli.display import notebook
from dqn_cli.envs.fingerprint import fingerprint
from dqn_cli.envs.rules import RuleLike
from dqn_cli.envs.seeds import seeded_globals
from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import (
    USER_FAULTS,
    BadStep,
    Diverged,
    EnvError,
    InputError,
    Interrupted,
    RunError,
    WriteError,
)
from dqn_cli.storage.run_folder import RunFolder, is_run, refuse_if_taken, set_aside
from dqn_cli.training import choices, signals, warm_start
from dqn_cli.training.offline.parts import OfflineParts
from dqn_cli.training.offline.run import OfflineRun
from dqn_cli.training.online.parts import OnlineParts
from dqn_cli.training.online.run import OnlineRun
from dqn_cli.training.parts import Parts, saved_spaces
from dqn_cli.training.reports import Progress, Result, command, stored_result, summary
from dqn_cli.training.run import Run
from dqn_cli.usercode import Name

log = logging.getLogger(__name__)


class NothingLeft(Exception):
    """The run to resume has already ended, with this result."""

    def __init__(self, result: Result) -> None:
        self.result = result


@contextmanager
def open_run(
    env: EnvLike | None,
    baseline: RuleLike | None,
    flags: dict[str, Any],
    config_file: str | Path | None,
    run_dir: str | Path | None,
    resume: str | Path | None,
    listeners: list[Callable[[Progress], bool]],
) -> Iterator[Run]:
    if resume and (config_file or run_dir):
        raise InputError(
            "A resumed run keeps its folder and settings. Drop --config and --run-dir."
        )
    path = Path(run_dir).expanduser() if run_dir else None
    home = Path.cwd()  # before an environment can change it
    flags = flags if baseline is None else flags | {"baseline": str(Name.of(baseline))}
    # A notebook's cell is made to be run again, and its later cells are to find the newest run.
    is_rerun = path and is_run(path) and notebook.is_open()
    with ExitStack() as stack:
        # Whatever can be refused comes before anything is written.
        folder = None
        if resume:
            folder = stack.enter_context(closing(RunFolder.reopen(Path(resume).expanduser())))
            env, chosen = choices.resumed_run(folder.name, env, flags)
        else:
            env, chosen = choices.new_run(env, flags, config_file)
            if path and not is_rerun:
                refuse_if_taken(path)
        baseline = choices.baseline_of(baseline, chosen)
        identity = fingerprint(env)
        stack.enter_context(seeded_globals(chosen.get("seed", 0)))
        is_saved = bool(folder and folder.snapshots.exists())
        data = DataSet(chosen["data"]) if chosen.get("data") and not is_saved else None
        like = (folder and saved_spaces(folder)) or warm_start.trained_spaces(chosen)
        if chosen["env"]:
            task = stack.enter_context(closing(choices.open_task(env, chosen, like)))
            settings = choices.resolve(task, chosen, bool(resume), data)
            parts: Any = OnlineParts.of(task, settings, baseline, stack)
        else:
            parts = OfflineParts.of(*choices.without_environment(data, chosen, like), stack)
        try:
            _go_on(parts, folder) if folder and is_saved else _begin(parts, folder, data)
        except BadStep as error:
            raise _at_step(error, parts.agent.steps) from None

        check_signals, s = stack.enter_context(signals.deferred()), parts.settings
        names = [*map(Name.parse, (s.env, s.network, s.baseline))]
        if path and is_rerun:
            log.warning(f"The run that was in {path} is now named {set_aside(home / path).name}.")
        label = names[0].label or Path(s.data).name
        folder = folder or stack.enter_context(closing(RunFolder.create(path, label, home)))
        for name in names:
            name.remember()
        kind = OnlineRun if s.env else OfflineRun
        run = kind(folder, parts, summary(s, parts.goal, identity), check_signals, listeners)
        # Overflow shows as a loss that is not finite, which is reported with its step.
        with closing(run), _one_way_out(run), np.errstate(over="ignore", invalid="ignore"):
            yield run


def _begin(parts: Parts, folder: RunFolder | None, data: DataSet | None) -> None:
    if folder:
        log.warning(f"{folder.name} was stopped before its first save, so it starts from step 0.")
    if parts.settings.init_from:
        warm_start.load(parts.agent, parts.settings)
    parts.begin(data)


def _go_on(parts: Parts, folder: RunFolder) -> None:
    before, now = parts.load(folder), parts.settings
    if result := stored_result(folder.name):
        same_limits = all(getattr(before, n) == getattr(now, n) for n in choices.LIMITS)
        ends_alike = same_limits and result.goal == parts.goal
        if parts.limit_reached() or (
            ends_alike and result.stopped_by not in ("time", "on_progress")
        ):
            log.warning(
                f"Nothing is left: {folder.name} has finished. "
                f"To go on, add --steps with more than {parts.agent.steps:,}."
                + " To score a rule, use dqn eval --baseline."
                * (now.baseline != before.baseline)
            )
            raise NothingLeft(result)
    choices.warn_if_too_short(parts.settings, parts.agent.steps)
    parts.go_on()


@contextmanager
def _one_way_out(run: Run) -> Iterator[None]:
    """Whatever ends a run early: save it if its state is whole, and raise the true cause."""
    try:
        yield
    except BadStep as error:
        raise _rescue(run, _at_step(error, run.agent.steps)) from None
    except (*USER_FAULTS, KeyboardInterrupt) as error:
        _rescue(run, error)
        raise


def _rescue(run: Run, error: BaseException) -> BaseException:
    """Save the run if that can be done, and add to the error what was saved and where."""
    at_once = isinstance(error, Interrupted) and error.at_once
    try:
        if run.agent.can_save and not at_once and not isinstance(error, Diverged | WriteError):
            run.save()
            if isinstance(error, KeyboardInterrupt) and (score := run.sum_up_so_far()):
                error.add_note(score)
            error.add_note(f"Saved at step {run.agent.steps:,}.")
    except (RunError, Interrupted) as failure:
        error.add_note(f"Not saved. {failure}" if isinstance(failure, RunError) else "Not saved.")
    if not isinstance(error, Diverged):  # which would only happen again
        error.add_note(
            f"Resume with: {command(['train', '--resume', run.folder.name], run.settings)}"
        )
    return error


def _at_step(error: BadStep, steps: int) -> EnvError:
    return EnvError(f"At step {steps:,}, {error}.")
