"""Make one environment from what `--env` names."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from dqn_cli import usercode
from dqn_cli.envs import registry
from dqn_cli.errors import USER_FAULTS, InputError, RunError, missing_extra
from dqn_cli.usercode import Name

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
        maker = self._maker()
        return maker if isinstance(maker, EnvSpec) else None

    def make(self, **extra: Any) -> gym.Env:
        maker, arguments, limit = self._maker(), self.arguments | extra, self.max_episode_steps
        if arguments and isinstance(maker, gym.Env):
            raise InputError(
                "An environment that is already made takes no arguments. Pass its class."
            )
        try:
            if isinstance(maker, EnvSpec):
                env, limit = _from_spec(maker, arguments, limit), None
            else:
                env = maker(**arguments) if callable(maker) else maker
        except USER_FAULTS as error:
            raise _explain(error, str(self.name)) from error
        _check_api(env, str(self.name))
        return _OnlyLimit(env, limit) if limit else env

    @property
    def name(self) -> Name:
        return Name.of(self.env)

    def _maker(self) -> Any:
        if not isinstance(self.env, str):
            return self.env
        return usercode.load(name) if (name := self.name).kind == "file" else registry.find(name)


def wrappers_of(env: gym.Env) -> Iterator[gym.Wrapper]:
    """The outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


class _OnlyLimit(gym.wrappers.TimeLimit):
    """A step limit in place of any that the environment came with."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        result = super().reset(**arguments)
        for wrapper in wrappers_of(self.env):
            if isinstance(wrapper, gym.wrappers.TimeLimit):
                vars(wrapper)["_elapsed_steps"] = -sys.maxsize  # until its own next reset
        return result


class _ForgetLastAction(gym.Wrapper):
    """MinAtar's sticky action outlives a reset, so that an episode would depend on the last."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(**arguments)


def _from_spec(spec: EnvSpec, arguments: dict[str, Any], step_limit: int | None) -> gym.Env:
    limit: dict[str, Any] = {"max_episode_steps": step_limit} if step_limit else {}
    unchecked = dataclasses.replace(spec, order_enforce=False, disable_env_checker=True)
    env = gym.make(unchecked, **arguments | limit)
    return _ForgetLastAction(env) if spec.entry_point == "minatar.gym:BaseEnv" else env


def _explain(error: BaseException, name: str) -> InputError | RunError:
    text = str(error).partition(" was raised from")[0]
    if isinstance(error, gym.error.DependencyNotInstalled):
        return missing_extra(name, "box2d") if "box2d" in text.lower() else InputError(text)
    if isinstance(error, TypeError) and re.search("keyword argument|required .* argument", text):
        return InputError(f"{text}. Arguments are given as --env-arg KEY=VALUE.")
    return usercode.blame(error, f"Making {name}")


def _check_api(env: Any, name: str) -> None:
    if isinstance(env, gym.vector.VectorEnv):
        raise InputError(f"{name} is a vector environment. Make one copy; --n-envs sets how many.")
    if not all(hasattr(env, part) for part in ("observation_space", "action_space", "step")):
        raise InputError(
            f"{name} must make a gymnasium.Env with an observation_space and an action_space."
        )
    if not isinstance(env, gym.Env) or not _takes_seed(env):
        raise InputError(f"{name} must be a gymnasium.Env. {NEW_API}")


def _takes_seed(env: gym.Env) -> bool:
    parameters = inspect.signature(env.reset).parameters.values()
    return any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)
