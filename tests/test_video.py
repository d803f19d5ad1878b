import enum
import os
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import dqn_cli
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.source import Source
from dqn_cli.errors import EnvError, InputError
from dqn_cli.video import picture_of, play, record
from dqn_cli.video.names import action_names
from dqn_cli.video.screen import PANEL, Screen

ORANGE = np.uint8([255, 102, 0])


class Lamp(gym.Env):
    """Three steps that pay 2 each, with only action `step` legal. It takes no render_mode."""

    metadata = {"render_fps": 2}  # noqa: RUF012
    observation_space, action_space = gym.spaces.Discrete(4), gym.spaces.Discrete(3)

    def __init__(self, paint=lambda step: np.full((9, 7, 3), ORANGE)):
        self.paint = paint

    def reset(self, seed=None, options=None):
        self.clock = 0
        return 0, {}

    def action_masks(self):
        return np.arange(3) == self.clock

    def step(self, action):
        assert action == self.clock
        self.clock += 1
        return self.clock, 2, self.clock == 3, False, {}

    def render(self):
        return self.paint(self.clock)


def untrained(env, **settings):
    small = {"steps": 12, "learning_starts": 8, "n_envs": 1, "hidden": (8,), "buffer_size": 100}
    return dqn_cli.train(env, eval_every=0, batch_size=2, **small | settings).last_checkpoint


def frames_of(file):
    reader = imageio_ffmpeg.read_frames(str(Path(file).resolve()))
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(frame, np.uint8).reshape(height, width, 3) for frame in reader])


@pytest.fixture
def lamp():
    return dqn_cli.load(untrained(Lamp))


@pytest.mark.parametrize("file", ["-a:b %d.mp4", "lamp.GIF"])
def test_film_has_each_step_in_order_and_holds_the_ending(lamp, file):
    video = record(lamp, file, lambda: Lamp(lambda step: np.full((9, 7), 60 * step)))
    assert (video.file, video.steps, video.total_reward) == (file, 3, 6)
    assert frames_of(file)[:, 100, 100, 0] == pytest.approx([0, 60, 120, 180, 180, 180], abs=3)
    assert {path.name for path in Path().iterdir()} == {file, "runs"}


@pytest.mark.parametrize("colour", [ORANGE, ORANGE / 255, ORANGE * 1.0, [*ORANGE, 255]])
def test_pixels_are_scaled_once(lamp, colour):
    env = Lamp(lambda step: np.tile(colour, (9, 7, 1)))
    assert (next(play(lamp, env, lamp.spaces, 0, 9, picture_of)).picture == ORANGE).all()


def test_moments_show_the_legal_q_values_up_to_the_cap(lamp):
    first, second, last = play(lamp, Lamp(), lamp.spaces, 0, 2, picture_of)
    assert first.q_values.tolist() == [lamp.q_values(0)[0], -np.inf, -np.inf]
    assert second.q_values.tolist() == [-np.inf, lamp.q_values(1)[1], -np.inf]
    assert (last.step, last.total_reward, last.q_values) == (2, 4, None)


def test_best_action_is_lit_and_the_trace_follows_its_value():
    screen = Screen((10, 10, 3), ["a", "b"], [range(2)])

    def rows(q_values, colour):
        data = screen.draw(np.zeros((10, 10, 3), np.uint8), 0, 0.0, np.array(q_values))
        panel = np.frombuffer(data, np.uint8).reshape(360, -1, 3)[68:, -PANEL:]
        return np.nonzero((panel == colour).all(axis=2))[0].mean()

    lit, dot = (255, 181, 71), (238, 241, 246)
    assert rows([2.0, 1.0], lit) < rows([1.0, 2.0], lit)
    assert rows([9.0, 1.0], dot) < rows([5.0, 1.0], dot) < rows([0.0, 1.0], dot)


def test_memory_does_not_hold_the_frames():
    policy = dqn_cli.load(untrained("MountainCar-v0"))
    record(policy, "warm.mp4", max_steps=1)
    tracemalloc.start()
    record(policy, "car.gif", max_steps=40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with Image.open("car.gif") as film:
        assert peak < 10 * film.width * film.height * 3


@pytest.mark.parametrize("env", ["LunarLander-v3", "Taxi-v4", "MinAtar/Breakout-v0", "ALE/Pong-v5"])
def test_games_are_filmed(env):
    video = record(untrained(env), "game.mp4", max_steps=3)
    assert video.steps == 3
    assert frames_of("game.mp4")[0, :, :-PANEL].std() > 20


def test_action_names():
    def names(env, discretize=None):
        return action_names(env, ActionLayout.of(env.action_space, discretize))

    assert names(Source("ALE/Pong-v5").make())[:2] == ["NOOP", "FIRE"]
    assert names(Source("MinAtar/Breakout-v1").make()) == ["no-op", "left", "right"]
    assert names(gym.make("FrozenLake-v1")) == ["left", "down", "right", "up"]
    assert names(gym.make("Pendulum-v1"), 3) == ["-2", "0", "2"]
    lamp = Lamp()
    assert names(lamp) == ["0", "1", "2"]
    lamp.actions = enum.IntEnum("Actions", {"on": 1, "off": 0, "dim": 2})
    assert names(lamp) == ["off", "on", "dim"]


@pytest.mark.parametrize(
    ("paint", "error", "message"),
    [
        (lambda step: None, InputError, "draws no picture"),
        (lambda step: "text", InputError, "draws no picture"),
        (lambda step: gym.Env().render(), InputError, "draws no picture"),
        (lambda step: np.zeros((3, 9, 7)), InputError, r"shape \(3, 9, 7\)"),
        (lambda step: np.full((9, 7), 1 // (2 - step)), EnvError, "ZeroDivisionError"),
    ],
)
def test_failure_keeps_the_earlier_file(lamp, paint, error, message):
    Path("lamp.mp4").write_text("earlier")
    with pytest.raises(error, match=message):
        record(lamp, "lamp.mp4", lambda: Lamp(paint))
    assert [file.read_text() for file in Path().glob("*lamp*")] == ["earlier"]


def test_bad_file_and_missing_extra(lamp, monkeypatch):
    for file in ("lamp.avi", "missing/lamp.gif"):
        with pytest.raises(InputError, match=file):
            record(lamp, file, Lamp)
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(InputError, match=r"\[video\]"):
        record(lamp, "lamp.mp4", Lamp)


def test_command_films_the_first_episode_with_no_display(dqn):
    checkpoint = untrained("CartPole-v1", frame_stack=2)
    bare = {k: v for k, v in os.environ.items() if "DISPLAY" not in k and "SDL_" not in k}
    options = ["--env", "CartPole-v1", "--seed", 4, "--episodes", 3, "--max-steps", 30, "--json"]
    done = dqn("eval", "--checkpoint", checkpoint, "--video", "pole.mp4", *options, env=bare)
    assert done.json["video"]["total_reward"] == done.json["returns"][0]
    assert len(frames_of("pole.mp4")) == done.json["video"]["steps"] + 1 + 50
    assert done.stderr.startswith("Wrote pole.mp4")
