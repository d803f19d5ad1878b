"""Random play and the user's rule, beside the policy."""

import dataclasses
import logging
import threading
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from run_helpers import assert_same_weights, flags, train

import dqn_cli
from dqn_cli.display import closing
from dqn_cli.display.chart import chart_of
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.inference.yardsticks import Yardstick
from dqn_cli.storage.events import read_events


class Luck(gym.Env):
    """Each of 5 steps pays the episode's luck, and `bonus` for the action 1."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, bonus=1.0):
        self.bonus = bonus

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.luck, self.age = self.np_random.normal(0, 10), 0
        return 0, {}

    def step(self, action):
        self.age += 1
        return 0, self.luck + self.bonus * action, False, self.age == 5, {}


def twice(observation, env):
    return int(env.age < 2)


LUCK, TWICE = f"{__file__}:Luck", f"{__file__}:twice"


@pytest.mark.parametrize("chosen", [{}, {"workers": 2}, {"one_instance": True}], ids=str)
def test_all_three_play_the_same_episodes_and_training_is_untouched(chosen):
    chosen |= {"steps": 1000, "env_args": {"bonus": 0}}
    result = train("run", LUCK, baseline=TWICE, **chosen)
    assert result.best_return == result.random_return == result.baseline_return != 0
    assert {own.episodes for own in result.yardsticks.values()} == {result.best_episodes}
    train("plain", LUCK, **chosen)
    assert_same_weights("run", "plain")
    assert {"eval/random_return", "eval/baseline_return"} <= read_events(Path("run"))[-1].keys()


def test_a_rule_gets_the_users_own_object_and_one_episode_at_a_time():
    ages, kinds = [], set()

    def rule(observation, env):
        ages.append(env.age)
        kinds.add(type(env))
        return 0

    train("run", Luck, baseline=rule, steps=400, max_episode_steps=3)
    assert kinds == {Luck} and ages == [0, 1, 2] * (len(ages) // 3)
    dqn_cli.evaluate(lambda _, env: kinds.add(type(env)) or 0, "CartPole-v1", episodes=1)
    assert {kind.__name__ for kind in kinds} == {"Luck", "CartPoleEnv"}


def test_yardsticks_play_on_the_held_out_arguments():
    result = train("run", Luck, baseline=twice, steps=400, eval_env_args={"bonus": 1000})
    assert result.baseline_return == pytest.approx(2000, abs=100)


def test_evaluate_scores_a_rule_alone_or_beside_a_policy():
    alone = dqn_cli.evaluate(twice, Luck, episodes=30)
    idle = dqn_cli.evaluate(lambda observation, env: 0, Luck, episodes=30)
    np.testing.assert_allclose(np.subtract(alone.returns, idle.returns), 2)
    both = dqn_cli.evaluate(lambda observation, env: 1, Luck, episodes=30, baseline=TWICE)
    assert both.baseline_return == alone.mean
    assert both.baseline.lead_ci95 == pytest.approx([3, 3])
    swing = dqn_cli.evaluate(lambda observation, env: [0.3], "Pendulum-v1", episodes=2)
    assert swing.mean_length == 200


def test_the_commands_say_it(dqn):
    done = dqn(
        "train", "--env", LUCK, "--baseline", TWICE, "--run-dir=run", "--json", *flags(steps=600)
    )
    assert " at random and " in done.stderr and " for your rule." in done.stderr
    assert "On the same episodes, it " in done.stderr
    assert done.json["baseline_return"] == done.json["yardsticks"]["baseline"]["mean"]
    beside = dqn("eval", "--checkpoint=run", "--env", LUCK, "--baseline", TWICE, "--json")
    alone = dqn("eval", "--env", LUCK, "--baseline", TWICE, "--json")
    assert beside.json["baseline_return"] == alone.json["mean"] and "your rule" in beside.stderr


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"baseline": "heuristic"}, "file.py:function"),
        ({"baseline": f"{__file__}:twise"}, "(?i)Did you mean twice"),
        ({"baseline": lambda observation: 0}, r"function of \(observation, env\)"),
        ({"baseline": twice, "eval_every": 0}, "eval_every is 0"),
    ],
)
def test_a_bad_baseline_is_refused_before_anything_is_written(chosen, message):
    with pytest.raises(dqn_cli.InputError, match=message):
        train("run", Luck, **chosen)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda seen, env: 1 / 0, "^The baseline raised"),
        (lambda seen, env: None, "returned None"),
        (lambda seen, env: "up", "baseline's action 'up'"),
    ],
)
def test_a_faulty_rule_loses_nothing_and_can_be_mended(rule, message, caplog):
    with pytest.raises(dqn_cli.RunError, match=message):
        train("run", Luck, baseline=rule, steps=600)
    assert dqn_cli.train(Luck, resume="run", baseline=twice).baseline_return is not None
    with caplog.at_level(logging.WARNING):
        assert dqn_cli.train(Luck, resume="run", steps=800).baseline_return is None
    assert "Going on without the baseline <twice>" in caplog.text
    train("whole", Luck, steps=800)
    assert_same_weights("run", "whole")


def test_a_rule_in_a_file_of_its_own_reaches_the_workers(monkeypatch):
    monkeypatch.setattr("dqn_cli.envs.task.SLOW_STEP", 0)
    monkeypatch.setattr("dqn_cli.envs.task.cores", lambda: 2)
    monkeypatch.setattr("dqn_cli.envs.task.WAITING_WORKERS", 2)
    Path("rule.py").write_text("def left(observation, env):\n    return 0")
    assert dqn_cli.evaluate(None, "CartPole-v1", baseline="rule.py:left", episodes=4).mean < 12
    lock = threading.Lock()
    with pytest.raises(dqn_cli.InputError, match="baseline cannot be sent"):
        train("run", baseline=lambda observation, env: lock.locked())
    assert not Path("run").exists()


def test_a_config_repeats_its_run_without_a_rule_that_was_a_function():
    train("run", Luck, baseline=twice, steps=300)
    dqn_cli.train(Luck, config="run/config.yaml", run_dir="again")
    assert_same_weights("run", "again")


def test_a_slow_simulator_evaluates_less(monkeypatch):
    shares = []
    for name, slow in ("quick", 1), ("slow", 0):
        monkeypatch.setattr("dqn_cli.settings.defaults.SLOW_STEP", slow)
        train(name, Luck, steps=200, on_progress=lambda x: shares.append(x.settings.eval_share))
    assert (shares[0], shares[-1]) == (0.3, 0.06)


@given(st.lists(st.booleans(), min_size=3, max_size=3).filter(any), st.integers(0, 99))
def test_random_play_takes_each_legal_value_of_each_part_alike(legal, seed):
    layout = ActionLayout.of(spaces.MultiDiscrete([2, 3]), reading="parts")
    masks = np.tile([True, True, *legal], (3000, 1))
    taken = layout.at_random(np.random.default_rng(seed), {"mask": masks})
    odds = np.bincount(np.ravel(taken), minlength=5) / 3000
    np.testing.assert_allclose(odds, [0.5, 0.5, *np.divide(legal, sum(legal))], atol=0.04)


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ([11, 23, 31, 43], "On the same episodes, it beats your rule by 2 ± 1.8."),
        ([7, 17, 27, 37, 0], "On the first 4, it falls short of your rule by 3."),
        ([11, 19, 31, 39], "On the same episodes, it is not clearly better or worse"),
    ],
)
def test_the_lead_is_judged_episode_by_episode(policy, words):
    assert closing.against_rule(Yardstick.of([10, 20, 30, 40], policy), len(policy)).startswith(
        words
    )


@pytest.mark.parametrize("disasters", [0, 3])
def test_a_solved_run_says_why_its_interval_reaches_so_low(disasters):
    solved = dataclasses.replace(train("CartPole-v1", steps=400), solved=True)
    words = closing.scores(dataclasses.replace(solved, hidden_disasters=disasters))
    said = "The interval's lower end allows for 3 rare disasters that training met." in words
    assert said == bool(disasters)


def test_the_chart_holds_its_lines_and_keeps_noise_small():
    def chart(returns, spread, **lines):
        rows = [
            {"step": step, "eval/return": x, "eval/return_std": spread, "eval/episodes": 4}
            for step, x in enumerate(returns)
        ]
        return chart_of(SimpleNamespace(rows=rows, goal=None, yardsticks=lines))

    assert chart([4, 6], 2)[2:] == ({}, -3, 13)  # 16 standard errors of 1
    lines = {"random": -20, "baseline": 30}
    assert chart([4, 6], 2, **lines)[2:] == ({"random": -20, "your rule": 30}, -20, 30)
    assert chart([5], 0)[3:] == (0, 10)
