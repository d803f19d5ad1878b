"""Schedules, scales, and learning from end to end."""

from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch

import dqn_cli
from dqn_cli.agent.exploration import Explorer
from dqn_cli.agent.heads.scalar import value_unit
from dqn_cli.settings import Settings


def rescaled_cartpole(rewards=1.0, observations=1.0, offset=0.0):
    env = gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: rewards * reward)
    space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    return gym.wrappers.TransformObservation(
        env, lambda x: x * np.array(observations) + offset, space
    )


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"rewards": 1e3},
        {"rewards": 1e-3},
        {"observations": [1e6, 1e-3, 1e-3, 1e3], "offset": 1},
    ],
    ids=str,
)
def test_the_default_solves_cartpole_on_any_scale(change):
    goal = 475 * change.get("rewards", 1)
    run = dqn_cli.train(lambda: rescaled_cartpole(**change), until_return=goal, steps=80_000)
    assert run.solved
    fresh = dqn_cli.evaluate(run.checkpoint, lambda: rescaled_cartpole(**change), episodes=20)
    assert fresh.mean >= 0.95 * goal


def test_the_textbook_preset_solves_cartpole():
    assert dqn_cli.train("CartPole-v1", preset="dqn").solved


def test_the_value_unit_follows_rewards_and_returns():
    assert value_unit(np.array([-1, -1, -100]), np.array([-900])) == 3
    assert value_unit(np.array([0, 0, 1]), np.array([0, 0.6])) == pytest.approx(0.12)


def test_epsilon_falls_in_a_straight_line_after_the_warm_up():
    schedule = {"learning_starts": 100, "exploration_steps": 1000, "exploration_final_eps": 0.2}
    explorer = Explorer(
        Settings(**schedule, exploration_top_eps=0, exploration_waits=False), [range(2)]
    )
    assert [explorer.epsilon(n) for n in (0, 100, 600, 1100, 9999)] == pytest.approx(
        [1, 1, 0.6, 0.2, 0.2]
    )


def test_epsilon_waits_for_an_outcome_that_differs():
    explorer = Explorer(Settings(exploration_steps=1000, exploration_top_eps=0), [range(2)])
    explorer.observe([-1, -1], [False, False], 5000)
    assert explorer.epsilon(9000) == 1
    explorer.observe([-1, -1], [False, True], 9000)
    assert explorer.epsilon(10_000) == pytest.approx(0.01)


def test_each_environment_explores_at_its_own_rung():
    ladder = {"exploration_final_eps": 0.01, "exploration_top_eps": 1, "exploration_hold": 1}
    explorer = Explorer(Settings(n_envs=2, exploration_waits=False, **ladder), [range(1000)])
    explored = np.zeros(2)
    for _ in range(20_000):
        explored += np.array(explorer.act([0, 0], None, 10**6)) != 0
        explorer.restart([0, 1])
    # The means of log-uniform draws from 0.01 to 0.1, and from 0.1 to 1.
    assert explored / 20_000 == pytest.approx([0.09 / np.log(10), 0.9 / np.log(10)], rel=0.1)


def test_training_and_loading_leave_the_callers_torch_as_it_was():
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    run = dqn_cli.train(
        "CartPole-v1", noisy=True, engine="torch", steps=1100, eval_every=0, threads=threads + 1
    )
    dqn_cli.load(run.checkpoint, engine="torch").act(np.zeros(4))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads


def test_a_policy_serves_several_threads():
    policy = dqn_cli.load(dqn_cli.train("CartPole-v1", steps=1100, eval_every=0).checkpoint)
    observations = np.random.default_rng(0).normal(size=(2000, 4))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(policy.q_values, observations))
    np.testing.assert_array_equal(together, [policy.q_values(x) for x in observations])
