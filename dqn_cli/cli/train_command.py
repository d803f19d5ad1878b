"""dqn train"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dqn_cli.cli.options import given_settings, with_settings
from dqn_cli.cli.output import say
from dqn_cli.settings import MAIN, Settings

if TYPE_CHECKING:
    from dqn_cli.training.reports import Result

ENDINGS = {
    "solved": "Solved",
    "steps": "Finished",
    "plateau": "Stopped improving",
    "cap": "Reached the step cap",
}


def _main_option(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel=MAIN)


@with_settings
def train(
    *,
    config: Annotated[
        str | None, _main_option("--config", "A YAML file of settings. Flags override it.", "FILE")
    ] = None,
    run_dir: Annotated[
        str | None,
        _main_option("--run-dir", "The run's folder. Unset: a new one under runs/.", "DIR"),
    ] = None,
    resume: Annotated[
        str | None, _main_option("--resume", "Go on with a run, exactly where it stopped.", "RUN")
    ] = None,
    as_json: Annotated[
        bool, _main_option("--json", "Print the result as JSON on standard output.")
    ] = False,
    **options: Any,
) -> "Result":
    """Train a policy, or resume a run.

    Only --env is needed: dqn train --env CartPole-v1
    """
    from dqn_cli.cli.display import display
    from dqn_cli.train import train

    settings = given_settings(options)
    with display() as screen:
        result = train(
            settings.pop("env", None),
            config=config,
            run_dir=run_dir,
            resume=resume,
            on_progress=screen.show,
            **settings,
        )
    if screen.latest:
        _sum_up(result, screen.latest.settings)
    return result


def _sum_up(result: "Result", settings: Settings) -> None:
    from dqn_cli.training.reports import command

    ending = f"{ENDINGS[result.stopped_by]} after {result.steps:,} steps"
    colour = "green" if result.solved else None
    say(f"\n{ending} and {result.seconds:,.1f} s.", bold=True, fg=colour)
    if result.best_return is not None:
        say(
            f"The best policy, from step {result.best_steps:,}, returned "
            f"{result.best_return:,.5g} over {result.best_episodes:,} greedy episodes."
        )
        if result.goal is not None:
            unsolved = "not proven" if result.best_return >= result.goal else "not reached"
            say(f"The goal of {result.goal:g} is {'reached' if result.solved else unsolved}.")
    folder, parent = result.run_dir, Path(result.run_dir).parent
    say("\nNext:")
    say("  " + command(["eval", "--checkpoint", folder], settings))
    say(f"  tensorboard --logdir {shlex.quote(str(parent) if parent.name == 'runs' else folder)}")
    if not result.solved:
        say(
            "  "
            + command(["train", "--resume", folder, "--steps", str(2 * result.steps)], settings)
        )
