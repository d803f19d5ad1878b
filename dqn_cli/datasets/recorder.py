"""Write the episodes that are played in an environment to a new data set."""

import contextlib
import copy
import logging
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_cli.datasets import store
from dqn_cli.envs.observations import MASK
from dqn_cli.envs.source import OurWrapper
from dqn_cli.envs.task import Task
from dqn_cli.errors import InputError, WriteError

log = logging.getLogger(__name__)

NUMERIC = gym.spaces.Box, gym.spaces.Discrete, gym.spaces.MultiDiscrete, gym.spaces.MultiBinary


@contextlib.contextmanager
def recording(env: gym.Env, task: Task, name: str, made_by: str) -> Iterator[gym.Env]:
    recorder = Recorder(env, task, name, made_by)
    try:
        yield recorder
    finally:
        if recorder.written:
            folder = store.minari().storage.get_dataset_path(name)
            log.info(f"Wrote {recorder.written:,} episodes of {made_by} to {folder}")


class Recorder(OurWrapper):
    """Each episode is written as it ends, so a stop keeps those before it."""

    def __init__(self, env: gym.Env, task: Task, name: str, made_by: str) -> None:
        super().__init__(env)
        self._step_cap, self._name, self._by = task.step_cap, name, made_by
        self._seen_space, self._actions = _numeric(env.observation_space), task.spaces.actions
        beside = task.spaces.mask_from in ("info", "method")
        self._read_mask = task.spaces.mask_reader(env) if beside else None
        self._data: Any = None
        self.written = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._seed, self._steps = seed, list[tuple]()
        self._seen, self._masks = list[Any](), list[np.ndarray]()
        self._see(observation, info, False)
        return observation, info

    def step(self, action: Any) -> tuple:
        taken = copy.deepcopy(action)
        observation, reward, terminated, truncated, info = result = self.env.step(action)
        truncated = truncated or (len(self._steps) + 1 >= self._step_cap and not terminated)
        self._steps.append((taken, np.asarray(reward).item(), bool(terminated), bool(truncated)))
        self._see(observation, info, terminated)
        if terminated or truncated:
            self._write()
        return result

    def _see(self, observation: Any, info: dict, terminated: bool) -> None:
        self._seen.append(copy.deepcopy(observation))  # the environment may use its arrays again
        if self._read_mask:
            mask = None if terminated else self._read_mask(observation, info)
            self._masks.append(self._actions.legal(mask))

    def _write(self) -> None:
        actions, rewards, terminations, truncations = map(list, zip(*self._steps, strict=True))
        episode = store.minari().data_collector.EpisodeBuffer(
            seed=self._seed,
            observations=_stacked(self._seen_space, self._seen),
            actions=_stacked(self.action_space, actions),
            rewards=np.array(rewards, float),
            terminations=terminations,
            truncations=truncations,
            infos={MASK: np.array(self._masks)} if self._masks else {},
        )
        try:
            if self._data is None:
                self._data = store.create(self._name, self._seen_space, self.action_space, self._by)
            self._data.update_dataset_from_buffer([episode])
        except store.DAMAGE as error:
            raise WriteError(f"Cannot write the data set {self._name}: {error}") from error
        self.written += 1


def _numeric(space: gym.Space) -> gym.Space:
    """Less the entries of a Dict that no network reads, such as text."""
    if isinstance(space, gym.spaces.Dict):
        kinds = *NUMERIC, gym.spaces.Dict, gym.spaces.Tuple
        return gym.spaces.Dict({k: _numeric(x) for k, x in space.items() if isinstance(x, kinds)})
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_numeric, space))
    if not isinstance(space, NUMERIC):
        raise InputError(f"A Tuple with a {type(space).__name__} cannot be saved. Use a Dict.")
    return space


def _stacked(space: gym.Space, rows: list[Any]) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _stacked(x, [row[key] for row in rows]) for key, x in space.items()}
    if isinstance(space, gym.spaces.Tuple):
        return tuple(_stacked(x, [row[i] for row in rows]) for i, x in enumerate(space))
    return np.array([np.reshape(row, space.shape or ()) for row in rows], space.dtype)
