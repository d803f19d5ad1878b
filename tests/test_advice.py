"""Each piece of advice has a task that draws it, and healthy runs get none."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dqn_cli
from dqn_cli.training.validation.statistics import Scorecard, is_rising


class Toy(gym.Env):
    """Episodes of `length` steps. A subclass says what is shown, and what an action brings."""

    observation_space, action_space, length = spaces.Discrete(1), spaces.Discrete(2), 10

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.draw = 0, self.np_random.integers(1200)
        return self.show(), {}

    def step(self, action):
        reward, terminated = self.outcome(action)
        self.age += 1
        return self.show(), reward, terminated, self.age == self.length, {}

    def show(self):
        return 0


class Coins(Toy):
    def outcome(self, action):
        return self.np_random.normal(), False


class Barren(Toy):
    def outcome(self, action):
        return 0, False


class Cue(Toy):
    """The first observation says which action pays at the end. With `hint`, all of them do."""

    observation_space, length = spaces.Box(-1, 5, (2,)), 5

    def __init__(self, hint=False):
        self.hint = hint

    def show(self):
        return np.float32([self.age, self.draw % 2 if self.hint or not self.age else -1])

    def outcome(self, action):
        return (self.age == 4) * float(action == self.draw % 2), self.age == 4


class Latch(Toy):
    """It opens to one action and then the other, and looks the same throughout."""

    def outcome(self, action):
        opens, self.last = self.age > 0 and action != self.last, action
        return float(opens), opens


class Prices(Toy):
    """Guess whether the next of some recorded numbers is above 0. Nothing foretells that."""

    observation_space, length = spaces.Box(-9, 9, (12,)), 20

    def __init__(self, series=0):
        self.prices = np.random.default_rng(series).normal(size=1240).astype(np.float32)

    def show(self):
        return self.prices[self.draw + self.age :][:12]

    def outcome(self, action):
        return float(action == (self.prices[self.draw + self.age + 12] > 0)), False


class Wage(Toy):
    def outcome(self, action):
        return 1.0 + action, False


class Lottery(Toy):
    """It ends by chance alone, and every step costs."""

    length = 50

    def outcome(self, action):
        return -0.1 - action, self.np_random.random() < 0.02


class Period(Wage):
    def __init__(self, length=40):
        self.length = length


class Minefield(Toy):
    length = 2

    def outcome(self, action):
        return -1e4 if self.np_random.random() < 0.005 else float(action), False


@pytest.mark.parametrize(
    ("env", "chosen", "words"),
    [
        (Coins, {}, ["not clearly better than chance"]),
        (Barren, {}, ["No reward was ever found"]),
        ("MountainCar-v0", {"steps": 3000, "exploration_hold": 1}, ["every step paid -1"]),
        (Cue, {}, ["hide something", "than chance"]),
        (Latch, {"steps": 1500}, ["until the step limit in 100% of its", "than chance"]),
        (Prices, {}, ["play back recorded data", "still rising"]),
        (
            Prices,
            {"eval_env_args": {"series": 1}, "blur_recorded": False, "steps": 16_000},
            ["far better in training"],
        ),
        (Wage, {"gamma": 1}, ["allow 0 to 20. Try a --gamma below 1"]),
        (Minefield, {}, ["rare disasters"]),
        (Cue, {"env_args": {"hint": True}}, []),
        (Cue, {"memory": True}, []),
        (Wage, {}, []),
        (Lottery, {}, []),
        (Period, {"eval_env_args": {"length": 5}}, []),
        ("CartPole-v1", {"steps": None}, []),
        ("MountainCar-v0", {"steps": None}, []),
    ],
    ids=lambda x: getattr(x, "__name__", None),
)
def test_a_run_says_what_it_saw_and_what_to_try(env, chosen, words):
    advice = dqn_cli.train(env, **{"steps": 8000} | chosen).advice
    assert len(advice) == len(words), advice
    assert all(
        x in sentence and " --" in sentence for x, sentence in zip(words, advice, strict=True)
    )


def test_a_reward_that_has_left_the_replay_was_found_all_the_same():
    for seed in range(3):
        run = dqn_cli.train("FrozenLake-v1", steps=1500, buffer_size=100, n_envs=2, seed=seed)
        assert not any("No reward" in x or "outgrown" in x for x in run.advice)


def test_the_command_ends_with_it(dqn):
    done = dqn("train", "--env", f"{__file__}:Barren", "--steps", 2000, "--json")
    assert done.json["advice"][0] in done.stderr.splitlines()


def history(levels, noise=0.0, seed=0):
    returns = np.random.default_rng(seed).normal(np.c_[levels], noise, (len(levels), 16)).tolist()
    return [Scorecard(1000 * i, x, x) for i, x in enumerate(returns, 1)]


@given(st.integers(0, 99))
def test_a_climb_is_rising(seed):
    assert is_rising(history(range(20), noise=2, seed=seed))


def test_a_plateau_is_not_however_late_it_began_or_noisy_it_is():
    assert not is_rising(history([0] * 11 + [9] * 9))
    assert not is_rising(history([0, *np.linspace(100, 101, 19)]))  # too slight to matter
    assert sum(is_rising(history([0] + [9] * 19, noise=2, seed=seed)) for seed in range(100)) <= 3
