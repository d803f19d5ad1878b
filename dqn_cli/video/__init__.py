"""Film one greedy episode beside what the network expects (Mnih et al. 2013, Figure 3)."""

import contextlib
import dataclasses
import itertools
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from dqn_cli.envs import atari
from dqn_cli.envs.group import Spaces, closing_env
from dqn_cli.envs.seeds import Purpose, episode_seed, seeded_globals
from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import USER_FAULTS, EnvError, InputError, import_extra, missing_extra
from dqn_cli.files import replacing
from dqn_cli.inference.evaluation import open_task
from dqn_cli.inference.policy import Policy, load
from dqn_cli.usercode import blame
from dqn_cli.video.names import action_names

DEFAULT_FPS = 15
ATARI_FPS = 60 // atari.FRAME_SKIP


class Moment(NamedTuple):
    picture: np.ndarray  # [height, width, 3], uint8
    step: int
    total_reward: float
    q_values: np.ndarray | None  # −∞ for an illegal action; None once the episode is over


@dataclasses.dataclass(frozen=True)
class Video:
    file: str
    steps: int
    total_reward: float


def record(
    checkpoint: str | Path | Policy,
    file: str | Path,
    env: EnvLike | None = None,
    *,
    seed: int = 0,
    env_args: dict[str, Any] | None = None,
    max_steps: int | None = None,
) -> Video:
    """Write the first episode of `evaluate` with this seed as an MP4 or a GIF, frame by frame."""
    path = Path(file).expanduser()
    if path.suffix.lower() not in (".mp4", ".gif") or path.is_dir():
        raise InputError(f"Cannot write a video to {path}. Name a file ending in .mp4 or .gif.")
    for module in ("PIL", "imageio_ffmpeg"):
        import_extra(module, "video", "A video")
    from dqn_cli.video.encoder import encoding
    from dqn_cli.video.screen import Screen

    policy = checkpoint if isinstance(checkpoint, Policy) else load(checkpoint)
    task = open_task(policy, env, env_args)
    task.close()
    first_seed = episode_seed(seed, Purpose.EVALUATION, 0)
    with seeded_globals(first_seed), closing_env(_rendering(policy, env, env_args or {})) as game:
        moments = play(policy, game, task.spaces, first_seed, max_steps or task.step_cap)
        first = next(moments)
        shown = task.spaces.actions.shown
        screen = Screen(first.picture.shape, action_names(game, shown), shown.spans)
        fps = ATARI_FPS if task.atari else game.metadata.get("render_fps") or DEFAULT_FPS
        try:
            with (
                replacing(path) as temporary,
                encoding(temporary, path.suffix.lower(), screen.size, fps) as write,
            ):
                for moment in itertools.chain([first], moments):
                    frame = screen.draw(*moment)
                    write(frame)
                for _ in range(round(fps)):  # holds the ending for a second
                    write(frame)
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    return Video(str(path), moment.step, moment.total_reward)


def play(policy: Policy, env: gym.Env, spaces: Spaces, seed: int, cap: int) -> Iterator[Moment]:
    """A moment before each action, and one after the last."""
    read_mask, step, total, over = spaces.mask_reader(env), 0, 0.0, False
    policy.reset()
    with _blaming():
        observation, info = env.reset(seed=seed)
    while not over and step < cap:
        with _blaming():
            mask = read_mask(observation, info)
        q_values = np.where(spaces.actions.shown.legal(mask), policy.q_values(observation), -np.inf)
        action = policy.act(observation, mask)
        yield Moment(_picture(env), step, total, q_values)
        with _blaming():
            observation, reward, terminated, truncated, info = env.step(action)
        step, total, over = step + 1, total + float(reward), terminated or truncated
    yield Moment(_picture(env), step, total, None)


def _rendering(policy: Policy, env: EnvLike | None, arguments: dict[str, Any]) -> gym.Env:
    if sys.platform == "linux" and not os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}:
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")  # highway-env is blank on "dummy"
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        with warnings.catch_warnings(action="ignore"):
            return policy.make_env(env, **arguments | {"render_mode": "rgb_array"})
    except (InputError, EnvError):  # it takes no render_mode, and may render all the same
        return policy.make_env(env, **arguments)


def _picture(env: gym.Env) -> np.ndarray:
    """Floats and flags run from 0 to 1, unless some are above 1."""
    with _blaming():
        try:
            pixels = np.asarray(env.render())
        except NotImplementedError:
            pixels = np.zeros(0)
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or not pixels.size:
        raise InputError(
            "This environment draws no picture. With render_mode='rgb_array', its render() must "
            "return an array of shape [height, width, 3]. Add that, or drop --video."
        )
    if pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"render() gave the shape {pixels.shape}. Return [height, width, 3].")
    if pixels.dtype.kind in "bf" and pixels.max() <= 1:
        pixels = pixels * 255.0 + 0.5
    pixels = np.atleast_3d(pixels.clip(0, 255).astype(np.uint8))
    return np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))


@contextlib.contextmanager
def _blaming() -> Iterator[None]:
    try:
        yield
    except gym.error.DependencyNotInstalled as error:
        raise missing_extra("Drawing this environment", "video") from error
    except USER_FAULTS as error:
        raise blame(error) from error
