"""Open a new or a stopped run, and see to it that whatever stops it, it can be resumed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dqn_cli import usercode
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import BadStep, EnvError, InputError, Interrupted, RunError
from dqn_cli.storage.run_folder import RunFolder, read_summary, refuse_if_taken
from dqn_cli.training import setup, signals
from dqn_cli.training.referee import Referee
from dqn_cli.training.reports import Progress, Result, command
from dqn_cli.training.run import Run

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
    with ExitStack() as stack:
        path = Path(given).expanduser() if (given := resume or run_dir) else None
        folder = None
        if resume and path:
            if config_file or run_dir:
                raise InputError(
                    "A resumed run keeps its folder and settings. Drop --config and --run-dir."
                )
            folder = stack.enter_context(closing(RunFolder.reopen(path)))
            env, chosen = setup.resumed_run(path, env, flags)
        else:
            env, chosen = setup.new_run(env, flags, config_file)
            if path:
                refuse_if_taken(path)
        task = stack.enter_context(closing(setup.open_task(env, chosen)))
        settings = setup.resolve(task, chosen)
        agent = setup.build_agent(task, settings)
        group = stack.enter_context(
            closing(task.open(settings.n_envs, local=settings.one_instance))
        )
        episodes = Episodes(group, settings.seed, settings.frame_stack)
        referee = stack.enter_context(closing(Referee(task, agent, episodes, settings)))
        state = folder and folder.snapshots.exists() and folder.snapshots.load_state()
        if not state:
            if settings.init_from:
                setup.start_from(settings.init_from, agent)
            with _naming_the_step(lambda: 0):
                episodes.start()
            agent.act(episodes.observations)

        check_signals = stack.enter_context(signals.deferred())
        folder = folder or stack.enter_context(closing(RunFolder.create(path, settings.env)))
        workers = 0 if settings.one_instance else task.workers(settings.n_envs)
        run = Run(
            folder,
            settings,
            task.spaces,
            agent,
            episodes,
            referee,
            check_signals,
            on_progress,
            workers,
        )
        if state:
            _restore(run, state)
        for code in (settings.env, settings.network):
            if ":" in code:
                usercode.remember(code)
        stack.enter_context(closing(run.open_log()))
        # Overflow shows as a loss that is not finite, which is reported with its step.
        with (
            _resumable(run),
            _naming_the_step(lambda: agent.steps),
            np.errstate(over="ignore", invalid="ignore"),
        ):
            yield run


def _restore(run: Run, state: dict[str, Any]) -> None:
    path = run.folder.path
    try:
        if msgspec.convert(state["spaces"], Spaces) != run.spaces:
            raise InputError(
                f"This environment's spaces differ from those that {path} was trained on."
            )
        run.restore(state)
    except InputError:
        raise
    except (LookupError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"The saved state of {path} does not fit its config.yaml ({error!r}). Undo any edit "
            f"to that file, or start a new run with --init-from {path}"
        ) from error
    if run.reason_to_stop() and (result := read_summary(path).get("result")):
        log.warning(
            "Nothing is left: %s has finished. To go on, add --steps with more than %s.",
            path,
            f"{run.agent.steps:,}",
        )
        moved = {
            name: str(path / Path(result[name]).name) for name in ("checkpoint", "last_checkpoint")
        }
        raise NothingLeft(Result(**result | moved | {"run_dir": str(path)}))
    if lost := run.episodes.bring_back():
        log.warning(
            "%d of %d episodes could not be brought back, and restart: the environment does not "
            "repeat itself for a seed, or they were very long. The run goes on, but not exactly as "
            "an unbroken one.",
            len(lost),
            run.settings.n_envs,
        )
        run.agent.abandon(lost, run.episodes.observations)


@contextmanager
def _naming_the_step(steps: Callable[[], int]) -> Iterator[None]:
    try:
        yield
    except BadStep as error:
        raise EnvError(f"At step {steps():,}, {error}.") from None


@contextmanager
def _resumable(run: Run) -> Iterator[None]:
    """After a signal or a fault of the environment, our own state is whole, so it is saved."""
    how = f"Resume with: {command(['train', '--resume', str(run.folder.path)], run.settings)}"
    try:
        yield
    except (Interrupted, EnvError) as error:
        if not (isinstance(error, Interrupted) and error.at_once):
            run.save()
            error.add_note(f"Saved at step {run.agent.steps:,}.")
        error.add_note(how)
        raise
    except OSError as error:
        raise RunError(f"Cannot write to {run.folder.path}: {error}. {how}") from error
