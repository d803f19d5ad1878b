"""Naming an environment, what happens when it misbehaves, and bringing its episodes back."""

import copy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict
from toy_envs import BRIEF, Faulty, Stroll, assert_same_weights, in_file, train

import dqn_cli
from dqn_cli import InputError, RunError, usercode
from dqn_cli.envs import episodes as episodes_module
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.task import Task
from dqn_cli.settings import Settings

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Cartpol-v1", "Did you mean CartPole-v1"),
        ("Taxi-v3", "Did you mean Taxi-v4"),
        ("Nonsense", "module:Id"),
        ("no_such_module:Thing-v0", "no module 'no_such_module'"),
        ("missing.py:Thing", "There is no file"),
        ("missing.py", "missing.py:Name"),
        (in_file("Strol"), "Did you mean Stroll"),
        (in_file("Quiz"), "--env-arg KEY=VALUE"),
        (dict, "must make a gymnasium.Env"),
    ],
)
def test_what_names_no_environment_is_refused(env, message):
    with pytest.raises(InputError, match=message):
        train(env)


@pytest.mark.parametrize(
    ("env", "module", "extra"),
    [("ALE/Nothing-v5", "ale_py", "atari"), ("MinAtar/Nothing-v1", "minatar.gym", "minatar")],
)
def test_a_missing_extra_comes_with_its_install_command(env, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        train(env)


def test_missing_box2d_comes_with_its_install_command(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.box2d")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(InputError, match=r"pip install .*\[box2d\]"):
        train("LunarLander-v3")


def test_a_module_registers_an_id_or_holds_a_class(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("zork_env.py").write_text(
        "import gymnasium\nfrom toy_envs import Stroll\n"
        "gymnasium.register('Zork-Deep-v0', Stroll, reward_threshold=3, max_episode_steps=9)"
    )
    with pytest.raises(InputError, match="write zork_env:Zork-Deep-v0"):
        Task("Zork-Deep-v0", Settings())
    task = Task("zork_env:Zork-Deep-v0", Settings())
    assert (task.threshold.value, task.step_limit) == (3, 9)
    assert Task("zork_env:Stroll", Settings()).spaces == task.spaces


def test_a_file_may_import_its_neighbours_and_set_a_threshold():
    Path("deep").mkdir()
    Path("deep/its_neighbour.py").write_text("GOAL = 2")
    Path("deep/env.py").write_text(
        "import toy_envs, its_neighbour\n"
        "class Env(toy_envs.Stroll): reward_threshold = its_neighbour.GOAL"
    )
    assert Task("deep/env.py:Env", Settings()).threshold.value == 2


class FourValues(Stroll):
    def step(self, action):
        return self.observe(), 0.0, False, {}


class NoInfo(Stroll):
    def reset(self, **arguments):
        return super().reset(**arguments)[0]


class NoSeed(Stroll):
    def reset(self):
        return super().reset()


@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize("env", [FourValues, NoInfo, NoSeed])
def test_the_old_api_is_told_the_signatures(env, limit):
    with pytest.raises(InputError, match=r"step\(action\) -> \(observation, reward, terminated"):
        train(env, max_episode_steps=limit)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda x, *rest: ([0, np.nan], *rest), r"observation\[1\] is NaN or infinite"),
        (lambda x, *rest: ([np.inf, 0], *rest), r"observation\[0\] is NaN or infinite"),
        (lambda x, *rest: ([0, 0, 0], *rest), r"observation has the shape \(3,\)"),
        (lambda x, reward, *rest: (x, -np.inf, *rest), "the reward is NaN or infinite"),
        (lambda x, reward, *rest: (x, None, *rest), "the reward is not a single number"),
        (lambda *result: None, "step did not return"),
    ],
)
def test_a_bad_step_is_named_and_the_checkpoint_stays_good(fault, message):
    with pytest.raises(RunError, match=rf"At step 2\d\d, {message}"):
        train(lambda: Faulty(fault, at=35), run_dir="run")
    assert np.isfinite(dqn_cli.load("run").q_values([0, 0])).all()


def test_a_diverging_loss_is_named_and_the_checkpoint_stays_good():
    def huge(observation, reward, *rest):
        return observation, 1e30, *rest

    settings = {"scale_values": False, "checkpoint_every": 80, "eval_every": 80}
    with pytest.raises(RunError, match=r"loss.* step \d+"):
        train(lambda: Faulty(huge, at=50), run_dir="run", **settings)
    for name in "best", "last":
        assert np.isfinite(dqn_cli.load(f"run/{name}.safetensors").q_values([0, 0])).all()


def test_rewards_and_flags_may_be_arrays_of_one():
    def boxed(observation, reward, terminated, truncated, info):
        return observation, *(np.array([x]) for x in (reward, terminated, truncated)), info

    assert_same_weights(train(lambda: Faulty(boxed, at=0), **BRIEF), train(Stroll, **BRIEF))


def test_an_exception_shows_the_users_frames_alone_and_the_run_resumes(dqn):
    Path("broken").touch()
    env = in_file("Crashing")
    shown = dqn("train", "--env", env, "--run-dir", "run", "--steps", 400, code=1).stderr
    frames = [line for line in shown.splitlines() if line.startswith("  File")]
    assert len(frames) == 1 and "toy_envs.py" in frames[0]
    assert "ZeroDivisionError: the gears jammed" in shown and "dqn train --resume run" in shown
    Path("broken").unlink()
    assert dqn_cli.train(resume="run").steps == 400


def running(env, copies, ticks, seed_lasts=0):
    group = Task(env, Settings(workers=0)).open(copies)
    group.seed_lasts = seed_lasts
    episodes = Episodes(group, Settings())
    episodes.start()
    advance(episodes, ticks)
    return episodes


def advance(episodes, ticks):
    for actions in np.random.default_rng(ticks).integers(2, size=(ticks, episodes.group.size)):
        episodes.start_step(actions.tolist())
        episodes.finish_step()


@given(st.integers(1, 4), st.integers(0, 30), st.integers(0, 12))
def test_episodes_come_back_from_any_stop(copies, ticks, seed_lasts):
    unbroken, resumed = (running(Stroll, copies, n, seed_lasts) for n in (ticks, 0))
    resumed.restore(copy.deepcopy(unbroken.state()))
    assert resumed.bring_back() == []
    advance(unbroken, 15), advance(resumed, 15)
    np.testing.assert_equal(asdict(resumed.state()), asdict(unbroken.state()))
    assert resumed.finished == unbroken.finished


def test_an_episode_that_ignores_its_seed_restarts():
    class Unseeded(Stroll):
        def reset(self, **arguments):
            return super().reset()

    episodes = running(lambda: Unseeded([9]), 2, 4)
    assert episodes.bring_back() == [0, 1]
    assert not episodes.observations["numbers"][..., 0].any()
    advance(episodes, 9)
    assert [episode.length for episode in episodes.finished] == [9, 9]


def test_an_episode_longer_than_the_log_restarts(monkeypatch):
    monkeypatch.setattr(episodes_module, "MAX_LOGGED_ACTIONS", 5)
    assert running(lambda: Stroll([-1]), 2, 5).bring_back() == []
    assert running(lambda: Stroll([-1]), 2, 6).bring_back() == [0, 1]


def test_the_worked_example_beats_topping_up_every_day(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT)
    name = "examples/shop.py:Shop"
    run = dqn_cli.train(config="configs/examples/shop.yaml", run_dir=tmp_path / "run")
    shop, profit = usercode.load(usercode.Name.of(name))(), 0
    for seed in range(100):
        truncated = not shop.reset(seed=seed)
        while not truncated:
            _, reward, _, truncated, _ = shop.step(np.flatnonzero(shop.action_masks())[-1])
            profit += reward / 100
    assert dqn_cli.evaluate(run.checkpoint, name).mean > max(profit, 250)


@pytest.mark.parametrize(
    "wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward]
)
def test_a_wrapper_with_running_statistics_is_refused(wrapper):
    with pytest.raises(InputError, match=f"{wrapper.__name__} would keep .* dqn scales"):
        train(lambda: wrapper(gym.make("CartPole-v1")))
    assert not Path("runs").exists()
