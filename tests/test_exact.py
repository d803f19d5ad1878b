"""The corridor, solved by hand.

State 10: stop (-1) pays 1 and ends; go (0) pays 0, and leads to 11 or back to 10, half and half.
State 11: stop pays 4 and ends; go pays -1 and stays. With γ = 1/2:

    V*(11) = 4, Q*(11, go) = -1 + 4/2 = 1, and V*(10) = Q*(10, go) = (V*(10) + 4)/4 = 4/3.
"""

import dataclasses
import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import dqn_cli
from dqn_cli.errors import InputError
from dqn_cli.exact import Mistake, bellman, solve

STOP, GO = -1, 0
approx = pytest.approx


class Corridor(gym.Env):
    observation_space = gym.spaces.Discrete(2, start=10)
    action_space = gym.spaces.Discrete(2, start=-1)

    def __init__(self, changes=None, start=None, masked=False):
        self.P = {
            10: {STOP: [(1, 10, 1, True)], GO: [(0.5, 10, 0, False), (0.5, 11, 0, False)]},
            11: {STOP: [(1, 11, 4, True)], GO: [(1, 11, -1, False)]},
        }
        for (state, action), outcomes in (changes or {}).items():
            self.P[state][action] = outcomes
        if start:
            self.initial_state_distrib = start
        self._start, self._masked = start or [1, 0], masked

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 10 + int(self.np_random.choice(2, p=self._start))
        return self.state, self._info()

    def step(self, action):
        outcomes = self.P[self.state][action] or [(1, self.state, 0, False)]
        drawn = int(self.np_random.integers(len(outcomes)))
        _, self.state, reward, terminated = outcomes[drawn]
        return self.state, reward, terminated, False, self._info()

    def _info(self):
        legal = [bool(outcomes) for outcomes in self.P[self.state].values()]
        return {"action_mask": legal} if self._masked else {}


def policy_with(q, env=Corridor, **settings):
    """A real checkpoint whose network is a bare table of these Q-values."""
    plain = {"hidden": (), "dueling": False, "n_envs": 1, "learning_starts": 10, "eval_every": 0}
    run = dqn_cli.train(env, steps=20, max_episode_steps=3, **plain | {"gamma": 0.5} | settings)
    policy = dqn_cli.load(run.last_checkpoint)
    if q:
        table = np.float32(q) / policy.q.head.unit
        policy.q.engine.load("online", {"table": table, "layers.0.bias": np.zeros(2, "f4")})
    return policy


def test_optimal_values():
    found = solve(Corridor, gamma=0.5)
    assert found.optimal_v == approx([4 / 3, 4])
    assert np.array(found.optimal_q) == approx(np.array([[1, 4 / 3], [4, 1]]))
    assert found.optimal_value == approx(4 / 3)
    assert found.policy_return is None and found.map is None


@pytest.mark.parametrize(("steps", "best"), [(1, 1), (2, 2.5), (3, 3.25), (None, 4)])
def test_optimal_return_takes_the_small_prize_when_time_runs_out(steps, best):
    assert solve(Corridor, max_steps=steps).optimal_return == approx(best)


def test_start_distribution_weighs_the_states():
    found = solve(Corridor, env_args={"start": [0.25, 0.75]}, gamma=0.5, max_steps=1)
    assert (found.optimal_return, found.optimal_value) == approx((3.25, 10 / 3))


def test_uniform_policy():
    """V(11) = (4 - 1 + V(11)/2)/2 = 2, and V(10) = (1 + (V(10) + 2)/4)/2 = 6/7."""
    found = solve(Corridor, gamma=0.5, epsilon=1, max_steps=2)
    assert found.policy_v == approx([6 / 7, 2])
    assert np.array(found.policy_q) == approx(np.array([[1, 5 / 7], [4, 0]]))
    assert found.policy_return == approx(0.5 + 0.25 * 0.5 + 0.25 * 1.5)
    assert found.unfinished == approx(0.25)


def test_epsilon_greedy_policy():
    """V(11) = 3 + (V(11)/2 - 1)/4 = 22/7, and V(10) = 1/4 + 3 (V(10) + 22/7)/16 = 94/91."""
    assert solve(Corridor, gamma=0.5, epsilon=0.5).policy_v == approx([94 / 91, 22 / 7])


def test_checkpoint_is_held_against_the_optimum():
    found = solve(Corridor, policy_with([[1, 2], [3, 5]]))  # always goes
    assert (found.gamma, found.step_limit) == (0.5, 3)
    assert (found.optimal_return, found.policy_return) == approx((3.25, 0 - 0.5 - 0.75))
    assert found.policy_v == approx([-2 / 3, -2])
    assert (found.q_error, found.max_q_error) == approx(((0 + 2 / 3 + 1 + 4) / 4, 4))
    assert found.wrong_states == [Mistake(11, GO, STOP, approx(3), approx(1.25))]


def test_q_error_goes_by_the_training_discount_and_clipping():
    policy = policy_with([[1, 0.5], [1, -0.5]], clip_rewards=True)
    assert solve(Corridor, policy, gamma=0.9).max_q_error == approx(0, abs=1e-6)


def test_endless_losses_stay_valid_json():
    found = solve(Corridor, policy_with([[1, 2], [3, 5]]), gamma=1)
    assert found.optimal_v == approx([4, 4])
    assert (found.policy_value, found.policy_v, found.unfinished) == (None, [None, None], 1)
    json.dumps(dataclasses.asdict(found), allow_nan=False)


def test_undiscounted_optimum_may_loop_for_free_or_gain_forever():
    costly_exits = {(10, STOP): [(1, 10, -1, True)], (11, STOP): [(1, 11, -1, True)]}
    free = costly_exits | {(11, GO): [(1, 11, 0, False)]}
    assert solve(lambda: Corridor(free), gamma=1).optimal_v == [0, 0]
    rich = solve(lambda: Corridor({(11, GO): [(1, 11, 1, False)]}), gamma=1, max_steps=2)
    assert (rich.optimal_value, rich.optimal_return) == (None, 2.5)


def test_masked_actions_are_never_chosen():
    def masked():
        return Corridor({(10, GO): []}, masked=True)

    found = solve(masked, policy_with([[1, 9], [0, 9]], masked), epsilon=0.5)
    assert (found.optimal_return, found.policy_return) == (1, 1)
    assert (found.states, found.optimal_q[0], found.wrong_states) == (1, [1, None], [])


@given(st.integers(0, 10**6), st.sampled_from([0, 0.9, 1]))
def test_policy_iteration_finds_the_best_of_all_policies(seed, gamma):
    rng = np.random.default_rng(seed)
    moves = rng.dirichlet([0.3] * 4, 6)[:, :3] * 0.99
    mdp = bellman.Mdp(
        sparse.csr_array(moves), rng.normal(size=(3, 2)), np.ones((3, 2), bool), np.eye(3)[0]
    )
    every = [
        np.linalg.solve(np.eye(3) - gamma * moves[rows, :], mdp.rewards.ravel()[list(rows)])
        for rows in itertools.product((0, 1), (2, 3), (4, 5))
    ]
    assert bellman.optimal_values(mdp, gamma)[0] == approx(np.max(every, axis=0))


@pytest.mark.parametrize(
    ("env", "best"),
    [
        ("FrozenLake-v1", 0.744),
        ("FrozenLake8x8-v1", 0.913),
        ("Taxi-v4", 7.93),
        ("CliffWalking-v1", -13),
    ],
)
def test_known_optima(env, best):
    assert solve(env).optimal_return == approx(best, abs=5e-4)


def test_undiscounted_frozen_lake():
    assert solve("FrozenLake-v1", gamma=1).optimal_value == approx(14 / 17)


def test_map_points_the_way():
    lake = solve("FrozenLake-v1", env_args={"desc": ["SF", "HF", "GF"], "is_slippery": False})
    assert lake.map == [" →  ↓ ", " H  ↓ ", " G  ← "]
    assert solve("CliffWalking-v1").map[-1].split() == ["↑", *"·" * 11]


def hidden_starts():
    env = Corridor(start=[0.5, 0.5])
    del env.initial_state_distrib
    return env


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (None, {}, "--env"),
        ("CartPole-v1", {}, "dqn eval"),
        ("Pendulum-v1", {}, "dqn eval"),
        ("Taxi-v4", {"env_args": {"fickle_passenger": True}}, "fickle"),
        ("Blackjack-v1", {}, "dqn eval"),
        (Corridor, {"gamma": 1.1}, "gamma"),
        (Corridor, {"epsilon": float("nan")}, "epsilon"),
        (hidden_starts, {}, "initial_state_distrib"),
        (lambda: Corridor({(11, GO): [(0.9, 11, 0, False)]}), {}, r"P\[11\]\[0\].*not 0.9"),
        (lambda: Corridor({(11, GO): [(1, 12, 0, False)]}), {}, r"Cannot read P\[11\]\[0\]"),
        (lambda: Corridor({(11, GO): [(1, 11, np.nan, False)]}), {}, "NaN"),
        (lambda: Corridor({(11, GO): [], (11, STOP): []}), {}, "State 11 can be reached"),
        (lambda: Corridor({(11, GO): []}), {}, "allows other actions"),
        (lambda: gym.wrappers.ClipReward(Corridor(), 0, 1), {}, "does not follow its table"),
    ],
)
def test_refusals(env, options, message):
    with pytest.raises(InputError, match=message):
        solve(env, **options)


def test_frame_stack_is_refused():
    with pytest.raises(InputError, match="frame stack"):
        solve(Corridor, policy_with(None, frame_stack=2))


def test_command_agrees_with_playing(dqn):
    run = dqn_cli.train("FrozenLake-v1", steps=3000, eval_every=0)
    done = dqn("exact", "--checkpoint", run.run_dir, "--json")
    played = dqn_cli.evaluate(run.run_dir, episodes=1000)
    assert done.json["optimal_return"] == approx(0.744, abs=5e-4)
    assert done.json["policy_return"] == approx(played.mean, abs=0.06)  # 4 standard errors
    assert "".join(done.json["map"]).count("[") == len(done.json["wrong_states"])
    assert done.json["map"][-1].rstrip() in done.stderr
