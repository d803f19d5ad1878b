"""--memory: its traces, and that they reach the network by every way in and out."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import scipy.signal
from board_envs import Coins
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import BRIEF, train

import dqn_cli
from dqn_cli.agent.blurring import blur_for
from dqn_cli.envs import memory
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.envs.seeds import Purpose, episode_seed
from dqn_cli.envs.shrinking import coarse, folded
from dqn_cli.envs.traces import FADE, WAVES, Traces
from dqn_cli.exact import solve
from dqn_cli.export import export

SIGNS = {
    "numbers": spaces.Box(0, 1, (2,)),
    "discrete": spaces.Discrete(900),
    "many numbers": spaces.Box(0, 1, (700,)),
    "picture": spaces.Box(0, 255, (36, 36), np.uint8),
    "mixed": spaces.Dict(memory=spaces.MultiBinary(3), room=spaces.MultiDiscrete([5, 5])),
    "constant": spaces.Box(np.float32([0, 0.3]), np.float32([1, 0.3])),
    "huge": spaces.Box(0, 3e38, (2,)),
    "list": spaces.Box(0, 1, (6, 2)),
}


class Cue(gym.Env):
    """One of two signs shows at the second step, amid blanks. The sixth action must name it."""

    def __init__(self, signs="numbers", parts=0, masked=False):
        self.observation_space, self.masked = SIGNS[signs], masked
        self.action_space = spaces.MultiDiscrete([3] * parts) if parts else spaces.Discrete(3)
        self.observation_space.seed(1)
        self.signs = [self.observation_space.sample() for _ in range(3)]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.signs[2], self.info()

    def step(self, action):
        self.time += 1
        reward = np.mean(action == self.cue) * (self.time == 6)
        return (
            self.signs[self.cue if self.time == 1 else 2],
            reward,
            self.time == 6,
            False,
            self.info(),
        )

    def info(self):
        allowed = np.arange(3) != (self.np_random.integers(3) if self.time < 5 else 2)
        return {"action_mask": allowed} if self.masked else {}


def traces_of(history, count):
    """Each trace as its name says, and the waves as a chain of all-pass filters."""

    def smoothed(values, fade):
        return scipy.signal.lfilter([1 - fade], [1, -fade], values)

    fade, shifted = FADE, history - history[0]
    waves = [smoothed(shifted, fade)]
    for _ in WAVES:
        waves.append(scipy.signal.lfilter([-fade, 1], [1, -fade], waves[-1]))
    average, *waves, slow = (history[0] + x[-1] for x in (*waves, smoothed(shifted, 0.99)))
    older = [history[max(0, len(history) - 1 - age)] for age in range(1, 80)]
    change = history[-1] - older[0]
    return [history[-1], history[0], history.sum(), average, change, *waves, slow, *older][:count]


@settings(max_examples=30)
@given(st.integers(1, 3), st.integers(5, 20), st.integers(1, 40))
def test_traces_are_what_they_are_called_and_have_the_same_bits_in_any_batch(width, count, steps):
    history = np.random.default_rng(steps).normal(size=(steps, 7, width)).astype("f4")
    traces, kept = Traces(width, room=1000, most=count), []
    for rows in history, history[:, :1]:
        kept.append(traces.begin(np, rows[0]))
        for features in rows[1:]:
            kept[-1] = traces.advance(np, kept[-1], features)
    wanted = np.transpose([traces_of(column, count) for column in history[:, 0].T]).ravel()
    np.testing.assert_allclose(kept[0][0], wanted, atol=1e-4)
    np.testing.assert_array_equal(kept[0][:1], kept[1])


def test_large_observations_shrink_by_blocks_and_folds():
    picture = np.arange(33 * 32.0).reshape(1, 33, 32, 1) % 7
    blocks = [
        [picture[0, i : i + 3, j : j + 3].mean() for j in range(0, 30, 3)] for i in range(0, 33, 3)
    ]
    np.testing.assert_allclose(coarse(picture)[0], np.ravel(blocks))
    assert folded(np, np.float32([[1, 2, 3, 4, 5]]), 2).tolist() == [[9, 6]]


@pytest.mark.parametrize(
    ("arguments", "chosen"),
    [
        *(({"signs": name}, {}) for name in SIGNS if name != "huge"),
        ({"masked": True}, {"head": "quantile", "atoms": 5}),
        ({}, {"head": "categorical", "atoms": 11, "engine": "torch"}),
        ({}, {"frame_stack": 2, "prioritized": True}),
        ({"parts": 2}, {"read_actions": "parts"}),
    ],
    ids=str,
)
def test_it_learns_a_cue_that_has_gone(arguments, chosen):
    run = train(Cue, env_args=arguments, memory=True, steps=5000, train_freq=8, **chosen)
    assert dqn_cli.evaluate(run.last_checkpoint, Cue, episodes=20).mean == 1


def test_without_it_the_cue_is_a_guess():
    assert dqn_cli.evaluate(train(Cue).last_checkpoint, Cue, episodes=100).mean < 0.7


def test_act_remembers_until_reset_and_plays_as_evaluation_does():
    run = train(Coins, memory=True, steps=800)
    policy, env, returns = dqn_cli.load(run.last_checkpoint), Coins(), []
    for number in range(20):
        observation, _ = env.reset(seed=episode_seed(0, Purpose.EVALUATION, number))
        policy.reset()
        at_start, over, total = policy.q_values(observation), False, 0
        first = observation
        while not over:
            q_values, action = policy.q_values(observation), policy.act(observation)
            assert action == q_values.argmax()
            observation, reward, terminated, truncated, _ = env.step(action)
            over, total = terminated or truncated, total + reward
        assert not np.allclose(policy.q_values(first), at_start)
        returns.append(total)
    assert returns == list(dqn_cli.evaluate(run.last_checkpoint, Coins, episodes=20).returns)


@pytest.mark.parametrize(
    ("arguments", "chosen"),
    [
        ({"masked": True}, {}),
        ({"signs": "mixed", "parts": 2}, {"read_actions": "parts", "frame_stack": 2}),
        ({"signs": "picture", "parts": 8}, {}),
        ({"signs": "many numbers"}, {}),
        ({"signs": "constant"}, {}),
        ({"signs": "huge"}, {}),
    ],
    ids=str,
)
def test_the_onnx_file_carries_the_state_as_a_policy_does(arguments, chosen):
    run = train(Cue, env_args=arguments, memory=True, **BRIEF | chosen)
    model, policy = export(run.last_checkpoint, "cue.onnx"), dqn_cli.load(run.last_checkpoint)
    session, env = onnxruntime.InferenceSession("cue.onnx"), Cue(**arguments)
    *seen, state_port, action_port = model.inputs.items()
    state = np.ones((1, *state_port[1].shape[1:]), np.float32)
    for episode in range(2):
        (observation, info), action = (
            env.reset(seed=episode),
            np.full((1, *action_port[1].shape[1:]), -1),
        )
        policy.reset()
        stack = [observation] * policy.settings.frame_stack
        for _ in range(5):
            feed = {"memory_state": state, "previous_action": action}
            for name, port in seen:
                values = [x[name] if isinstance(x, dict) else x for x in stack]
                feed[name] = np.array(values, port.dtype).reshape(1, *port.shape[1:])
            q_values, state = session.run(["q_values", "next_memory_state"], feed)
            np.testing.assert_allclose(q_values[0], policy.q_values(observation), atol=1e-4)
            taken = policy.act(observation, info.get("action_mask"))
            if action.ndim == 2:
                action = (taken + 3 * np.arange(len(taken)))[None]
            else:
                action = np.array([model.actions.index(np.asarray(taken).tolist())])
            observation, *_, info = env.step(taken)
            stack = [*stack[1:], observation]


def test_a_module_that_gives_the_values_gets_the_memory_by_name():
    Path("own.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, shapes, outputs):\n"
        "        assert shapes['observation'] == (2,)\n"
        "        super().__init__(*shapes['memory_state'], outputs)\n"
        "    def forward(self, inputs):\n"
        "        return super().forward(inputs['memory_state'])\n"
    )
    run = train(Cue, memory=True, network="own.py:Net", steps=3000, gamma=0)
    policy = dqn_cli.load(run.last_checkpoint, network="own.py:Net")
    assert dqn_cli.evaluate(policy, Cue, episodes=20).mean == 1


def test_a_warm_start_takes_it_over_and_exact_values_refuse_it():
    first = train("FrozenLake-v1", memory=True, **BRIEF).last_checkpoint
    assert dqn_cli.load(train("FrozenLake-v1", init_from=first, **BRIEF).checkpoint).settings.memory
    with pytest.raises(dqn_cli.InputError, match="Give --memory"):
        train("FrozenLake-v1", init_from=first, memory=False)
    with pytest.raises(dqn_cli.InputError, match="needs the same actions"):
        train(
            lambda: gym.wrappers.TransformAction(
                gym.make("FrozenLake-v1"), int, spaces.Discrete(2)
            ),
            init_from=first,
        )
    with pytest.raises(dqn_cli.InputError, match="no one action per state"):
        solve(checkpoint=first)


def test_the_traces_of_recorded_numbers_are_blurred_with_them():
    kept = memory.Memory(
        Spaces(ObservationLayout.of(SIGNS["numbers"]), ActionLayout.of(Cue().action_space))
    )
    rng = np.random.default_rng(0)
    sample = rng.random((2000, 2 + kept.size))
    sample[:, 0] = rng.choice(rng.random(500), len(sample))
    blurred = blur_for(sample, kept).spread > 0
    assert np.flatnonzero(blurred).tolist() == list(range(0, 2 + 2 * memory.MOST_TRACES, 2))
