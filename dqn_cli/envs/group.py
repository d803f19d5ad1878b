"""Several copies of an environment that step together, and the plain way to run them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import gymnasium as gym
import msgspec
import numpy as np

from dqn_cli.envs.actions import Actions
from dqn_cli.envs.observations import Field, Fields, Observations
from dqn_cli.errors import BadStep
from dqn_cli.usercode import blame


class Spaces(msgspec.Struct, frozen=True):
    """How an environment's observations, actions and masks meet the network."""

    observations: Observations
    actions: Actions
    mask_from: Literal["info", "observation", "method"] | None = None

    @property
    def fields(self) -> dict[str, Field]:
        mask = {"mask": Field((self.actions.count,), np.dtype(bool))} if self.mask_from else {}
        return self.observations.fields | mask

    def matches(self, other: "Spaces") -> bool:
        """Whether a network for the one fits the other. Masks may come and go."""
        return (self.observations, self.actions) == (other.observations, other.actions)

    def mask_reader(self, env: gym.Env) -> Callable[[Any, dict], Any]:
        """A function from an observation and its info to the mask, as the environment gives it."""
        if self.mask_from == "method":
            method = env.get_wrapper_attr("action_masks")
            return lambda observation, info: method()
        if self.mask_from == "observation":
            return lambda observation, info: observation["action_mask"]
        return lambda observation, info: info.get("action_mask")


class Outcome(NamedTuple):
    """One step of some lanes. At an ending, `observations` holds the true final one."""

    observations: Fields
    rewards: list[float]
    terminated: list[bool]
    truncated: list[bool]
    endings: dict[int, dict[str, float]]  # by row: the numbers in the last info
    life_lost: list[bool] | None = None


class Group(Protocol):
    """Each copy has a lane. Nothing resets by itself, and lanes are listed in rising order."""

    size: int
    seed_lasts: int  # steps in which a lane's training episodes go on from one seed

    def reset(self, lanes: list[int], seeds: Sequence[int | None]) -> Fields: ...
    def send(self, lanes: list[int], actions: list[int]) -> None: ...
    def receive(self) -> Outcome: ...
    def close(self) -> None: ...


class LocalGroup:
    """Steps its environments in turn, in this process, when their outcome is asked for."""

    seed_lasts = 0

    def __init__(self, envs: Sequence[gym.Env], spaces: Spaces) -> None:
        self.size = len(envs)
        self._envs, self._spaces = envs, spaces
        self._decode = spaces.actions.decoder()
        self._mask_readers = [spaces.mask_reader(env) for env in envs]
        self._sent: tuple[list[int], list[int]] = [], []

    def reset(self, lanes: list[int], seeds: Sequence[int | None]) -> Fields:
        try:
            results = [self._envs[i].reset(seed=s) for i, s in zip(lanes, seeds, strict=True)]
        except Exception as error:
            raise blame(error) from error
        observations, infos = zip(*results, strict=True)
        return self._encode(lanes, observations, infos, {})

    def send(self, lanes: list[int], actions: list[int]) -> None:
        self._sent = lanes, actions

    def receive(self) -> Outcome:
        envs, decode, (lanes, actions) = self._envs, self._decode, self._sent
        try:
            results = [envs[i].step(decode(a)) for i, a in zip(lanes, actions, strict=True)]
            observations, raw_rewards, terminated, truncated, infos = map(
                list, zip(*results, strict=True)
            )
            rewards = list(map(float, raw_rewards))
        except Exception as error:
            raise blame(error) from error
        if not math.isfinite(sum(rewards)):
            raise BadStep("the reward is NaN or infinite")
        endings = {}
        if any(terminated) or any(truncated):
            endings = {i: _numbers(x) for i, x in enumerate(infos) if terminated[i] or truncated[i]}
        fields = self._encode(lanes, observations, infos, endings)
        return Outcome(fields, rewards, terminated, truncated, endings)

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _encode(
        self, lanes: list[int], observations: Sequence, infos: Sequence, endings: dict
    ) -> Fields:
        fields = self._spaces.observations.encode(observations)
        if self._spaces.mask_from:
            try:
                given = [
                    self._mask_readers[i](*x)
                    for i, *x in zip(lanes, observations, infos, strict=True)
                ]
            except Exception as error:
                raise blame(error) from error
            masks = fields["mask"] = np.array([self._spaces.actions.legal(mask) for mask in given])
            for row in np.flatnonzero(~masks.any(axis=1)):
                if row not in endings:
                    raise BadStep("the action mask allows no action, yet the episode goes on")
                masks[row] = True  # keeps the maximum over next actions finite
        return fields


def _numbers(info: dict) -> dict[str, float]:
    return {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, int | float | np.integer | np.floating | np.bool_)
        and math.isfinite(value)
    }
