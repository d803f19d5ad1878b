"""dqn sweep"""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dqn_cli.cli.options import (
    ConfigOption,
    MainJsonFlag,
    given_settings,
    main_option,
    with_settings,
)
from dqn_cli.cli.output import say
from dqn_cli.machine import shell_command

if TYPE_CHECKING:
    from dqn_cli.experiments.sweep import SweepResult

GRID_HELP = (
    "A setting to vary; repeat for more. Such as gamma=0.9,0.99, env=A,B, hidden=64x64,256 or "
    "env_arg.NAME=A,B. With --trials, also a range: learning_rate=1e-4..1e-2"
)


@with_settings
def sweep(
    *,
    context: typer.Context,
    seeds: Annotated[
        int | None, main_option("--seeds", "N", "Runs of each setting, from --seed on. Default: 5.")
    ] = None,
    grid: Annotated[list[str] | None, main_option("--grid", "KEY=A,B", GRID_HELP)] = None,
    trials: Annotated[
        int | None, main_option("--trials", "N", "Search with Optuna: try N points of --grid.")
    ] = None,
    jobs: Annotated[
        int | None, main_option("--jobs", "N", "Runs at a time. Unset: as many as fit.")
    ] = None,
    ray: Annotated[
        str | None, main_option("--ray", "ADDRESS", "Run on this Ray cluster: HOST:PORT or auto.")
    ] = None,
    config: ConfigOption = None,
    run_dir: Annotated[
        str | None,
        main_option(
            "--run-dir", "DIR", "The sweep's folder. Unset: this sweep's own, under runs/."
        ),
    ] = None,
    resume: Annotated[
        str | None,
        main_option("--resume", "DIR", "Finish this sweep, as repeating its command also does."),
    ] = None,
    as_json: MainJsonFlag = False,
    **options: Any,
) -> "SweepResult":
    """Train many seeds and settings in parallel: dqn sweep --env CartPole-v1 --seeds 10"""
    from dqn_cli.cli.sweep_display import display
    from dqn_cli.experiments.sweep import sweep

    settings = given_settings(options)
    with display() as screen:
        result = sweep(
            settings.pop("env", None),
            seeds=seeds,
            grid=grid or (),
            trials=trials,
            jobs=jobs,
            ray=ray,
            config=config,
            run_dir=run_dir,
            resume=resume,
            on_progress=screen.show,
            **settings,
        )
    _sum_up(result)
    if result.failed and not result.best:  # a search is expected to meet settings that fail
        context.call_on_close(lambda: sys.exit(1))  # once the JSON is out
    return result


def _sum_up(result: "SweepResult") -> None:
    from dqn_cli.settings.grid import describe

    runs = result.runs
    failures: dict[str, list[str]] = {}
    for run in runs:
        if run.error:
            failures.setdefault(run.error, []).append(run.name)
    for error, names in failures.items():
        say(f"\n{', '.join(names)} failed: {error}", fg="red")
    if all(run.done_before for run in runs):
        say("\nNothing was left to do. To run it all afresh, give a new --run-dir.", bold=True)
    else:
        judged = any(run.solved is not None for run in runs)
        solved = f" {sum(bool(run.solved) for run in runs)} reached the goal." * judged
        done = f"{len(runs) - result.failed} of {len(runs)} runs finished"
        say(f"\n{done} in {result.seconds:,.1f} s.{solved}", bold=True)
    if result.failed:
        say("The same command again takes up the failed runs.")
    if result.failed == len(runs):
        return
    if best := result.best:
        say(f"The best is {best['folder']}, with an average return of {best['score']:,.5g}:")
        say(f"  {describe(best['settings'])}", fg="green")
    say("\nNext:")
    say("  " + shell_command("dqn", "compare", result.run_dir, "--plot", "curves.png"))
    if result.best_config:
        say("  " + shell_command("dqn", "train", "--config", result.best_config))
    say("  " + shell_command("tensorboard", "--logdir", result.run_dir))
