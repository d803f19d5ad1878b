"""dqn train"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from dqn_cli.cli.options import (
    ConfigOption,
    MainJsonFlag,
    given_settings,
    main_option,
    with_settings,
)
from dqn_cli.cli.output import number, say
from dqn_cli.machine import shell_command
from dqn_cli.settings import Settings

if TYPE_CHECKING:
    from dqn_cli.training.reports import Result

ENDINGS = {
    "solved": "Solved",
    "steps": "Finished",
    "time": "Reached the time limit",
    "plateau": "Stopped improving",
    "cap": "Reached the step cap",
}


@with_settings
def train(
    *,
    config: ConfigOption = None,
    run_dir: Annotated[
        str | None,
        main_option("--run-dir", "DIR", "The run's folder. Unset: a new one under runs/."),
    ] = None,
    resume: Annotated[
        str | None, main_option("--resume", "RUN", "Go on with a run, exactly where it stopped.")
    ] = None,
    as_json: MainJsonFlag = False,
    **options: Any,
) -> "Result":
    """Train a policy, or resume a run.

    Only --env is needed: dqn train --env CartPole-v1
    """
    from dqn_cli.cli.train_display import display
    from dqn_cli.training.loop import train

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
    if result.best_return is not None and result.best_ci95:
        say(
            f"The best policy, from step {result.best_steps:,}, returned "
            f"{result.best_return:,.5g} over {result.best_episodes:,} new episodes "
            "(95% interval {} to {}).".format(*map(number, result.best_ci95))
        )
        if count := result.hidden_disasters:
            say(
                f"Training met {count:,} rare disaster{'s' * (count > 1)}, which so few episodes "
                "cannot rule out. The interval allows for that.",
                fg="yellow",
            )
        if result.goal is not None:
            unsolved = "not proven" if result.best_return >= result.goal else "not reached"
            say(f"The goal of {result.goal:g} is {'reached' if result.solved else unsolved}.")
    folder, parent = result.run_dir, Path(result.run_dir).parent
    say("\nNext:")
    say("  " + command(["eval", "--checkpoint", folder], settings))
    say(
        "  " + shell_command("tensorboard", "--logdir", parent if parent.name == "runs" else folder)
    )
    if not result.solved:
        longer = [] if result.stopped_by == "time" else ["--steps", 2 * result.steps]
        say("  " + command(["train", "--resume", folder, *longer], settings))
