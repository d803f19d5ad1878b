"""dqn eval"""

import dataclasses
from typing import Annotated, Any

import typer

from dqn_cli.cli.options import (
    CHECKPOINT_HELP,
    MAX_STEPS_HELP,
    EnvArgOption,
    JsonFlag,
    NetworkOption,
    count_option,
)
from dqn_cli.cli.output import is_terminal, say
from dqn_cli.errors import InputError
from dqn_cli.settings import notation

EPISODES = 100


def evaluate(
    checkpoint: Annotated[
        str | None, typer.Option(metavar="FILE_OR_RUN", help=CHECKPOINT_HELP)
    ] = None,
    env: Annotated[
        str | None,
        typer.Option(
            "--env",
            metavar="ENV",
            help="The environment, if it is your own code or not the one trained on.",
        ),
    ] = None,
    env_arg: EnvArgOption = None,
    network: NetworkOption = None,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="Your own rule, to score on the same episodes, or with no --checkpoint alone.",
        ),
    ] = None,
    episodes: Annotated[
        int | None, count_option(f"How many episodes to play. Default: {EPISODES}.", 10**7)
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Which episodes. Training never sees them.")
    ] = 0,
    max_steps: Annotated[int | None, count_option(MAX_STEPS_HELP, 10**12)] = None,
    n_envs: Annotated[
        int | None,
        count_option(
            "Episodes to play at once. It changes only the speed, unless they are a batch.", 4096
        ),
    ] = None,
    video: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Film the first episode beside its Q-values, as .mp4 or .gif."
        ),
    ] = None,
    render: Annotated[
        bool,
        typer.Option(
            "--render",
            help="Watch the first episode, or all of --episodes, in the environment's own window "
            "or as text.",
        ),
    ] = False,
    save_episodes: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Write the policy's episodes, or with no --checkpoint the baseline's, as a "
            "Minari data set, such as shop/rule-v0.",
        ),
    ] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or mps.")] = "cpu",
    as_json: JsonFlag = False,
) -> dict[str, Any]:
    """Play greedy episodes with a checkpoint, and report the mean return with its interval."""
    from dqn_cli.cli import eval_display
    from dqn_cli.inference.evaluation import evaluate
    from dqn_cli.inference.policy import load

    player: Any = None
    film = None
    env_args = notation.parse_pairs(env_arg or [])
    shared: dict[str, Any] = {"seed": seed, "env_args": env_args, "max_steps": max_steps}
    if checkpoint is not None:
        player = load(checkpoint, network=network, device=device)
    elif render or video or not baseline:
        raise InputError("Name a policy with --checkpoint, such as --checkpoint runs/first.")
    # These come first, so that an environment that cannot draw fails at once.
    if video is not None:
        from dqn_cli.video import record

        film = record(player, video, env, **shared)
        say(f"Wrote {film.file}: {film.steps:,} steps, return {film.total_reward:,.5g}")
    if render:
        from dqn_cli.video.watching import watch

        eval_display.show(watch(player, env, episodes=episodes or 1, paced=is_terminal(), **shared))
    shared |= {"episodes": episodes or EPISODES, "n_envs": n_envs, "save_episodes": save_episodes}
    result = evaluate(player, env, baseline=baseline, **shared)
    eval_display.sum_up(result)
    return dataclasses.asdict(result) | {"video": film and dataclasses.asdict(film)}
