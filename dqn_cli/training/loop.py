"""The training loop: act, step, store, learn."""

from pathlib import Path
from typing import Any

from dqn_cli.display import notebook
from dqn_cli.envs.rules import RuleLike
from dqn_cli.envs.source import EnvLike
from dqn_cli.training.lifecycle import NothingLeft, open_run
from dqn_cli.training.online.run import OnlineRun
from dqn_cli.training.reports import OnProgress, Result, listener
from dqn_cli.training.run import Run

STUDY_STEPS = 4  # whose updates share one draw from the replay


def train(
    env: EnvLike | None = None,
    *,
    config: str | Path | None = None,
    run_dir: str | Path | None = None,
    resume: str | Path | None = None,
    baseline: RuleLike | None = None,
    on_progress: OnProgress | None = None,
    **settings: Any,
) -> Result:
    """Train on an id, module:Id, file.py:Name, or a function that makes the environment.

    With `data`, the id or the folder of a Minari data set, it needs no environment.
    `settings` are those of `dqn train --help`, and override those of the `config` file.
    `on_progress` is called about ten times a second, and stops the run by returning `True`.
    """
    cell = notebook.Cell() if notebook.is_open() else None
    listeners = [listener(each) for each in (cell and cell.show, on_progress) if each]
    try:
        with open_run(env, baseline, settings, config, run_dir, resume, listeners) as run:
            result = loop(run) if isinstance(run, OnlineRun) else offline_loop(run)
    except NothingLeft as finished:
        return finished.result
    if cell:
        cell.end(result)
    return result


def loop(run: OnlineRun) -> Result:
    """While the environments take one step, the agent stores the step before, and learns."""
    agent, episodes = run.agent, run.episodes
    while agent.rehearsals:  # on the logged episodes of a head start
        agent.rehearse()
        if result := _look_after(run):
            return result
    last_step = None
    while True:
        actions = agent.act(last_step)
        episodes.start_step(actions)
        agent.store(last_step)
        agent.learn()
        if result := _look_after(run):
            return result
        last_step = episodes.finish_step()


def offline_loop(run: Run) -> Result:
    """The replay is full from the start, so only learning is left."""
    while not (result := _look_after(run)):
        run.agent.study(STUDY_STEPS)
    return result


def _look_after(run: Run) -> Result | None:
    """Do what is due. If that is to stop, return the result."""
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
    return None
