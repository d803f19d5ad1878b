"""What every command shares: messages on standard error, JSON on standard output, exit codes."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

import typer

from dqn_cli.errors import InputError, Interrupted, RunError


def printable(text: str) -> str:
    """Users' text stays text: control characters could drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(text: str, **style: Any) -> None:
    """Write to standard error, in Typer's `style` where that is a terminal."""
    text = typer.style(printable(text), **style) if style and is_terminal() else printable(text)
    with contextlib.suppress(OSError):  # a reader that has left must not stop a run
        print(text, file=sys.stderr, flush=True)


def say_wrapped(text: str, **style: Any) -> None:
    """In a terminal, break lines between words, and never within a flag."""
    width = min(shutil.get_terminal_size().columns, 100) if is_terminal() else sys.maxsize
    say(textwrap.fill(text, width, break_on_hyphens=False), **style)


def is_terminal() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


class _Notices(logging.Handler):
    """Says each thing once, though every copy of an environment or run of a sweep may log it."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            say(message, fg="yellow" if record.levelno >= logging.WARNING else None)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Whatever an environment prints, from Python or from C, must not spoil the JSON."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def reporting(command: Callable[..., Any]) -> Callable[..., None]:
    """Run a command that returns a dataclass or a dict, which its `as_json` option prints."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        logger = logging.getLogger("dqn_cli")
        logger.handlers, logger.propagate = [_Notices()], False
        logger.setLevel(logging.INFO)
        try:
            with _stdout_to_stderr():
                result = command(**options)
        except (InputError, RunError, KeyboardInterrupt) as error:
            if isinstance(error, KeyboardInterrupt):
                code = 128 + (error.signal if isinstance(error, Interrupted) else 2)
                say("Stopped.", fg="yellow")
            else:
                code = 2 if isinstance(error, InputError) else 1
                say(f"Error: {error}", fg="red")
            for note in getattr(error, "__notes__", []):
                say(note)
            raise typer.Exit(code) from None
        if options.get("as_json"):
            print(json.dumps(result if isinstance(result, dict) else dataclasses.asdict(result)))

    run.__annotations__ = command.__annotations__ | {"return": None}  # Typer would evaluate it
    return run
