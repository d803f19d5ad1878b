"""The one rule for when an environment's reward threshold holds."""

import inspect
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from dqn_cli.envs.source import ADDED_BY_MAKE, AnyEnv, Source, attribute, layers_of, wrappers_of

DEFAULT_STEP_CAP = 10_000  # for evaluation, where we know of no step limit
NO_CHANGE = {"render_mode", "max_episode_steps", "num_envs", "vectorization_mode", "vector_kwargs"}


class Threshold(NamedTuple):
    value: float | None
    origin: str  # where it comes from or why there is none, for the user


NO_THRESHOLD = Threshold(None, "the environment has no reward_threshold")


def threshold_of(env: AnyEnv, source: Source, step_limit: int | None, cut: int | None) -> Threshold:
    """The user's own holds as it is. A registered one holds only for the task as registered.

    Neither holds if evaluation is to `cut` episodes sooner than it would by itself.
    """
    if cut and cut < (step_limit or DEFAULT_STEP_CAP):
        return Threshold(None, f"no threshold holds for episodes that are cut at {cut:,} steps")
    if (own := attribute(env, "reward_threshold", ...)) is not ...:
        origin = "the environment's own reward_threshold"
        return NO_THRESHOLD if own is None else Threshold(float(own), origin)

    made = list(layers_of(env))[-1].spec
    if registered := source.spec():  # its wrappers and its own limit are part of what is registered
        arguments, wrappers = source.arguments, []
        limit = source.max_episode_steps or arguments.get("max_episode_steps")
        limit = limit or registered.max_episode_steps
    elif made and (registered := gym.registry.get(made.id)):
        arguments, limit = made.kwargs, step_limit
        wrappers = [type(w) for w in wrappers_of(env) if not isinstance(w, ADDED_BY_MAKE)]
    if not registered or registered.reward_threshold is None:
        return NO_THRESHOLD
    changes = [
        *(f"the wrapper {wrapper.__name__}" for wrapper in wrappers),
        *(f"another {name}" for name in _changed(arguments, registered)),
        *["another step limit"] * (limit != registered.max_episode_steps),
    ]
    if changes:
        return Threshold(None, f"{registered.id}'s threshold does not hold with {changes[0]}")
    return Threshold(float(registered.reward_threshold), f"{registered.id}'s threshold")


def _changed(arguments: dict[str, Any], registered: EnvSpec) -> list[str]:
    if not (names := sorted(arguments.keys() - NO_CHANGE)):
        return []
    entry: Any = registered.entry_point or registered.vector_entry_point
    parameters = inspect.signature(entry if callable(entry) else load_env_creator(entry)).parameters
    usual = {name: parameter.default for name, parameter in parameters.items()} | registered.kwargs
    return [name for name in names if not _same(arguments[name], usual.get(name, ...))]


def _same(one: Any, other: Any) -> bool:
    """Equal at any depth, arrays too."""
    try:
        np.testing.assert_equal(one, other)
    except (AssertionError, ValueError):
        return False
    return True
