"""A huge rare penalty neither drowns the other rewards nor is forgotten."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import assert_same_weights, train

import dqn_cli
from dqn_cli.agent.hazards import find_regions, telling_columns
from dqn_cli.agent.penalties import FEWEST_SIGHTINGS, Penalties, largest_ordinary
from dqn_cli.agent.replay import ReplayBuffer


class Thin(gym.Env):
    """Action 1 pays 2 and not 1. Where the ice is thin, below 0, it may cost a million."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.ice = self.np_random.uniform(-1, 1, 1)
        return self.ice, {}

    def step(self, action):
        breaks = action and self.ice[0] < 0 and self.np_random.random() < 0.1
        return self.ice, -1e6 if breaks else 1.0 + action, True, False, {}


@pytest.mark.parametrize(
    ("rewards", "largest"),
    [
        ([1, 0, 2, -1, -1e6], 2),
        ([-1, -1, -100], None),  # as on CliffWalking
        ([1, 1, 1e6], None),  # a prize is never clipped
        ([1, 5e5, -1e6], None),
        ([0, 0, -1e6], None),
        ([], None),
    ],
)
def test_which_rewards_are_ordinary(rewards, largest):
    assert largest_ordinary(np.array(rewards, np.float32), gap=1000) == largest


@given(st.integers(0, 10**6))
def test_regions_hold_each_event_once_and_little_else(seed):
    rng = np.random.default_rng(seed)
    sample, events = rng.random((1000, 3), np.float32), rng.random((40, 3), np.float32)
    events[:, 1] *= 0.2
    regions = find_regions(events, sample)
    assert (sum(region.holds(events) for region in regions) == 1).all()
    tolled = [region for region in regions if region.holds(events).sum() >= FEWEST_SIGHTINGS]
    assert sum(region.holds(sample).mean() for region in tolled) < 0.3


def test_what_clipping_takes_off_becomes_a_toll_on_the_action_that_risks_it():
    replay = ReplayBuffer(4000, {"numbers": gym.spaces.Box(0, 1, (1,))})
    seen = {"numbers": np.zeros(1)}
    for step in range(1000):
        replay.add(seen, step % 2, -1e6 if step % 200 == 1 else 1, seen, False, False)
    Penalties(replay).fit()
    # The floor is 4 × 100 steps × the largest other reward, and the toll is held to 2.5 times it.
    assert replay.rewards_to_learn[1:5].tolist() == [1, -402.5, 1, -1.5]
    assert replay.columns["reward"][1:5].tolist() == [1, -1e6, 1, 1]


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_a_risk_is_taken_only_where_it_is_none(engine):
    policy = dqn_cli.load(train(Thin, steps=8000, learning_starts=2000, engine=engine).checkpoint)
    assert [policy.act([ice]) for ice in (-0.9, -0.3, 0.5, 0.9)] == [0, 0, 1, 1]


def test_a_run_that_has_met_huge_penalties_resumes_exactly():
    whole, half = (train(Thin, steps=steps, learning_starts=1500) for steps in (4000, 2400))
    assert_same_weights(whole, dqn_cli.train(Thin, resume=half.run_dir, steps=4000))


class Bill(gym.Env):
    """Each of 4 steps costs 0.01, and the last brings a bill that grows with each wrong answer."""

    observation_space, action_space = gym.spaces.Box(0, 4, (3,)), gym.spaces.Discrete(2)

    def __init__(self, fee, fine):
        self.fee, self.fine = fee, fine

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = self.wrong = 0
        return self.look(), {}

    def step(self, action):
        self.time, self.wrong = self.time + 1, self.wrong + (action != self.cue)
        bill = (self.time == 4) * (self.fee + self.fine * self.wrong)
        return self.look(), -0.01 - bill, self.time == 4, False, {"wrong": self.wrong}

    def look(self):
        self.cue = self.np_random.integers(2)
        return np.array([self.cue, self.time, self.wrong], np.float32)


@pytest.mark.parametrize(("fee", "fine"), [(100, 50), (1000, 0.5)])
def test_a_large_cost_that_is_the_task_itself_keeps_its_differences(fee, fine):
    run = train(Bill, env_args={"fee": fee, "fine": fine}, steps=60_000)
    assert dqn_cli.evaluate(run.checkpoint, Bill).info["wrong"] < 0.3


def test_the_tree_looks_at_the_action_and_the_few_columns_that_tell_the_most():
    sample, events = np.random.default_rng(0).normal(size=(2, 200, 1000))
    events[:, 777] += 1
    columns = telling_columns(events, sample).tolist()
    assert len(columns) == 64 and {0, 777} <= {*columns}
