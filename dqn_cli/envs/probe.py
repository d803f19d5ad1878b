"""Take a few steps in a new environment, to check its API, find its masks and time it."""

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import VectorEnv
from msgspec.structs import replace

from dqn_cli.envs.batched import VectorGroup, mask_method
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import MASK, Leaf, Misfit, ObservationLayout
from dqn_cli.envs.source import NEW_API, AnyEnv
from dqn_cli.errors import USER_FAULTS, BadStep, InputError
from dqn_cli.usercode import blame

PROBE_STEPS = 3
OLD_API_IN_A_WRAPPER = r"to unpack \(expected 5, got 4|reset\(\) got an unexpected keyword argument"


class Probe(NamedTuple):
    spaces: Spaces  # with the place of the mask
    step_seconds: float
    step_cpu_seconds: float


def probe(env: AnyEnv, spaces: Spaces) -> Probe:
    """Actions in parts become joint after all if their mask is over the combinations."""
    if isinstance(env, VectorEnv):
        return _probe_batch(env, spaces)
    times = []
    observation, info = _checked(2, env.reset, seed=0)
    for _ in range(PROBE_STEPS):
        check_form(spaces.observations, [observation], Leaf.batch)
        place = spaces.mask_from or find_mask(
            observation, info, env.has_wrapper_attr("action_masks")
        )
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
        action = spaces.actions.decoder()(spaces.actions.highest(legal[None])[0])
        wall, cpu = time.perf_counter(), time.thread_time()
        observation, _, terminated, truncated, info = _checked(5, env.step, action)
        times.append((time.perf_counter() - wall, time.thread_time() - cpu))
        if np.any(terminated) or np.any(truncated):
            observation, info = _checked(2, env.reset, seed=0)
    return Probe(spaces, *min(times))


def _probe_batch(env: VectorEnv, spaces: Spaces) -> Probe:
    """The times are those of one copy."""
    observations, info = _checked(2, env.reset, seed=0)
    check_form(spaces.observations, observations, Leaf.of_batch)
    place = find_mask(observations, info, bool(mask_method(env)))
    spaces = replace(spaces, mask_from=place)
    try:
        first = VectorGroup(env, spaces).given_masks(observations, info)[0] if place else None
        if spaces.actions.masks_combinations(first):
            spaces = replace(spaces, actions=spaces.actions.shown)
        group, times = VectorGroup(env, spaces), []
        group.reset([0], [0])
        for _ in range(PROBE_STEPS):
            began = time.perf_counter()
            group.send([], [])
            group.receive()
            times.append((time.perf_counter() - began) / group.size)
    except BadStep as error:
        raise InputError(f"In the first steps, {error}.") from None
    return Probe(spaces, min(times), min(times))


def find_mask(observation: Any, info: dict, has_method: bool) -> Any:
    if isinstance(observation, dict) and MASK in observation:
        return "observation"
    if MASK in info:
        return "info"
    return "method" if has_method else None


def check_form(layout: ObservationLayout, raw: Any, rows_in: Callable[[Leaf, Any], Any]) -> None:
    """Refuse a wrong shape, and fractions that the declared type would silently round away."""
    for leaf in layout.leaves:
        try:
            stored = rows_in(leaf, raw)
            given = rows_in(replace(leaf, dtype="float32"), raw)
        except Misfit as error:
            raise InputError(f"{error}. Correct the observation_space.") from None
        if leaf.dtype != "float32" and np.isnan(given).any():
            raise InputError(f"{leaf.name} holds NaN.")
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
    if isinstance(result, tuple) and len(result) == length and isinstance(result[-1], list):
        raise InputError("The environment's info is a list. Return a dict, with no DictInfoToList.")
    if not (isinstance(result, tuple) and len(result) == length and isinstance(result[-1], dict)):
        raise InputError(f"The environment seems to have the old Gym API. {NEW_API}")
    return result
