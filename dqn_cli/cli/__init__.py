"""The `dqn` command. It holds no logic, and imports what a command needs only when that runs."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from dqn_cli import __version__, processes
from dqn_cli.cli import (
    compare_command,
    eval_command,
    exact_command,
    export_command,
    sweep_command,
    train_command,
)
from dqn_cli.cli.help import GroupedHelp
from dqn_cli.cli.output import reporting

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.command("train", cls=GroupedHelp)(reporting(train_command.train))
app.command("eval", cls=GroupedHelp)(reporting(eval_command.evaluate))
app.command("exact", cls=GroupedHelp)(reporting(exact_command.exact))
app.command("sweep", cls=GroupedHelp)(reporting(sweep_command.sweep))
app.command("compare", cls=GroupedHelp)(reporting(compare_command.compare))
app.command("export", cls=GroupedHelp)(reporting(export_command.export))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dqn {__version__}")
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train a deep Q-network on any Gymnasium environment with discrete actions.

    Start with: dqn train --env CartPole-v1
    """


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's threads would only idle
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take every character
        sys.stdout.reconfigure(errors="replace")
    processes.is_own_program = True
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    try:
        app(prog_name="dqn")
    finally:
        gc.freeze()  # spares the interpreter a last collection on its way out
