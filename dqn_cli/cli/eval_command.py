"""dqn eval"""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dqn_cli.cli.options import (
    MAX_STEPS_HELP,
    CheckpointOption,
    EnvArgOption,
    JsonFlag,
    NetworkOption,
    count_option,
)
from dqn_cli.cli.output import say
from dqn_cli.settings import notation

if TYPE_CHECKING:
    from dqn_cli.inference.evaluation import Evaluation


def evaluate(
    checkpoint: CheckpointOption,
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
    episodes: Annotated[int, count_option("How many episodes to play.", 10**7)] = 100,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Which episodes. Training never sees them.")
    ] = 0,
    max_steps: Annotated[int | None, count_option(MAX_STEPS_HELP, 10**12)] = None,
    n_envs: Annotated[
        int | None, count_option("Episodes to play at once. It changes only the speed.", 4096)
    ] = None,
    video: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Film the first episode beside its Q-values, as .mp4 or .gif."
        ),
    ] = None,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or mps.")] = "cpu",
    as_json: JsonFlag = False,
) -> dict[str, Any]:
    """Play greedy episodes with a checkpoint, and report the mean return with its interval."""
    from dqn_cli.inference.evaluation import evaluate
    from dqn_cli.inference.policy import load

    policy = load(checkpoint, network=network, device=device)
    env_args = notation.parse_pairs(env_arg or [])
    film = None
    if video is not None:  # first, so that an environment that cannot render fails at once
        from dqn_cli.video import record

        film = record(policy, video, env, seed=seed, env_args=env_args, max_steps=max_steps)
        say(f"Wrote {film.file}: {film.steps:,} steps, return {film.total_reward:,.5g}")
    result = evaluate(
        policy,
        env,
        episodes=episodes,
        seed=seed,
        env_args=env_args,
        max_steps=max_steps,
        n_envs=n_envs,
    )
    _sum_up(result)
    return dataclasses.asdict(result) | {"video": film and dataclasses.asdict(film)}


def _sum_up(result: "Evaluation") -> None:
    count, lowest, highest = len(result.returns), min(result.returns), max(result.returns)
    say(f"Mean return {result.mean:,.5g} over {count:,} episode{'s' * (count > 1)}", bold=True)
    goal = result.threshold
    lines = {
        "95% interval": result.ci95 and "{:,.5g} to {:,.5g}".format(*result.ci95),
        "spread": f"std {result.std:,.3g}, from {lowest:,.5g} to {highest:,.5g}",
        "mean length": f"{result.mean_length:,.1f} steps",
        "threshold": goal is not None and f"{goal:g}, {'not ' * (result.mean < goal)}reached",
        "cut short": result.capped
        and f"{result.capped:,} of {count:,}, at {result.step_cap:,} steps (--max-steps)",
    }
    for label, text in [
        *lines.items(),
        *((name, f"{value:,.4g}") for name, value in result.info.items()),
    ]:
        if text:
            say(f"  {label:<13} {text}")
