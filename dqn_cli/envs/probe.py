"""Take a few steps in a new environment, to check its API, find its masks and time it."""

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from msgspec.structs import replace

from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import Misfit, ObservationLayout
from dqn_cli.envs.source import NEW_API
from dqn_cli.errors import USER_FAULTS, InputError
from dqn_cli.usercode import blame

PROBE_STEPS = 3
OLD_API_IN_A_WRAPPER = r"to unpack \(expected 5, got 4|reset\(\) got an unexpected keyword argument"


class Probe(NamedTuple):
    spaces: Spaces  # with the place of the mask
    step_seconds: float
    step_cpu_seconds: float


def probe(env: gym.Env, spaces: Spaces) -> Probe:
    """Actions in parts become joint after all if their mask is over the combinations."""
    times = []
    observation, info = _checked(2, env.reset, seed=0)
    for _ in range(PROBE_STEPS):
        _check_form(spaces.observations, observation)
        place = spaces.mask_from or _find_mask(env, observation, info)
        spaces = replace(spaces, mask_from=place)
        try:
            mask = spaces.mask_reader(env)(observation, info)
        except USER_FAULTS as error:
            raise blame(error) from error
        if spaces.actions.masks_combinations(mask):
            spaces = replace(spaces, actions=spaces.actions.shown)
        if not spaces.actions.is_possible(legal := spaces.actions.legal(mask)):
            raise InputError(
                "The action mask allows no action, yet the episode goes on. End it there."
            )
        action = spaces.actions.decoder()(spaces.actions.first_legal(legal))
        wall, cpu = time.perf_counter(), time.thread_time()
        observation, _, terminated, truncated, info = _checked(5, env.step, action)
        times.append((time.perf_counter() - wall, time.thread_time() - cpu))
        if np.any(terminated) or np.any(truncated):
            observation, info = _checked(2, env.reset, seed=0)
    return Probe(spaces, *min(times))


def _find_mask(env: gym.Env, observation: Any, info: dict) -> Any:
    if isinstance(observation, dict) and "action_mask" in observation:
        return "observation"
    if "action_mask" in info:
        return "info"
    return "method" if env.has_wrapper_attr("action_masks") else None


def _check_form(observations: ObservationLayout, observation: Any) -> None:
    """Refuse a wrong shape, and fractions that the declared type would silently round away."""
    for leaf in observations.leaves:
        try:
            stored = leaf.batch([observation])
            given = replace(leaf, dtype="float32").batch([observation])
        except Misfit as error:
            raise InputError(f"{error}. Correct the observation_space.") from None
        if not np.array_equal(stored.astype(np.float32), given, equal_nan=True):
            raise InputError(
                f"{leaf.name} holds values that its space's type, {leaf.dtype}, cannot. "
                "Correct the observation_space."
            )


def _checked(length: int, method: Callable, *arguments: Any, **keywords: Any) -> tuple:
    try:
        result = method(*arguments, **keywords)
    except USER_FAULTS as error:
        if re.search(OLD_API_IN_A_WRAPPER, str(error)):
            raise InputError(f"The environment has the old Gym API. {NEW_API}") from error
        raise blame(error) from error
    if isinstance(result, tuple) and len(result) == length and result[-1] is None:
        raise InputError("The environment's info is None. Return a dict, such as {}.")
    if not (isinstance(result, tuple) and len(result) == length and isinstance(result[-1], dict)):
        raise InputError(f"The environment seems to have the old Gym API. {NEW_API}")
    return result
