"""The ways in which a command can fail. Each has its own exit code."""

import difflib
import importlib
import sys
from collections.abc import Callable, Iterable
from types import CodeType, ModuleType
from typing import TypeVar

from dqn_cli.machine import shell_command

USER_FAULTS = (Exception, SystemExit)  # what the user's code may raise; sys.exit() is a fault too
INTERRUPTIBLE: set[CodeType] = set()

Function = TypeVar("Function", bound=Callable)


class InputError(ValueError):
    """What the user gave us is wrong. The message names the cause and the way out. Exit code 2."""


class RunError(RuntimeError):
    """The run could not go on. Exit code 1."""


class EnvError(RunError):
    """The environment raised. The message holds its traceback, without our frames."""


class BadStep(RunError):
    """A step gave what cannot be learnt from. The message is a clause, to follow "At step N,"."""


class Diverged(RunError):
    """The loss or a weight is no longer finite, so the learner's state is not worth saving."""


class WriteError(RunError):
    """The run's folder cannot be written."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the work. Exit code 128 + the signal."""

    def __init__(self, signal: int, at_once: bool = False) -> None:
        super().__init__(signal)
        self.signal, self.at_once = signal, at_once


def interruptible(function: Function) -> Function:
    """Let a signal raise `Interrupted` inside a function that waits for an environment.

    The environment may hang, and nothing that a run saves changes meanwhile.
    """
    INTERRUPTIBLE.add(function.__code__)
    return function


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known words, or nothing if none is near."""
    by_lowercase = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word[:200].lower(), by_lowercase, n=3, cutoff=0.7)
    return f" Did you mean {' or '.join(by_lowercase[n] for n in nearest)}?" if nearest else ""


def missing_extra(what: str, extra: str) -> InputError:
    # This very Python has dqn-cli, so its pip adds the extra and leaves the installation as it is.
    command = shell_command(sys.executable, "-m", "pip", "install", f"dqn-cli[{extra}]")
    return InputError(f"{what} needs the {extra} extra. Run: {command}")


def import_extra(module: str, extra: str, what: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing_extra(what, extra) from error
