"""Make an environment from what `--env` names."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv, VectorEnv, VectorWrapper

from dqn_cli import usercode
from dqn_cli.envs import registry
from dqn_cli.errors import USER_FAULTS, InputError, RunError, missing_extra
from dqn_cli.usercode import Name

AnyEnv = gym.Env | VectorEnv
EnvLike = str | Callable[..., AnyEnv] | AnyEnv

ADDED_BY_MAKE = (
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.HumanRendering,
    gym.wrappers.RenderCollection,
)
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
    batched: bool = False  # whether an id is to be made by its `vector_entry_point`

    def spec(self) -> EnvSpec | None:
        """Gymnasium's record of the environment, if it is named by an id."""
        maker = self._maker()
        return maker if isinstance(maker, EnvSpec) else None

    def make(self, copies: int = 1, /, **extra: Any) -> Any:
        """One environment, or a batched one, which has so many `copies` if it takes their count."""
        maker, arguments, limit = self._maker(), self.arguments | extra, self.max_episode_steps
        if arguments and isinstance(maker, AnyEnv):
            raise InputError(
                "An environment that is already made takes no arguments. Pass its class."
            )
        takes_copies = self._takes_copies(maker)
        if self.batched and not getattr(maker, "vector_entry_point", takes_copies):
            raise InputError(f"{self.name} has no vector_entry_point. Drop --batched.")
        if takes_copies:
            arguments = {"num_envs": copies} | arguments
        try:
            if isinstance(maker, EnvSpec):
                env, limit = _from_spec(maker, arguments, limit, takes_copies), None
            else:
                env = maker(**arguments) if callable(maker) else maker
        except USER_FAULTS as error:
            raise _explain(error, str(self.name)) from error
        _check_api(env, str(self.name))
        if not limit:
            return env
        if isinstance(env, VectorEnv):
            raise InputError(
                "A batched environment has to truncate its own episodes. Give it the limit with "
                "--env-arg, and drop --max-episode-steps."
            )
        return _OnlyLimit(env, limit)

    def chooses_copies(self) -> bool:
        """Whether `make` can have any count of copies, or the user's code has settled it."""
        return self._takes_copies(self._maker()) and "num_envs" not in self.arguments

    def own_object(self, env: Any) -> Any:
        """What `make` gave, less the wrappers that are not the user's."""
        ours = (*ADDED_BY_MAKE, OurWrapper) if self.spec() else OurWrapper
        while isinstance(env, ours):
            env = env.env
        return env

    @property
    def name(self) -> Name:
        return Name.of(self.env)

    def _maker(self) -> Any:
        if not isinstance(self.env, str):
            return self.env
        return usercode.load(name) if (name := self.name).kind == "file" else registry.find(name)

    def _takes_copies(self, maker: Any) -> bool:
        if isinstance(maker, EnvSpec):
            return self.batched or not maker.entry_point
        if "num_envs" in getattr(maker, "keywords", {}):  # functools.partial has settled it
            return False
        try:
            return "num_envs" in inspect.signature(maker).parameters
        except (TypeError, ValueError):  # it is made already, or is no Python code
            return False


def layers_of(env: Any) -> Iterator[Any]:
    """From the outermost wrapper to the environment, and on into a first copy that is at hand."""
    yield env
    if isinstance(env, gym.Wrapper | VectorWrapper):
        yield from layers_of(env.env)
    elif isinstance(env, SyncVectorEnv):
        yield from layers_of(env.envs[0])


def wrappers_of(env: AnyEnv) -> Iterator[gym.Wrapper | VectorWrapper]:
    return (layer for layer in layers_of(env) if isinstance(layer, gym.Wrapper | VectorWrapper))


def attribute(env: AnyEnv, name: str, default: Any = None) -> Any:
    """Of the outermost layer that has it."""
    return next((getattr(x, name) for x in layers_of(env) if hasattr(x, name)), default)


def spaces_of(env: AnyEnv) -> tuple[gym.Space, gym.Space]:
    """Those of one copy's observations and actions."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space
    return env.observation_space, env.action_space


class OurWrapper(gym.Wrapper):
    """One that the user's rule is not to see."""


class _OnlyLimit(gym.wrappers.TimeLimit, OurWrapper):
    """A step limit in place of any that the environment came with."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        result = super().reset(**arguments)
        for wrapper in wrappers_of(self.env):
            if isinstance(wrapper, gym.wrappers.TimeLimit):
                vars(wrapper)["_elapsed_steps"] = -sys.maxsize  # until its own next reset
        return result


class _ForgetLastAction(OurWrapper):
    """MinAtar's sticky action outlives a reset, so that an episode would depend on the last."""

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(**arguments)


def _from_spec(
    spec: EnvSpec, arguments: dict[str, Any], step_limit: int | None, batched: bool
) -> AnyEnv:
    limit: dict[str, Any] = {"max_episode_steps": step_limit} if step_limit else {}
    if batched:
        return gym.make_vec(spec, **arguments | limit)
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
    if isinstance(env, VectorEnv):
        parts = "num_envs", "single_observation_space", "single_action_space"
        if missing := [part for part in parts if not hasattr(env, part)]:
            raise InputError(f"{name} is a VectorEnv with no {missing[0]}. Give it one.")
        if not _takes_seed(env):
            raise InputError(f"The reset of {name} takes no seed. {NEW_API}")
        return
    if not all(hasattr(env, part) for part in ("observation_space", "action_space", "step")):
        raise InputError(
            f"{name} must make a gymnasium.Env with an observation_space and an action_space."
        )
    if not isinstance(env, gym.Env) or not _takes_seed(env):
        raise InputError(f"{name} must be a gymnasium.Env. {NEW_API}")


def _takes_seed(env: AnyEnv) -> bool:
    parameters = inspect.signature(env.reset).parameters.values()
    return any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)
