"""Several copies of an environment that step together, and the plain way to run them."""

import contextlib
import logging
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import gymnasium as gym
import msgspec
import numpy as np

from dqn_cli.envs.actions import ActionLayout, Choice
from dqn_cli.envs.lists import ItemList
from dqn_cli.envs.observations import MASK, Field, ObservationLayout, Observations
from dqn_cli.envs.rules import FollowsRule, Rule
from dqn_cli.envs.source import AnyEnv
from dqn_cli.errors import USER_FAULTS, BadStep, InputError, interruptible
from dqn_cli.usercode import blame

log = logging.getLogger(__name__)

STEP_RESULT = "(observation, reward, terminated, truncated, info)"
LARGEST_REWARD = 1e35  # a sum of a thousand still fits in float32


class Spaces(msgspec.Struct, frozen=True):
    """How an environment's observations, actions and masks meet the network."""

    observations: ObservationLayout
    actions: ActionLayout
    mask_from: Literal["info", "observation", "method"] | None = None
    items: ItemList | None = None

    @property
    def fields(self) -> dict[str, Field]:
        mask = {"mask": Field((self.actions.outputs,), np.dtype(bool))} if self.mask_from else {}
        return self.observations.fields | mask

    @property
    def reading(self) -> dict[str, Any]:
        """The settings with which another environment's spaces are read like these."""
        return {"read_actions": "parts" if self.actions.in_parts else "joint"}

    def matches(self, other: "Spaces") -> bool:
        """Whether a network for the one fits the other. Masks may come and go."""
        return self.observations == other.observations and self.actions.shown == other.actions.shown

    def mask_reader(self, env: gym.Env) -> Callable[[Any, dict], Any]:
        """A function from an observation and its info to the mask, as the environment gives it."""
        if self.mask_from == "method":
            method = env.get_wrapper_attr("action_masks")
            return lambda observation, info: method()
        if self.mask_from == "observation":
            return lambda observation, info: observation[MASK]
        return lambda observation, info: info.get(MASK)


class StepResult(NamedTuple):
    """What `step` gave, a row for each copy. At an ending, that is the true final observation."""

    observations: Observations
    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    endings: dict[int, dict[str, float]]  # by row: the numbers in the last info
    life_lost: list[bool] | None = None
    idle: Sequence[int] = ()  # rows that were only reset, and show an episode's first observation


class EnvGroup(Protocol):
    """Copies are addressed by number, in rising order. Ask for a reset after each ending."""

    size: int
    seeds_together: bool  # whether one seed resets all copies
    seed_lasts: float  # steps for which a copy keeps its seed across resets
    truncation_cuts: bool  # whether a truncated episode was cut short, and did not run its course

    def reset(self, copies: list[int], seeds: Sequence[int | None]) -> Observations: ...
    def send(self, copies: list[int], actions: list[Choice]) -> None: ...
    def receive(self) -> StepResult: ...
    def close(self) -> None: ...

    def follow(self, rule: Rule | None) -> int:
        """Let a rule choose from the next reset on. Returns how many copies may play at once.

        That is one in each process, since a rule may keep notes on its episode.
        """


class LocalGroup:
    """Steps its environments in turn, in this process, when their result is asked for."""

    seed_lasts, truncation_cuts, seeds_together = 0.0, False, False

    def __init__(self, envs: Sequence[gym.Env], spaces: Spaces) -> None:
        self.size = len(envs)
        self.envs, self._spaces = envs, spaces
        self.follow(None)
        self._decode = spaces.actions.decoder()
        self._mask_readers = [spaces.mask_reader(env) for env in envs]
        self._sent: tuple[list[int], list[Choice]] = [], []

    @interruptible
    def reset(self, copies: list[int], seeds: Sequence[int | None]) -> Observations:
        try:
            results = [self._driven[i].reset(seed=s) for i, s in zip(copies, seeds, strict=True)]
        except USER_FAULTS as error:
            raise blame(error) from error
        try:
            observations, infos = zip(*results, strict=True)
        except (TypeError, ValueError):
            raise BadStep("reset did not return (observation, info)") from None
        fields = self._spaces.observations.encode(observations)
        if self._spaces.mask_from:
            fields["mask"] = self._masks(copies, observations, infos, [False] * len(copies), {})
        return fields

    def send(self, copies: list[int], actions: list[Choice]) -> None:
        self._sent = copies, actions

    @interruptible
    def receive(self) -> StepResult:
        steps, decode, (copies, actions) = self._steps, self._decode, self._sent
        try:
            results = [steps[i](decode(a)) for i, a in zip(copies, actions, strict=True)]
        except USER_FAULTS as error:
            raise blame(error) from error
        try:
            observations, raw_rewards, ends, cuts, infos = zip(*results, strict=True)
            terminated, truncated = [*map(bool, ends)], [*map(bool, cuts)]
        except (TypeError, ValueError):
            raise BadStep(f"step did not return {STEP_RESULT}") from None
        rewards = _floats(raw_rewards)
        endings = {}
        if True in terminated or True in truncated:
            endings = {
                i: numbers_in(x) for i, x in enumerate(infos) if terminated[i] or truncated[i]
            }
        fields = self._spaces.observations.encode(observations)
        if self._spaces.mask_from:
            fields["mask"] = self._masks(copies, observations, infos, terminated, endings)
        return StepResult(fields, rewards, terminated, truncated, endings)

    def follow(self, rule: Rule | None) -> int:
        self._driven = [FollowsRule(env, rule) if rule else env for env in self.envs]
        self._steps = [env.step for env in self._driven]
        return 1

    def close(self) -> None:
        for env in self.envs:
            close_env(env)

    def _masks(
        self,
        copies: list[int],
        observations: Sequence,
        infos: Sequence,
        terminated: list[bool],
        endings: dict,
    ) -> np.ndarray:
        """A terminal state is not asked for its mask: nothing follows it, and it may have none."""
        readers, rows = (
            self._mask_readers,
            zip(copies, observations, infos, terminated, strict=True),
        )
        try:
            given = [None if over else readers[i](x, info) for i, x, info, over in rows]
        except USER_FAULTS as error:
            if self._spaces.mask_from == "info":
                for info in infos:
                    require_dict(info)
            raise blame(error) from error
        return checked_masks(self._spaces.actions, given, endings)


def checked_masks(actions: ActionLayout, given: list[Any], ended: Collection[int]) -> np.ndarray:
    try:
        masks = actions.legal_rows(given)
    except InputError as error:
        raise BadStep(f"the action mask does not fit. {str(error).rstrip('.')}") from None
    if not (possible := actions.is_possible(masks)).all():
        if not set(ended) >= set(np.flatnonzero(~possible).tolist()):
            raise BadStep("the action mask allows no action, yet the episode goes on")
        masks[~possible] = True  # keeps the maximum over next actions finite
    return masks


def close_env(env: AnyEnv) -> None:
    """By now the work is done, so a fault here must not take its place."""
    try:
        env.close()
    except USER_FAULTS as error:
        log.warning("The environment's close() raised %r.", error)


@contextlib.contextmanager
def closing_env(env: gym.Env) -> Iterator[gym.Env]:
    try:
        yield env
    finally:
        close_env(env)


def _floats(rewards: Sequence[Any]) -> list[float]:
    try:
        try:
            values = [*map(float, rewards)]
        except (TypeError, ValueError):
            values = [float(np.asarray(reward).item()) for reward in rewards]
    except (TypeError, ValueError, OverflowError):
        raise BadStep("the reward is not a single number") from None
    return bounded_rewards(values)


def bounded_rewards(values: list[float]) -> list[float]:
    if not math.hypot(*values) < LARGEST_REWARD:
        if all(map(math.isfinite, values)):
            raise BadStep(f"the reward {max(values, key=abs):g} is too large for float32")
        raise BadStep("the reward is NaN or infinite")
    return values


def require_dict(info: Any) -> None:
    if not hasattr(info, "items"):
        raise BadStep(f"info is {repr(info)[:40]}, and must be a dict, such as {{}}")


def numbers_in(info: dict) -> dict[str, float]:
    require_dict(info)
    return {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_)
        and math.isfinite(value)
    }
