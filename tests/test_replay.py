import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dqn_cli import InputError, ReplayBuffer
from dqn_cli.agent.replay.samplers import Prioritized
from dqn_cli.agent.replay.sum_tree import SumTree

SPACE = gym.spaces.Box(0, np.inf, ())
GAMMA = 0.5


class NaiveReplay:
    """Whole episodes in lists. Every observation is the number of observations before it."""

    def __init__(self, n_envs):
        self.count, self.episodes, self.running = 0, [], [None] * n_envs

    def add(self, actions, rewards, terminated, truncated, greedy):
        for copy, episode in enumerate(self.running):
            if episode is None:
                self.running[copy] = {"seen": [self.count], "steps": []}
                self.episodes.append(self.running[copy])
                self.count += 1
        before = [episode["seen"][-1] for episode in self.running]
        after = list(range(self.count, self.count + len(before)))
        self.count += len(before)
        for copy, episode in enumerate(self.running):
            episode["seen"].append(after[copy])
            episode["steps"].append((actions[copy], rewards[copy], terminated[copy], greedy[copy]))
            if terminated[copy] or truncated[copy]:
                self.running[copy] = None
        return before, after

    def transitions(self, capacity, n_steps, depth, greedy_windows):
        for episode in self.episodes:
            padded, steps = episode["seen"][:1] * (depth - 1) + episode["seen"], episode["steps"]
            for t, (action, *_) in enumerate(steps):
                end = t + 1
                while end < min(t + n_steps, len(steps)) and (steps[end][3] or not greedy_windows):
                    end += 1
                total = sum(GAMMA**k * step[1] for k, step in enumerate(steps[t:end]))
                discount = 0 if steps[end - 1][2] else GAMMA ** (end - t)
                if padded[t] >= self.count - capacity:
                    yield (
                        *padded[t : t + depth],
                        action,
                        total,
                        discount,
                        *padded[end : end + depth],
                    )


@given(
    n_envs=st.integers(1, 4),
    n_steps=st.integers(1, 5),
    depth=st.integers(1, 4),
    spare=st.integers(0, 30),
    greedy_windows=st.booleans(),
    device=st.sampled_from(["numpy", "cpu"]),
    seed=st.integers(0, 10**6),
)
def test_agrees_with_a_naive_list(n_envs, n_steps, depth, spare, greedy_windows, device, seed):
    rng, capacity = np.random.default_rng(seed), 2 * n_envs * (depth + 1) + spare
    replay = ReplayBuffer(
        capacity, SPACE, n_envs=n_envs, gamma=GAMMA, n_steps=n_steps, frame_stack=depth,
        greedy_windows=greedy_windows, device=device,
    )  # fmt: skip
    naive = NaiveReplay(n_envs)
    for _ in range(80):
        actions, rewards = rng.integers(-3, 9, (2, n_envs)).tolist()
        terminated, truncated, explored = rng.random((3, n_envs)) < [[0.1], [0.15], [0.3]]
        before, after = naive.add(actions, rewards, terminated, truncated, ~explored)
        replay.add(before, actions, rewards, after, terminated, truncated, ~explored)
        if rng.random() < 0.1:
            sampled = np.unique(np.column_stack(replay.sample(2000)), axis=0)
            expected = naive.transitions(capacity, n_steps, depth, greedy_windows)
            assert set(map(tuple, sampled.tolist())) == set(expected)


def test_no_window_or_stack_joins_two_episodes_or_environments():
    lengths = np.array([2, 3, 4, 5])
    replay = ReplayBuffer(101, gym.spaces.Box(0, 999, (3,)), n_envs=4, n_steps=3, frame_stack=3)
    for step in range(200):
        now = np.column_stack([range(4), step // lengths, step % lengths])  # copy, episode, time
        ended = now[:, 2] == lengths - 1
        replay.add(now, [0] * 4, [1] * 4, now + np.array([0, 0, 1]), ended & (lengths < 4), ended)
    batch = replay.sample(1000)
    frames = np.concatenate([batch.observations, batch.next_observations], axis=1)
    assert (frames[:, :, :2] == frames[:, :1, :2]).all()
    start, end = frames[:, 2, 2], frames[:, 5, 2]
    assert (end == np.minimum(start + 3, lengths[frames[:, 0, 0].astype(int)])).mean() > 0.9
    assert batch.returns == pytest.approx((1 - 0.99 ** (end - start)) / 0.01, rel=1e-4)


def test_a_loop_of_ones_own():
    env = gym.make("CartPole-v1")
    replay = ReplayBuffer(100, env.observation_space, device="cpu")
    with pytest.raises(InputError, match="no transition"):
        replay.sample(1)
    observation, _ = env.reset(seed=0)
    later, reward, terminated, truncated, _ = env.step(1)
    replay.add(observation, 1, reward, later, terminated, truncated)
    batch = replay.sample(2)
    assert torch.equal(batch.observations[0], torch.from_numpy(observation))
    assert torch.equal(batch.next_observations[1], torch.from_numpy(later))
    assert [batch.actions[0], batch.returns[0], batch.discounts[0]] == pytest.approx([1, 1, 0.99])


def test_sampling_is_uniform():
    replay = ReplayBuffer(64, SPACE)
    for step in range(10):
        replay.add(step, step, 0, step + 1, step % 3 == 0, False)
    assert np.bincount(replay.sample(50_000).actions) == pytest.approx([5000] * 10, rel=0.05)


def test_a_million_atari_steps_take_under_seven_and_a_half_gigabytes():
    replay = ReplayBuffer(1000, gym.spaces.Box(0, 255, (84, 84, 1), np.uint8), frame_stack=4)
    held = sum(array.nbytes for array in [*replay.observations.values(), *replay.columns.values()])
    assert 1000 * held < 7.5e9


@given(size=st.integers(1, 70), seed=st.integers(0, 10**6))
def test_the_sum_tree_agrees_with_a_cumulative_sum(size, seed):
    rng, tree, values = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(10):
        leaves = rng.integers(size, size=5)
        values[leaves] = rng.integers(4, size=5)
        tree.set(leaves, values[leaves])
        if values.any():
            fractions = rng.random(20)
            expected = np.searchsorted(values.cumsum(), fractions * values.sum(), side="right")
            assert tree.find(fractions).tolist() == expected.tolist()
            assert values[tree.find(np.array([0.0, 1.0]))].all()


def test_priorities_set_the_odds_and_the_weights():
    replay = ReplayBuffer(16, SPACE)
    sampler = Prioritized(replay, alpha=0.5, beta=0.5, beta_steps=100, seed=0)
    for action in (0, 1):
        replay.add(0, action, 0, 0, True, False)
    sampler.report(np.array([1.0, 16.0])[sampler.draw(50, 0).actions])
    replay.add(0, 2, 0, 0, True, False)  # new, so it gets the highest priority: 1, 4 and 4
    for steps, beta in (0, 0.5), (50, 0.75), (500, 1):
        drawn = sampler.draw(20_000, steps)
        assert np.bincount(drawn.actions) / 20_000 == pytest.approx([1 / 9, 4 / 9, 4 / 9], abs=0.01)
        assert drawn.importance == pytest.approx(np.where(drawn.actions, 4**-beta, 1), rel=1e-3)


def test_a_reset_that_no_flag_announced_starts_a_new_episode():
    replay = ReplayBuffer(1e2, SPACE, n_envs=2, n_steps=3)
    replay.add([0, 10], 0, 0, [1, 11], False, False)
    replay.add([1, 50], 0, 0, [2, 51], False, True)
    replay.add([2, 51], 0, 0, [3, 52], False, False)
    batch = replay.sample(500)
    pairs = set(zip(batch.observations, batch.next_observations, strict=True))
    assert pairs == {(0, 2), (1, 2), (2, 3), (10, 11), (50, 51), (51, 52)}


def test_a_column_of_ones_own_is_kept_drawn_and_saved():
    replay, other = (ReplayBuffer(8, {"x": SPACE}, columns={"bonus": "f4"}) for _ in range(2))
    for time in range(20):
        now, later = ({"x": np.float32([n])} for n in (time, time + 1))
        replay.extend(now, [time], [0.0], [False], later, [], [True], bonus=[time / 2])
    draw = replay.draw(np.full(50, -1))
    np.testing.assert_array_equal(replay.columns["bonus"][draw.slots], draw.actions / 2)
    other.write(0, replay.read(0, 8))
    np.testing.assert_array_equal(other.columns["bonus"], replay.columns["bonus"])
