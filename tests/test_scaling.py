"""What was learnt keeps its value when the rewards outgrow the unit or the support."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import train

import dqn_cli
from dqn_cli import engines
from dqn_cli.agent.agent import Agent
from dqn_cli.engines.architecture import Architecture
from dqn_cli.engines.base import NETWORKS
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.settings import Settings

REWARDS = np.array([[-1, 0.3], [0.5, -0.4], [1, 0.8]])  # by state and action; each ends the episode
SPACES = Spaces(
    ObservationLayout.of(gym.spaces.Discrete(3)), ActionLayout.of(gym.spaces.Discrete(2))
)
STATES = SPACES.observations.encode(range(3))
SHAPES = [{}, {"dueling": False}, {"hidden": ()}, {"engine": "torch", "noisy": True}]


def pay(agent, factor, rounds):
    for (state, action), reward in [*np.ndenumerate(factor * REWARDS)] * rounds:
        seen = SPACES.observations.encode([state])
        agent.replay.add(seen, action, reward, seen, True, False)


def trained(**chosen):
    chosen = {"engine": "compiled", "hidden": (16,), "learning_rate": 0.02} | chosen
    settings = Settings(**chosen, device="cpu", n_envs=1, buffer_size=120, learning_starts=0)
    agent = Agent(engines.build(Architecture.of(SPACES, settings), settings), SPACES, settings)
    pay(agent, 1, rounds=10)
    with agent.q.engine.training():
        for steps in range(100, 1300, 100):
            agent.learner.learn(steps)
    return agent


def q_values(agent):
    return agent.q.head.in_rewards(np.array([agent.q.values(net, STATES) for net in NETWORKS]))


def refit(agent, factor):
    pay(agent, factor, rounds=10)  # which fills the whole replay
    agent.learner.scaling.refresh(10**9)


@pytest.mark.parametrize("factor", [0.01, 100])
@pytest.mark.parametrize("chosen", [*SHAPES, {"head": "quantile", "atoms": 5}], ids=str)
def test_a_change_of_unit_keeps_the_q_values(chosen, factor):
    agent = trained(**chosen)
    before, unit = q_values(agent), agent.q.head.unit
    np.testing.assert_allclose(before[0], REWARDS, atol=0.5)  # it has learnt something
    refit(agent, factor)
    assert factor / 2 < agent.q.head.unit / unit < 2 * factor
    assert agent.q.head.in_units(1, 0)[0] == pytest.approx(1 / agent.q.head.unit)
    np.testing.assert_allclose(q_values(agent), before, atol=1e-5)


@pytest.mark.parametrize("factor", [1.3, 5, 50])
@pytest.mark.parametrize("chosen", SHAPES, ids=str)
def test_a_wider_support_keeps_the_q_values_to_within_half_an_atom(chosen, factor):
    agent = trained(head="categorical", **chosen)
    pay(agent, 1.25, rounds=10)  # returns at the very ends of the support, as before it widens
    with agent.q.engine.training():
        agent.learner.learn(2400)
    before = q_values(agent)
    np.testing.assert_allclose(before[0], 1.25 * REWARDS, atol=0.3)
    refit(agent, factor)
    low, high = agent.q.head.bounds
    assert low <= -factor and factor <= high
    spacing = (high - low) / (len(agent.q.head.support) - 1)
    np.testing.assert_allclose(q_values(agent), before, atol=spacing / 2)


class Salaried(gym.Env):
    """Every step pays 1,000, and action 1 pays 1 more. Episodes are only ever truncated."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1000.0 + action, False, True, {}


@pytest.mark.parametrize("chosen", [{}, {"engine": "torch"}, {"head": "quantile", "atoms": 3}])
def test_a_large_wage_does_not_drown_a_small_difference(chosen):
    policy = dqn_cli.load(train(Salaried, gamma=0.9, steps=4000, **chosen).checkpoint)
    np.testing.assert_allclose(policy.q_values(0), [10_009, 10_010], atol=0.3)


def test_the_offset_goes_when_an_episode_terminates_and_the_q_values_stay():
    settings = Settings(engine="compiled", device="cpu", n_envs=1, buffer_size=120, gamma=0.5)
    agent = Agent(engines.build(Architecture.of(SPACES, settings), settings), SPACES, settings)
    for reward in [100, 100, 101] * 5:
        agent.replay.add(seen := SPACES.observations.encode([0]), 0, reward, seen, False, False)
    agent.learner.scaling.refresh(1)
    before, offset = q_values(agent), agent.q.head.offset
    agent.replay.add(seen, 0, 100, seen, True, False)
    agent.learner.scaling.refresh(10)
    assert (offset, agent.q.head.offset) == (200, 0)
    np.testing.assert_allclose(q_values(agent), before, rtol=1e-5)
