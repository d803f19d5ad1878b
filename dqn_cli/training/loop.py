"""The training loop: act, step, store, learn."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqn_cli.envs.source import EnvLike
from dqn_cli.training.lifecycle import NothingLeft, open_run
from dqn_cli.training.reports import Progress, Result
from dqn_cli.training.run import Run


def train(
    env: EnvLike | None = None,
    *,
    config: str | Path | None = None,
    run_dir: str | Path | None = None,
    resume: str | Path | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    **settings: Any,
) -> Result:
    """Train on an id, module:Id, file.py:Name, or a function that makes the environment.

    `settings` are those of `dqn train --help`, and override those of the `config` file.
    """
    try:
        with open_run(env, settings, config, run_dir, resume, on_progress) as run:
            return loop(run)
    except NothingLeft as finished:
        return finished.result


def loop(run: Run) -> Result:
    """While the environments take one step, the agent stores the step before, and learns."""
    agent, episodes = run.agent, run.episodes
    last_step = None
    while True:
        actions = agent.act(last_step)
        episodes.start_step(actions)
        agent.store(last_step)
        agent.learn()

        run.check_signals()
        if run.report_is_due():
            run.report()
        if run.evaluation_is_due():
            run.evaluate()
        if stopped_by := run.reason_to_stop():
            return run.finish(stopped_by)
        if run.row_is_due():
            run.log()
        if run.save_is_due():
            run.save()

        last_step = episodes.finish_step()
