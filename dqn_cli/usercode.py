"""The user's own code: how it is named, and importing it only when they name it."""

import contextlib
import dataclasses
import hashlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from dqn_cli.errors import USER_FAULTS, EnvError, InputError, did_you_mean
from dqn_cli.files import cache_folder
from dqn_cli.machine import shell_command

CODE_SETTINGS = ("env", "network", "baseline")  # those that may name the user's code


@dataclasses.dataclass(frozen=True)
class Name:
    """What `env`, `network` or `baseline` names. Only `parse` and `str` know how it is spelt."""

    kind: Literal["built in", "module", "file", "object"]
    label: str  # CartPole-v1, mlp, or the name of a class or function
    place: str = ""  # the module or the file that holds it

    @classmethod
    def parse(cls, text: str) -> "Name":
        """From CartPole-v1, module:Name, file.py:Name, or <Name> for a Python object."""
        place, _, label = text.rpartition(":")
        if text.startswith("<"):
            return cls("object", text.strip("<>"))
        if text.endswith(".py"):
            raise InputError(f"Say which class or function of {text} to use: {text}:Name")
        if not place:
            return cls("built in", text)
        return cls("file" if place.endswith(".py") else "module", label, place)

    @classmethod
    def of(cls, given: Any) -> "Name":
        """Of what the user gave, text or object. A file's path is made to hold from any folder."""
        if not isinstance(given, str):
            return cls("object", getattr(given, "__name__", type(given).__name__).strip("<>"))
        name = cls.parse(given)
        return name.at(Path(name.place).expanduser().resolve()) if name.kind == "file" else name

    def __str__(self) -> str:
        if self.kind == "object":
            return f"<{self.label}>"
        return f"{self.place}:{self.label}" if self.place else self.label

    @property
    def is_code(self) -> bool:
        return self.kind != "built in"

    @property
    def is_importable(self) -> bool:
        """Whether it is code that a command line can name."""
        return self.kind in ("module", "file")

    def at(self, place: str | Path) -> "Name":
        return dataclasses.replace(self, place=str(place))

    def from_here(self, near: Path = Path()) -> "Name":
        """With a file's path as the user would type it on this machine, in this folder.

        One that is not at its stored place is looked for here, and around `near`.
        """
        if self.kind != "file":
            return self
        parts = PureWindowsPath(self.place).parts  # which takes either kind of slash
        near, here = near.expanduser().resolve(), Path.cwd()
        tails = [Path(*parts[start:]) for start in range(1, len(parts))] or [Path(*parts)]
        copies = (folder / tail for tail in tails for folder in (near, *near.parents[:3], here))
        found = next(filter(os.path.isfile, [Path(self.place), *copies]), None)
        if not found:
            return self.at(f"path/to/{parts[-1]}")
        return self.at(found.relative_to(here) if found.is_relative_to(here) else found)

    def require_given(self, option: str, near: Path = Path()) -> None:
        """Refuse to import what only a stored file names: it may come from a stranger."""
        if self.kind == "object":
            raise InputError(
                f"This was trained on the Python object {self}. Name it with {option}."
            )
        if self.is_code:
            here = self.from_here(near)
            raise InputError(
                f"This was trained with the code {here}, which runs only if you name it. "
                f"If you trust it, add: {shell_command(option, here)}"
            )

    def remember(self) -> None:
        """Note that this user has trained with this code, so a resume need not name it again."""
        if self.is_importable:
            with contextlib.suppress(OSError):
                self._marker().parent.mkdir(parents=True, exist_ok=True)
                self._marker().touch()

    def is_trusted(self) -> bool:
        """Whether it may be opened without being named again."""
        is_in_place = self.kind == "module" or (self.kind == "file" and os.path.isfile(self.place))  # noqa: PTH113
        return not self.is_code or (is_in_place and self._marker().exists())

    def _marker(self) -> Path:
        return cache_folder() / "named-code" / hashlib.sha256(str(self).encode()).hexdigest()


def load(name: Name) -> Any:
    """The class or function in a file. The file may import its neighbours."""
    path = Path(name.place)
    module_name = f"{path.stem}_{hashlib.sha256(name.place.encode()).hexdigest()[:8]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        if not path.is_file() or spec is None or spec.loader is None:
            raise InputError(f"There is no file {path}. Give its path as {name.from_here()}")
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except USER_FAULTS as error:
            del sys.modules[module_name]
            raise blame(error, f"Importing {path.name}") from error
    names = vars(sys.modules[module_name])
    if not callable(names.get(name.label)):
        raise InputError(
            f"{path} has no class or function {name.label!r}.{did_you_mean(name.label, names)}"
        )
    return names[name.label]


def needs_two_arguments(function: Callable) -> bool:
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return sum(p.default is p.empty for p in positional) == 2


def blame(error: BaseException, doing: str = "The environment") -> EnvError:
    """An error that shows the user's traceback without our frames."""
    if isinstance(error, EnvError):  # a baseline's, raised from within a step
        return error
    report = traceback.TracebackException.from_exception(error)
    ours = (f"{Path(__file__).parent}{os.sep}", "<frozen importlib")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    what = "called sys.exit()" if isinstance(error, SystemExit) else "raised an exception"
    return EnvError(f"{doing} {what}.\n{''.join(report.format()).rstrip()}")
