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
from dqn_cli.cli.output import say, say_wrapped
from dqn_cli.display import closing
from dqn_cli.machine import shell_command
from dqn_cli.settings import Settings

if TYPE_CHECKING:
    from dqn_cli.training.reports import Result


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

    say(f"\n{closing.headline(result)}", bold=True, fg="green" if result.solved else None)
    for sentence in closing.scores(result):
        say_wrapped(sentence)
    for sentence in result.advice:
        say("")
        say_wrapped(sentence, fg="yellow")
    folder, parent = result.run_dir, Path(result.run_dir).parent
    say("\nNext:")
    place = [] if settings.env else ["--env", "YOUR_ENV"]
    say("  " + command(["eval", "--checkpoint", folder, *place], settings))
    say(
        "  " + shell_command("tensorboard", "--logdir", parent if parent.name == "runs" else folder)
    )
    if not result.solved and (settings.env or result.stopped_by != "plateau"):
        longer = [] if result.stopped_by == "time" else ["--steps", 2 * result.steps]
        say("  " + command(["train", "--resume", folder, *longer], settings))
