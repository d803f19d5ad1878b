"""Open a new or a stopped run, and see to it that whatever stops it, it can be resumed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli import usercode
from dqn_cli.agent.agent import Agent
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.source import EnvLike
from dqn_cli.envs.task import Task
from dqn_cli.errors import BadStep, EnvError, InputError, Interrupted, RunError
from dqn_cli.settings import Settings
from dqn_cli.storage.metrics import Row
from dqn_cli.storage.run_folder import RunFolder, refuse_if_taken
from dqn_cli.training import setup, signals, warm_start
from dqn_cli.training.referee import Referee
from dqn_cli.training.reports import Progress, Result, command, stored_result
from dqn_cli.training.run import Run, reason_to_stop
from dqn_cli.training.state import State

log = logging.getLogger(__name__)


class NothingLeft(Exception):
    """The run to resume has already ended, with this result."""

    def __init__(self, result: Result) -> None:
        self.result = result


@contextmanager
def open_run(
    env: EnvLike | None,
    flags: dict[str, Any],
    config_file: str | Path | None,
    run_dir: str | Path | None,
    resume: str | Path | None,
    on_progress: Callable[[Progress], None] | None,
) -> Iterator[Run]:
    if resume and (config_file or run_dir):
        raise InputError(
            "A resumed run keeps its folder and settings. Drop --config and --run-dir."
        )
    path = Path(run_dir).expanduser() if run_dir else None
    with ExitStack() as stack:
        # Whatever can be refused comes before anything is written.
        folder = None
        if resume:
            folder = stack.enter_context(closing(RunFolder.reopen(Path(resume).expanduser())))
            env, chosen = setup.resumed_run(folder.path, env, flags)
        else:
            env, chosen = setup.new_run(env, flags, config_file)
            if path:
                refuse_if_taken(path)
        task = stack.enter_context(closing(setup.open_task(env, chosen)))
        settings = setup.resolve(task, chosen, resuming=bool(resume))
        state = _assemble(task, settings, stack)
        stack.enter_context(_naming_the_step(state.agent))
        seconds, pending = _go_on(state, folder) if folder else _begin(state)

        check_signals = stack.enter_context(signals.deferred())
        folder = folder or stack.enter_context(closing(RunFolder.create(path, settings.env)))
        stack.enter_context(_naming_the_folder(folder.path))
        for code in (settings.env, settings.network):
            if ":" in code:
                usercode.remember(code)
        workers = 0 if settings.one_instance else task.workers(settings.n_envs)
        run = Run(folder, state, seconds, workers, check_signals, on_progress)
        run.logbook.pending = pending
        # Overflow shows as a loss that is not finite, which is reported with its step.
        with closing(run.logbook), _resumable(run), np.errstate(over="ignore", invalid="ignore"):
            yield run


def _assemble(task: Task, s: Settings, stack: ExitStack) -> State:
    agent = setup.build_agent(task, s)
    stack.enter_context(agent.q.engine.training())
    group = stack.enter_context(closing(task.open(s.n_envs, local=s.one_instance)))
    episodes = Episodes(group, s.seed, s.frame_stack)
    referee = stack.enter_context(closing(Referee(task, agent, episodes, s)))
    return State(s, task.spaces, agent, episodes, referee)


def _begin(state: State) -> tuple[float, Row]:
    if state.settings.init_from:
        warm_start.load(state.agent, state.settings)
    state.episodes.start()
    state.agent.act(state.episodes.observations)
    return 0, {}


def _go_on(state: State, folder: RunFolder) -> tuple[float, Row]:
    if not folder.snapshots.exists():  # it was killed before its first save
        return _begin(state)
    loaded = state.load(folder)
    if reason_to_stop(state) and (result := stored_result(folder.path)):
        log.warning(
            f"Nothing is left: {folder.path} has finished. "
            f"To go on, add --steps with more than {state.agent.steps:,}."
        )
        raise NothingLeft(result)
    setup.warn_if_too_short(state.settings, state.agent.steps)
    state.bring_back_episodes()
    return loaded


@contextmanager
def _resumable(run: Run) -> Iterator[None]:
    """After a signal or a fault of the environment, our own state is whole, so it is saved."""
    how = f"Resume with: {command(['train', '--resume', str(run.folder.path)], run.settings)}"
    try:
        try:
            yield
        except (Interrupted, EnvError, BadStep) as error:
            if not (isinstance(error, Interrupted) and error.at_once):
                run.save()
                error.add_note(f"Saved at step {run.agent.steps:,}.")
            raise
    except (Interrupted, EnvError, BadStep, OSError) as error:  # also from that save
        error.add_note(how)
        raise


@contextmanager
def _naming_the_step(agent: Agent) -> Iterator[None]:
    try:
        yield
    except BadStep as error:
        raise _with_notes(EnvError(f"At step {agent.steps:,}, {error}."), error) from None


@contextmanager
def _naming_the_folder(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Cannot write to {path}: {error.strerror or error}. What was saved is whole."
        raise _with_notes(RunError(message), error) from error


def _with_notes(error: Exception, source: Exception) -> Exception:
    error.__notes__ = getattr(source, "__notes__", [])
    return error
