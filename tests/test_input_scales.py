"""Numbers of any size are brought to one scale, and recorded ones are blurred."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from toy_envs import assert_same_weights, train

import dqn_cli
from dqn_cli.agent.blurring import blur_for
from dqn_cli.agent.input_scales import knee_of, scale_of, shift_of
from dqn_cli.engines.architecture import through_knees
from dqn_cli.export import export


def test_standardisation():
    rare = [0] * 99 + [100]
    sample = np.column_stack([[1, 5] * 50, [7] * 100, [0] * 100, rare])
    assert shift_of(sample) == pytest.approx([3, 7, 0, 1])
    assert 1 / scale_of(sample) == pytest.approx([2, 7, 1, 99 / 5])


def test_only_a_number_that_spans_many_powers_of_ten_gets_a_knee():
    rng, wide = np.random.default_rng(0), np.logspace(0, 8, 1000)
    others = rng.normal(size=1000), rng.exponential(size=1000), np.zeros(1000), wide > 1e7
    knees = knee_of(np.column_stack([wide, *others]))
    assert knees == pytest.approx([10**1.2, 0, 0, 0, 0], rel=0.01)


def test_a_number_that_fades_away_stays_finite():
    fading = (20 * 0.5 ** np.arange(150))[:, None].astype(np.float32)
    assert through_knees(np, fading, knee_of(fading)).max() < 25
    assert np.isfinite(through_knees(np, np.float32([1e38]), np.float32([1e-30])))


class Larger(gym.Env):
    """Say which of two numbers is the larger. They lie between 1 and a thousand million."""

    observation_space, action_space = gym.spaces.Box(0, np.inf, (2,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.pair = (10 ** self.np_random.uniform(0, 9, 2)).astype(np.float32)
        return self.pair, {}

    def step(self, action):
        return self.pair, float(action == self.pair.argmax()), True, False, {}


@pytest.mark.parametrize("chosen", [{}, {"engine": "torch", "frame_stack": 2}], ids=str)
def test_numbers_of_any_size_are_compared_and_the_run_resumes_exactly(chosen):
    whole, half = (train(Larger, steps=steps, **chosen) for steps in (2400, 800))
    assert dqn_cli.evaluate(whole.checkpoint, Larger, episodes=300).mean > 0.93
    assert_same_weights(whole, dqn_cli.train(Larger, resume=half.run_dir, steps=2400))


def test_the_exported_model_takes_the_logarithms_too():
    run, pairs = train(Larger, steps=800), np.array([[1, 30], [1e8, 2e4]], np.float32)
    export(run.checkpoint, "policy.onnx")
    (values,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": pairs})
    np.testing.assert_allclose(
        values, [*map(dqn_cli.load(run.checkpoint).q_values, pairs)], atol=1e-4
    )


def test_recorded_columns_are_blurred_by_twice_the_distance_between_neighbours():
    rng = np.random.default_rng(0)
    recorded = rng.choice(np.arange(100) / 4, 4000)
    sample = np.column_stack([recorded, rng.normal(size=4000), rng.integers(100, size=4000)])
    kept, offset, spread = blur_for(sample)
    assert spread / kept == pytest.approx([0.5, 0, 0], rel=0.03)
    assert kept * sample.mean(axis=0) + offset == pytest.approx(sample.mean(axis=0))
    assert np.hypot(kept * sample.std(axis=0), spread) == pytest.approx(sample.std(axis=0))


def test_a_simulation_that_often_rests_in_one_state_is_not_blurred():
    sample = np.random.default_rng(0).normal(size=(4000, 3)).astype(np.float32)
    sample[::2] = 0.5
    assert blur_for(sample) is None


class Forecast(gym.Env):
    """300 recorded days of 20 weak signs each. Their sum hints at which bet will pay."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (20,)), gym.spaces.Discrete(2)

    def __init__(self, year=0):
        rng = np.random.default_rng(year)
        self.signs = rng.normal(size=(300, 20)).astype(np.float32)
        self.gains = self.signs.sum(axis=1) / 20**0.5 + 2 * rng.normal(size=300)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = self.np_random.integers(300)
        return self.signs[self.day], {}

    def step(self, action):
        return self.signs[self.day], (2 * action - 1) * self.gains[self.day], True, False, {}


def test_with_held_out_arguments_recorded_data_is_not_learnt_by_heart():
    def agreement(**chosen):
        run = train(Forecast, steps=12_000, hidden=(64, 64), average_steps=4000, **chosen)
        policy, signs = dqn_cli.load(run.checkpoint), Forecast(year=2).signs
        return np.mean([policy.act(day) == (day.sum() > 0) for day in signs])

    assert agreement(eval_env_args={"year": 1}) > agreement() + 0.08


@pytest.mark.parametrize("chosen", [{}, {"engine": "torch", "frame_stack": 2}], ids=str)
def test_a_run_on_blurred_data_resumes_exactly(chosen):
    whole, half = (train(Forecast, steps=n, blur_recorded=True, **chosen) for n in (1600, 1200))
    assert_same_weights(whole, dqn_cli.train(Forecast, resume=half.run_dir, steps=1600))
