"""Film one greedy episode beside what the network expects (Mnih et al. 2013, Figure 3)."""

import dataclasses
import itertools
import os
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from dqn_cli.envs.group import closing_env
from dqn_cli.envs.seeds import Purpose, episode_seed, seeded_globals
from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import InputError, import_extra
from dqn_cli.files import replacing
from dqn_cli.inference.policy import Policy, load
from dqn_cli.video.episode import blaming, drawing, frame_rate, has_display, play, single_task
from dqn_cli.video.names import action_names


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
    task = single_task(policy, env, env_args)
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "offscreen")  # highway-env is blank on "dummy"
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    first_seed = episode_seed(seed, Purpose.EVALUATION, 0)
    with (
        seeded_globals(first_seed),
        closing_env(drawing(policy, env, env_args, "rgb_array")) as game,
    ):
        moments = play(
            policy, game, task.spaces, first_seed, max_steps or task.step_cap, picture_of
        )
        first = next(moments)
        shown = task.spaces.actions.shown
        screen = Screen(first.picture.shape, action_names(game, shown), shown.spans)
        fps = frame_rate(task, game)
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


def picture_of(env: gym.Env) -> np.ndarray:
    """Floats and flags run from 0 to 1, unless some are above 1."""
    with blaming():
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
