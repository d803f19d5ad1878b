"""Import the user's own code, and only when they name it."""

import contextlib
import hashlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from dqn_cli.errors import USER_FAULTS, EnvError, InputError, did_you_mean
from dqn_cli.files import cache_folder
from dqn_cli.machine import shell_command


def names_file(name: str) -> bool:
    return name.endswith(".py") or name.rpartition(":")[0].endswith(".py")


def anchored(name: str) -> str:
    """Make the path in file.py:name absolute, so that it holds from any folder."""
    if not names_file(name):
        return name
    if name.endswith(".py"):
        raise InputError(f"Say which class or function of {name} to use: {name}:Name")
    path, _, attribute = name.rpartition(":")
    return f"{Path(path).expanduser().resolve()}:{attribute}"


def load(name: str) -> Any:
    """The object that file.py:name stands for. The file may import its neighbours."""
    file, _, attribute = anchored(name).rpartition(":")
    path = Path(file)
    module_name = f"{path.stem}_{hashlib.sha256(file.encode()).hexdigest()[:8]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise InputError(
                f"There is no file {path}. Give its path as path/to/{path.name}:{attribute}"
            )
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except USER_FAULTS as error:
            del sys.modules[module_name]
            raise blame(error, f"Importing {path.name}") from error
    names = vars(sys.modules[module_name])
    if not callable(names.get(attribute)):
        raise InputError(
            f"{path} has no class or function {attribute!r}.{did_you_mean(attribute, names)}"
        )
    return names[attribute]


def blame(error: BaseException, doing: str = "The environment") -> EnvError:
    """An error that shows the user's traceback without our frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = (f"{Path(__file__).parent}{os.sep}", "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    what = "called sys.exit()" if isinstance(error, SystemExit) else "raised an exception"
    return EnvError(f"{doing} {what}.\n{''.join(report.format()).rstrip()}")


def require_named(stored: str, given: str | None, option: str) -> str:
    """Refuse to import what only a file names: a checkpoint may come from a stranger."""
    if given:
        return given
    if stored.startswith("<"):
        raise InputError(f"This was trained on the Python object {stored}. Name it with {option}.")
    if ":" in stored or names_file(stored):
        raise InputError(
            f"This was trained with the code {stored}, which runs only if you name it. "
            f"If you trust it, add: {shell_command(option, stored)}"
        )
    return stored


def remember(name: str) -> None:
    """Note that this user has trained with this code, so that a resume need not name it again."""
    with contextlib.suppress(OSError):
        _marker(name).parent.mkdir(parents=True, exist_ok=True)
        _marker(name).touch()


def remembered(name: str) -> str | None:
    return name if _marker(name).exists() else None


def _marker(name: str) -> Path:
    return cache_folder() / "named-code" / hashlib.sha256(name.encode()).hexdigest()
