"""Open an environment, find out what it is like, and hand out groups of its copies."""

import dataclasses
import logging
import os
import time
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_cli.envs import atari
from dqn_cli.envs.actions import Actions
from dqn_cli.envs.group import Group, LocalGroup, Spaces
from dqn_cli.envs.observations import Observations
from dqn_cli.envs.source import NEW_API, EnvLike, Source
from dqn_cli.errors import InputError, RunError
from dqn_cli.settings import Settings
from dqn_cli.usercode import blame

log = logging.getLogger(__name__)

SLOW_STEP = 250e-6  # seconds from which a step repays the trip to a worker
PROBE_STEPS = 3
DEFAULT_STEP_CAP = 10_000


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Task:
    spaces: Spaces
    threshold: float | None = None
    step_limit: int | None

    def __init__(self, env: EnvLike, settings: Settings) -> None:
        self.source = Source(env, settings.env_args, settings.max_episode_steps)
        self.atari = atari.options(self.source)
        self._unused: list[gym.Env] = []
        self._workers = 0
        if self.atari:
            game = atari.AtariGroup(self.atari, 1, 1).env
            self._describe(
                gym.spaces.Box(0, 255, (84, 84), np.uint8), game.single_action_space, settings
            )
            self.step_limit = self.atari["max_num_frames_per_episode"] // atari.FRAME_SKIP
            self._workers = cores()
        else:
            self._unused.append(first := self.source.make())
            try:
                self._describe(first.observation_space, first.action_space, settings)
                self._probe(first)
            except BaseException:
                self.close()
                raise
        self.step_cap = settings.eval_max_steps or self.step_limit or DEFAULT_STEP_CAP
        if settings.workers is not None:
            self._workers = settings.workers

    def opens_twice(self) -> bool:
        if self.atari:
            return True
        try:
            second = self.source.make()
        except RunError as error:
            log.warning("A second copy did not open (%r), so one serves for all.", error.__cause__)
            return False
        if second.unwrapped is self._unused[0].unwrapped:
            return False
        self._unused.append(second)
        return True

    def workers(self, size: int) -> int:
        return min(self._workers, size)

    def open(
        self, size: int, arguments: dict[str, Any] | None = None, local: bool = False
    ) -> Group:
        """A group of copies, with `arguments` laid over the environment's own."""
        source = dataclasses.replace(
            self.source, arguments=self.source.arguments | (arguments or {})
        )
        if self.atari:
            return atari.AtariGroup(atari.options(source) or {}, size, max(1, self.workers(size)))
        if self._workers and not local:
            from dqn_cli.envs.workers import WorkerGroup

            return WorkerGroup(source, self.spaces, size, self._workers)
        reused = 0 if arguments else min(size, len(self._unused))
        envs = [self._unused.pop(0) if lane < reused else source.make() for lane in range(size)]
        return LocalGroup(envs, self.spaces)

    def close(self) -> None:
        while self._unused:
            self._unused.pop().close()

    def _describe(self, observations: gym.Space, actions: gym.Space, settings: Settings) -> None:
        network = "conv" if self.atari else settings.network
        self.spaces = Spaces(
            Observations.of(observations, network), Actions.of(actions, settings.discretize)
        )

    def _probe(self, env: gym.Env) -> None:
        """Take a few steps to check the API, find the masks and time a step."""
        threshold = env.spec.reward_threshold if env.spec else None
        self.threshold = getattr(env.unwrapped, "reward_threshold", threshold)
        self.step_limit = self.source.max_episode_steps or _step_limit(env)
        actions, times = self.spaces.actions, []
        observation, info = _checked(lambda: env.reset(seed=0), 2)
        for _ in range(PROBE_STEPS):
            self._find_mask(env, observation, info)
            mask = _checked(lambda: (self.spaces.mask_reader(env)(observation, info), {}), 2)[0]  # noqa: B023
            action = actions.decoder()(int(actions.legal(mask).argmax()))
            wall, cpu = time.perf_counter(), time.thread_time()
            observation, _, terminated, truncated, info = _checked(lambda: env.step(action), 5)  # noqa: B023
            times.append((time.perf_counter() - wall, time.thread_time() - cpu))
            if terminated or truncated:
                observation, info = _checked(lambda: env.reset(seed=0), 2)
        wall, cpu = min(times)
        if wall > SLOW_STEP and cpu < wall / 2:
            self._workers = max(cores(), 8)  # it mostly waits, so it needs no core to itself
        elif wall > SLOW_STEP and cores() > 1:
            self._workers = cores()

    def _find_mask(self, env: gym.Env, observation: Any, info: dict) -> None:
        places: dict[Any, bool] = {
            "observation": isinstance(observation, dict) and "action_mask" in observation,
            "info": "action_mask" in info,
            "method": env.has_wrapper_attr("action_masks"),
        }
        place = self.spaces.mask_from or next((name for name in places if places[name]), None)
        self.spaces = Spaces(self.spaces.observations, self.spaces.actions, place)


def _checked(call: Any, length: int) -> tuple:
    try:
        result = call()
    except Exception as error:
        if "not enough values to unpack (expected 5" in str(error):  # a wrapper met the old API
            raise InputError(f"The environment has the old Gym API. {NEW_API}") from error
        raise blame(error) from error
    if not (isinstance(result, tuple) and len(result) == length and isinstance(result[-1], dict)):
        raise InputError(f"The environment seems to have the old Gym API. {NEW_API}")
    return result


def _step_limit(env: gym.Env) -> int | None:
    return (
        env.get_wrapper_attr("_max_episode_steps")
        if env.has_wrapper_attr("_max_episode_steps")
        else None
    )
