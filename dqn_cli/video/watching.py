"""Watch greedy episodes as they are played: in the environment's own window, or as text."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym

from dqn_cli.envs.group import closing_env
from dqn_cli.envs.seeds import Purpose, episode_seed, seeded_globals
from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import InputError
from dqn_cli.inference.policy import Policy
from dqn_cli.video.episode import (
    Moment,
    blaming,
    drawing,
    frame_rate,
    has_display,
    play,
    single_task,
)


def watch(
    policy: Policy,
    env: EnvLike | None,
    *,
    episodes: int,
    seed: int,
    env_args: dict[str, Any],
    max_steps: int | None,
    paced: bool,
) -> Iterator[Moment]:
    """The first episodes of `evaluate`. A moment's picture is text, or None if it shows itself."""
    task = single_task(policy, env, env_args)
    with closing_env(policy.make_env(env, **env_args)) as plain:
        mode = _mode_among(plain.metadata.get("render_modes") or [])
    with closing_env(drawing(policy, env, env_args, mode)) as game:
        if mode == "rgb_array" and game.render_mode == mode:
            game = gym.wrappers.HumanRendering(game)
        is_window = game.render_mode == "human" and mode != "ansi"  # which keeps its own pace
        draw: Callable[[gym.Env], str | None] = _in_window if is_window else _text
        for number in range(episodes):
            with seeded_globals(first := episode_seed(seed, Purpose.EVALUATION, number)):
                for moment in play(
                    policy, game, task.spaces, first, max_steps or task.step_cap, draw
                ):
                    yield moment
                    time.sleep(1 / frame_rate(task, game) if paced and not is_window else 0)


def _mode_among(modes: list[str]) -> str:
    if "rgb_array" not in modes:  # so even its "human" is likely to be printed
        return "human" if "human" in modes and "ansi" not in modes else "ansi"
    if has_display():
        return "human" if "human" in modes else "rgb_array"
    if "ansi" not in modes:
        raise InputError("There is no display to open a window on. Use --video FILE.mp4 instead.")
    return "ansi"


def _in_window(env: gym.Env) -> None:
    """In this mode, each step draws by itself."""


def _text(env: gym.Env) -> str | None:
    with blaming():
        try:
            drawn: Any = env.render()
        except NotImplementedError:
            drawn = NotImplemented
    drawn = drawn.getvalue() if hasattr(drawn, "getvalue") else drawn  # Gymnasium allows a StringIO
    if not isinstance(drawn, str | None):
        raise InputError(
            "This environment cannot be watched. Let its render() return text, or list its modes "
            'in metadata["render_modes"] and take a render_mode.'
        )
    return drawn
