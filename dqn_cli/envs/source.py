"""Make one environment from what `--env` names."""

import dataclasses
import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from dqn_cli import usercode
from dqn_cli.errors import InputError, did_you_mean, import_extra, missing_extra

EnvLike = str | Callable[..., gym.Env] | gym.Env

NEW_API = (
    "dqn needs Gymnasium's API: reset(seed=None, options=None) -> (observation, info) and "
    "step(action) -> (observation, reward, terminated, truncated, info)."
)


@dataclasses.dataclass(frozen=True)
class Source:
    """All that another process needs to make the environment."""

    env: EnvLike
    arguments: dict[str, Any] = dataclasses.field(default_factory=dict)
    max_episode_steps: int | None = None

    def spec(self) -> EnvSpec | None:
        """Gymnasium's record of the environment, if it is named by an id."""
        if not isinstance(self.env, str) or usercode.names_file(self.env):
            return None
        return _find(self.env)

    def make(self, **extra: Any) -> gym.Env:
        arguments = self.arguments | extra
        spec = self.spec()
        factory = usercode.load(self.env) if isinstance(self.env, str) and not spec else self.env
        try:
            if spec:
                return _from_spec(spec, arguments, self.max_episode_steps)
            env: Any = factory(**arguments) if callable(factory) else factory
        except gym.error.DependencyNotInstalled as error:
            if "box2d" in str(error).lower():
                raise missing_extra(name_of(self.env), "box2d") from error
            raise InputError(str(error)) from error
        except Exception as error:
            if isinstance(error, TypeError) and re.search(
                "keyword argument|required .* argument", str(error)
            ):
                cause = str(error).partition(" was raised from")[0]
                raise InputError(f"{cause}. Arguments are given as --env-arg KEY=VALUE.") from error
            raise usercode.blame(error, f"Making {name_of(self.env)}") from error
        if not all(hasattr(env, name) for name in ("observation_space", "action_space", "step")):
            raise InputError(
                f"{name_of(self.env)} must make a gymnasium.Env with an observation_space and an action_space."
            )
        if not isinstance(env, gym.Env) or not _takes_seed(env):
            raise InputError(f"{name_of(self.env)} must be a gymnasium.Env. {NEW_API}")
        return (
            gym.wrappers.TimeLimit(env, self.max_episode_steps) if self.max_episode_steps else env
        )


def name_of(env: EnvLike) -> str:
    """How settings and checkpoints name an environment. Python objects are in angle brackets."""
    if isinstance(env, str):
        return usercode.anchored(env)
    return f"<{getattr(env, '__name__', type(env).__name__).strip('<>')}>"


class _ForgetLastAction(gym.Wrapper):
    """MinAtar's sticky action outlives a reset, so that an episode would depend on the last."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(**arguments)


def _from_spec(spec: EnvSpec, arguments: dict[str, Any], step_limit: int | None) -> gym.Env:
    limit = {"max_episode_steps": step_limit} if step_limit else {}
    env = gym.make(spec, disable_env_checker=True, **arguments | limit)
    return _ForgetLastAction(env) if spec.entry_point == "minatar.gym:BaseEnv" else env


def _takes_seed(env: gym.Env) -> bool:
    parameters = inspect.signature(env.reset).parameters.values()
    return any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)


def _find(name: str) -> EnvSpec:
    module, _, env_id = name.rpartition(":")
    if module:
        _import(module)
    if env_id not in gym.registry:
        if env_id.startswith("MinAtar/"):
            with warnings.catch_warnings(action="ignore"):
                import_extra("minatar.gym", "minatar", env_id).register_envs()
        elif env_id.startswith("ALE/") or re.search(r"NoFrameskip-v\d$", env_id):
            import_extra("ale_py", "atari", env_id)
    if env_id in gym.registry:
        return gym.registry[env_id]
    hint = did_you_mean(env_id, gym.registry) or (
        " Use a Gymnasium id, module:Id for one that a package registers, or file.py:Class."
    )
    raise InputError(f"There is no environment {env_id!r}.{hint}")


def _import(module: str) -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"Cannot import {module!r} ({error}). Install it, or name a file: path/to/file.py:Class."
        ) from error
    except Exception as error:
        raise usercode.blame(error, f"Importing {module}") from error
