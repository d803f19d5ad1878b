"""`dqn eval --render`, and a run that has moved to another machine."""

import shutil
from pathlib import Path

import gymnasium as gym
import pytest
from run_helpers import flags, train

import dqn_cli
from dqn_cli.usercode import Name
from dqn_cli.video.watching import watch


class Sign(gym.Env):
    """It takes no render_mode, and draws text that would clear the screen."""

    observation_space, action_space = gym.spaces.Discrete(3), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return 0, {}

    def step(self, action):
        self.age += 1
        return self.age, 1.5, self.age == 2, False, {}

    def render(self):
        return f"\x1b[2J\x1b[31m[b]age {self.age}\x1b[0m\x9b\n"


class Blind(Sign):
    render = gym.Env.render


def watched(env, episodes=1):
    policy = dqn_cli.load(train("run", env, steps=120).checkpoint)
    options = {"seed": 0, "env_args": {}, "max_steps": None, "paced": False}
    return policy, list(watch(policy, env, episodes=episodes, **options))


def test_text_is_shown_as_text(dqn):
    train("run", env := f"{__file__}:Sign", steps=120)
    said = dqn("eval", "--checkpoint=run", "--env", env, "--render", "--episodes=2").stderr
    assert said.count("[b]age 2\\x9b\nstep 2, return 3\n") == 2 and "\x1b" not in said


def test_with_no_display_ansi_shows_the_episodes_that_are_scored(monkeypatch):
    monkeypatch.setattr("dqn_cli.video.watching.has_display", lambda: False)
    policy, moments = watched("Taxi-v4", episodes=2)
    assert all("+---------+" in moment.picture for moment in moments)
    endings = [moment.total_reward for moment in moments if moment.q_values is None]
    assert endings == dqn_cli.evaluate(policy, episodes=2).returns


def test_with_a_display_each_step_is_drawn_in_the_window(monkeypatch):
    import pygame

    flips = []
    monkeypatch.setenv("DISPLAY", ":0")  # the tests' video driver opens none
    monkeypatch.setattr(pygame.display, "flip", lambda: flips.append(1))
    _, moments = watched("CartPole-v1")
    assert len(flips) == len(moments) > 5


def test_what_cannot_be_shown_is_refused(monkeypatch):
    monkeypatch.setattr("dqn_cli.video.watching.has_display", lambda: False)
    for env, message in ("CartPole-v1", "no display.*--video"), (Blind, "return text"):
        with pytest.raises(dqn_cli.InputError, match=message):
            watched(env)
        shutil.rmtree("run")


def test_a_copied_run_asks_for_its_file_where_that_is_now(dqn):
    Path("theirs/envs").mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("run_helpers.py"), "theirs/envs/walk.py")
    trained = dqn(
        "train", "--env=envs/walk.py:Walk", "--run-dir=runs/a", *flags(steps=200), cwd="theirs"
    )
    assert "dqn eval --checkpoint runs/a --env envs/walk.py:Walk" in trained.stderr
    Path("theirs").rename("ours")
    for command in ["eval", "--checkpoint"], ["train", "--steps=300", "--resume"]:
        said = dqn(*command, "ours/runs/a", code=2).stderr
        assert said.endswith("add: --env ours/envs/walk.py:Walk\n") and "theirs" not in said
        dqn(*command, "ours/runs/a", "--env=ours/envs/walk.py:Walk")


@pytest.mark.parametrize("stored", ["/home/ann/work/shop.py", r"C:\Users\ann\work\shop.py"])
def test_a_path_of_another_machine_is_never_suggested(stored):
    name = Name.parse(f"{stored}:Shop")
    assert str(name.from_here()) == "path/to/shop.py:Shop"
    Path("run").mkdir()
    Path("run/shop.py").touch()
    assert str(name.from_here(Path("run/best.safetensors"))) == "run/shop.py:Shop"
