"""Open an environment, find out what it is like, and hand out groups of its copies."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from dqn_cli.envs import atari, reading
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.batched import VectorGroup
from dqn_cli.envs.group import EnvGroup, LocalGroup, Spaces, close_env
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.envs.probe import probe
from dqn_cli.envs.random_play import Played, random_play
from dqn_cli.envs.source import EnvLike, Source, attribute, spaces_of, wrappers_of
from dqn_cli.envs.thresholds import DEFAULT_STEP_CAP, NO_THRESHOLD, Threshold, threshold_of
from dqn_cli.errors import InputError, RunError
from dqn_cli.machine import cores
from dqn_cli.settings import Settings

log = logging.getLogger(__name__)

SLOW_STEP = 250e-6  # seconds from which a step repays the trip to a worker
WAITING_WORKERS = 8  # for a step that mostly waits, and so needs no core to itself
EVALUATION_COPIES = 16


class Task:
    spaces: Spaces
    threshold: Threshold = NO_THRESHOLD
    normaliser: str | None = None  # a wrapper whose running statistics we could not save
    step_limit: int | None
    step_seconds = 0.0
    is_batched = False
    fixed_copies: int | None = None  # of a batched environment whose size is not ours to choose

    def __init__(self, env: EnvLike, settings: Settings, like: Spaces | None = None) -> None:
        """`like` has the spaces that a network was trained on, so that boards are read alike."""
        self.source = Source(env, settings.env_args, settings.max_episode_steps, settings.batched)
        self.atari = atari.options(self.source)
        self._seed = settings.seed
        self._unused: list[Any] = []
        self._workers = 0
        try:
            self._examine_atari(self.atari) if self.atari else self._examine(settings, like)
        except BaseException:
            self.close()
            raise
        self.step_cap = settings.eval_max_steps or self.step_limit or DEFAULT_STEP_CAP
        self._workers_are_asked_for = settings.workers is not None
        if settings.workers is not None and not self.is_batched:
            self._workers = settings.workers

    def opens_twice(self) -> bool:
        """Ask before `open`."""
        if self.atari:
            return True
        try:
            second = self.source.make(EVALUATION_COPIES)
            if second.unwrapped is self._unused[0].unwrapped:
                return False
            second.reset(seed=0)  # many simulators connect only here
        except Exception as error:
            cause = error.__cause__ if isinstance(error, RunError) else error
            log.warning("A second copy did not open (%r), so one serves for all.", cause)
            return False
        self._unused.append(second)
        return True

    def play(self, spaces: Spaces) -> Iterator[Played]:
        """A little, at random. Ask before `open`."""
        return random_play(self._unused[0], spaces)

    def refuse_normaliser(self) -> None:
        if self.normaliser:
            raise InputError(
                f"Each copy of {self.normaliser} would keep statistics of its own, which no "
                "checkpoint holds. Take that wrapper out: dqn scales observations and rewards "
                "by itself."
            )

    def warn_of_normaliser(self) -> None:
        """For a policy that is already trained, which it is too late to refuse."""
        if self.normaliser:
            log.warning(
                f"{self.normaliser} starts its statistics afresh, so these returns cannot be "
                "trusted. Train again without that wrapper."
            )

    def workers(self, size: int) -> int:
        return min(self._workers, size)

    def evaluation_copies(self, n_envs: int) -> int:
        """A slow simulator is likely a large one: open no more copies than training may."""
        is_slow = self.step_seconds > SLOW_STEP
        return min(EVALUATION_COPIES, n_envs) if is_slow else EVALUATION_COPIES

    def open(self, size: int, local: bool = False) -> EnvGroup:
        if self.atari:
            return atari.AtariGroup(self.atari, size, max(1, self.workers(size)))
        if self.is_batched:
            if self._unused and self._unused[0].num_envs != (self.fixed_copies or size):
                self.close()
            env = self._unused.pop(0) if self._unused else self.source.make(size)
            if env.num_envs != (self.fixed_copies or size):
                close_env(env)
                raise InputError(f"num_envs={size} made {env.num_envs} copies. Let it make {size}.")
            return VectorGroup(env, self.spaces)
        if self._workers and not local and (group := self._open_in_workers(size)):
            return group
        while len(self._unused) < size:
            self._unused.append(self.source.make())
        envs, self._unused = self._unused[:size], self._unused[size:]
        return LocalGroup(envs, self.spaces)

    def take_one(self) -> gym.Env:
        """A single copy in this process, for the caller to close."""
        if self.atari:
            return atari.make_single(self.source, self.atari)
        return self._unused.pop(0)

    def close(self) -> None:
        """Close the copies that no group has taken."""
        while self._unused:
            close_env(self._unused.pop())

    def _open_in_workers(self, size: int) -> EnvGroup | None:
        from dqn_cli.envs.workers import WorkerGroup

        if isinstance(self.source.env, gym.Env):  # the caller wants this very object stepped
            self._workers = 0
            return None
        self.close()
        try:
            return WorkerGroup(self.source, self.spaces, size, self._workers, self._seed).opened()
        except (InputError, RunError) as error:
            if self._workers_are_asked_for:
                raise
            log.warning("Going on without workers: %s", str(error).splitlines()[-1])
            self._workers = 0
            return None

    def _examine_atari(self, options: dict) -> None:
        with contextlib.closing(atari.AtariGroup(options, 1, 1)) as game:
            actions = ActionLayout.of(game.env.single_action_space)
        screen = gym.spaces.Box(0, 255, (84, 84), np.uint8)
        self.spaces = Spaces(ObservationLayout.of(screen, "conv"), actions)
        self.step_limit = options["max_num_frames_per_episode"] // options["frameskip"]
        self._workers = cores()

    def _examine(self, settings: Settings, like: Spaces | None) -> None:
        copies = settings.n_envs if settings.one_instance else EVALUATION_COPIES
        self._unused.append(env := self.source.make(copies))
        self.is_batched = isinstance(env, VectorEnv)
        if self.is_batched and not self.source.chooses_copies():
            self.fixed_copies = env.num_envs
        seen, done = spaces_of(env)
        declared = reading.as_declared(seen, done, settings)
        spaces, self.step_seconds, cpu_seconds = probe(env, declared)
        self.spaces = reading.with_structure(seen, self.play, spaces, settings, like)
        self.step_limit = self.source.max_episode_steps or attribute(env, "_max_episode_steps")
        if self.is_batched and not self.step_limit and (spec := env.spec):
            self.step_limit = spec.kwargs.get("max_episode_steps", spec.max_episode_steps)
        self.threshold = threshold_of(env, self.source, self.step_limit, settings.eval_max_steps)
        # Gymnasium's NormalizeObservation and NormalizeReward have this switch.
        running = [w for w in wrappers_of(env) if getattr(w, "update_running_mean", False)]
        self.normaliser = type(running[0]).__name__ if running else None
        if self.step_seconds > SLOW_STEP and not self.is_batched:
            if cpu_seconds < self.step_seconds / WAITING_WORKERS:
                self._workers = max(cores(), WAITING_WORKERS)
            elif cores() > 1:
                self._workers = cores()
