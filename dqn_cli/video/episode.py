"""One greedy episode, a moment at a time, in an environment that draws itself."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_cli.envs.group import Spaces
from dqn_cli.envs.source import EnvLike
from dqn_cli.envs.task import Task
from dqn_cli.errors import USER_FAULTS, EnvError, InputError, missing_extra
from dqn_cli.inference.evaluation import open_task
from dqn_cli.inference.policy import Policy
from dqn_cli.usercode import blame

DEFAULT_FPS = 15
ATARI_FPS = 60


class Moment(NamedTuple):
    picture: Any
    step: int
    total_reward: float
    q_values: np.ndarray | None  # −∞ for an illegal action; None once the episode is over


def single_task(policy: Policy, env: EnvLike | None, arguments: dict[str, Any] | None) -> Task:
    """The task, checked and closed again."""
    task = open_task(policy, env, arguments)
    task.close()
    if task.is_batched:
        raise InputError("A batched environment cannot be shown. Name a single one with --env.")
    return task


def drawing(
    policy: Policy, env: EnvLike | None, arguments: dict[str, Any] | None, mode: str
) -> gym.Env:
    try:
        with warnings.catch_warnings(action="ignore"):
            return policy.make_env(env, **(arguments or {}) | {"render_mode": mode})
    except (InputError, EnvError):  # it takes no render_mode, and may render all the same
        return policy.make_env(env, **arguments or {})


def has_display() -> bool:
    return sys.platform != "linux" or bool(os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"})


def frame_rate(task: Task, env: gym.Env) -> float:
    if task.atari:
        return ATARI_FPS / task.atari["frameskip"]
    return env.metadata.get("render_fps") or DEFAULT_FPS


def play(
    policy: Policy,
    env: gym.Env,
    spaces: Spaces,
    seed: int,
    cap: int,
    draw: Callable[[gym.Env], Any],
) -> Iterator[Moment]:
    """A moment before each action, and one after the last."""
    read_mask, step, total, over = spaces.mask_reader(env), 0, 0.0, False
    policy.reset()
    with blaming():
        observation, info = env.reset(seed=seed)
    while not over and step < cap:
        with blaming():
            mask = read_mask(observation, info)
        q_values = np.where(spaces.actions.shown.legal(mask), policy.q_values(observation), -np.inf)
        action = policy.act(observation, mask)
        yield Moment(draw(env), step, total, q_values)
        with blaming():
            observation, reward, terminated, truncated, info = env.step(action)
        step, total, over = step + 1, total + float(reward), terminated or truncated
    yield Moment(draw(env), step, total, None)


@contextlib.contextmanager
def blaming() -> Iterator[None]:
    try:
        yield
    except gym.error.DependencyNotInstalled as error:
        raise missing_extra("Drawing this environment", "video") from error
    except USER_FAULTS as error:
        raise blame(error) from error
