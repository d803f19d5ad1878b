"""The interaction loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from dqn_cli.envs.source import EnvLike
from dqn_cli.training.lifecycle import NothingLeft, open_run
from dqn_cli.training.reports import Progress, Result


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
            agent, episodes = run.agent, run.episodes  # the first actions are already chosen
            while True:
                episodes.send(agent.actions)  # workers step while the agent learns
                agent.learn()
                if not run.goes_on():  # evaluates, logs and saves when they are due
                    return run.finish()
                observations = episodes.observations
                outcome = episodes.receive(agent.actions)
                agent.observe(observations, outcome)
                agent.act(episodes.observations)
    except NothingLeft as finished:
        return finished.result
