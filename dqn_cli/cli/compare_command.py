"""dqn compare"""

from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.options import JsonFlag

if TYPE_CHECKING:
    from dqn_cli.experiments.compare import Comparison


def compare(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="RUN_OR_FOLDER...", help="Runs, or folders that hold runs."),
    ],
    plot: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Draw the learning curves to a .png, .pdf or .svg."),
    ] = None,
    score: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="What a run counts as: its final greedy return, its best, or the average.",
        ),
    ] = "final",
    threshold: Annotated[
        float | None,
        typer.Option(metavar="R", help="Count steps and time to this return, not to the goal."),
    ] = None,
    as_json: JsonFlag = False,
) -> "Comparison":
    """Group runs by the settings that differ, and tell which is better: dqn compare runs"""
    from dqn_cli.cli.compare_display import show
    from dqn_cli.experiments.compare import compare

    comparison = compare(*paths, score=score, threshold=threshold, plot=plot)
    show(comparison)
    return comparison
