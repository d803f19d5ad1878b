"""Find an id in Gymnasium's registry, importing the package that registers it."""

import contextlib
import importlib
import importlib.util
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from dqn_cli import usercode
from dqn_cli.errors import USER_FAULTS, InputError, did_you_mean, import_extra
from dqn_cli.usercode import Name


def find(name: Name) -> EnvSpec | Callable[..., gym.Env]:
    """What Id, module:Id or module:ClassOrFactory stands for."""
    module_name, env_id = name.place, name.label
    if module_name:
        module = _import(module_name)
        if env_id not in gym.registry and callable(factory := getattr(module, env_id, None)):
            return factory
    if env_id not in gym.registry:
        _register_extra(env_id)
    if env_id not in gym.registry:
        raise InputError(f"There is no environment {env_id!r}.{_hint(env_id)}")
    return gym.registry[env_id]


def _register_extra(env_id: str) -> None:
    if env_id.startswith("MinAtar/"):
        with warnings.catch_warnings(action="ignore"):
            import_extra("minatar.gym", "minatar", env_id).register_envs()
    elif env_id.startswith("ALE/") or re.search(r"NoFrameskip-v\d$", env_id):
        import_extra("ale_py", "atari", env_id)
    else:
        with contextlib.suppress(ImportError):  # for its ids that look like any other: Pong-v4
            importlib.import_module("ale_py")


def _hint(env_id: str) -> str:
    if nearest := did_you_mean(env_id, gym.registry):
        return nearest
    word = re.split(r"\W", env_id.lower())[0]
    for package in (word, f"{word}_env", f"gym_{word}") if word else ():
        if package not in sys.modules and importlib.util.find_spec(package):
            return f" If the package {package} registers it, write {package}:{env_id}"
    return " Use a Gymnasium id, module:Id for one that a package registers, or file.py:Class."


def _import(module: str) -> ModuleType:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(module)
    except USER_FAULTS as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        if module.startswith(".") or f"{module}.".startswith(f"{missing}."):
            raise InputError(
                f"There is no module {module!r}. Install it, or name a file: path/to/file.py:Class."
            ) from error
        raise usercode.blame(error, f"Importing {module}") from error
