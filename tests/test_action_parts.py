"""Actions in parts: learnt a part at a time, and shown by combination while those are few."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import assert_same_weights, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.agent.choosing import InParts
from dqn_cli.engines.base import Device
from dqn_cli.engines.torch_device import TorchDevice
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.settings import Settings, loading, notation

NESTED = spaces.Dict(
    gear=spaces.Discrete(3, start=-1),
    rest=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 4], start=[1, 0])]),
)


class Dials(gym.Env):
    """For two steps, each dial pays 1 if it is set to the cue. A mask forbids its top value."""

    observation_space = spaces.Discrete(2)

    def __init__(self, dials=3, values=5, mask=None):
        self.action_space, self.mask = spaces.MultiDiscrete([values] * dials), mask
        self.top = values - 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.time = int(self.np_random.integers(2)), 0
        return self.cue, self.info()

    def step(self, action):
        assert action in self.action_space and not (self.mask and self.top in action)
        self.time += 1
        return self.cue, float((action == self.cue).sum()), self.time == 2, False, self.info()

    def info(self):
        allowed, dials = np.arange(self.top + 1) < self.top, len(self.action_space)
        if self.mask == "combinations":
            return {"action_mask": [all(x) for x in itertools.product(*[allowed] * dials)]}
        return {"action_mask": (allowed,) * dials} if self.mask else {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize("device", [Device(), TorchDevice("cpu")], ids=["numpy", "torch"])
@given(st.lists(st.integers(1, 4), min_size=2, max_size=4), st.integers(0, 99))
def test_the_best_of_each_part_is_the_best_legal_combination(device, sizes, seed):
    rng, spans = np.random.default_rng(seed), np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    values, legal = rng.normal(size=(3, sum(sizes))), rng.random((3, sum(sizes))) < 0.6
    legal[:, [span[-1] for span in spans]] = True
    chooser = InParts(device, tuple(sizes))
    best = chooser.best(device.put(values), device.put(legal))
    for row in range(3):
        allowed = [list(c) for c in itertools.product(*spans) if legal[row, list(c)].all()]
        assert best[row].tolist() == max(allowed, key=lambda c: values[row, c].sum())
    worth = chooser.pick(device.put(values), best)
    gradient = chooser.spread(device.put(np.ones(3)), best, device.put(values))
    np.testing.assert_allclose((np.asarray(gradient) * values).sum(axis=1), worth)


def test_a_nested_space_is_listed_once_either_way():
    joint, parts = (ActionLayout.of(NESTED, reading=reading) for reading in ("joint", "parts"))
    listed = [*map(joint.decoder(), range(joint.outputs))]
    assert all(action in NESTED for action in listed) and len({*map(repr, listed)}) == 3 * 4 * 8
    np.testing.assert_equal([*map(parts.decoder(), parts.outputs_of_shown())], listed)
    mask = {"rest": (([1, 1], [0, 1]), ([1, 0], [1, 1, 1, 0])), "gear": [0, 1, 0]}
    assert parts.legal(mask).tolist() == [0, 1, 0, 1, 1, 0, 1, 1, 0, 1, 1, 1, 0]
    assert joint.legal(mask).sum() == 2 * 3


@pytest.mark.parametrize("settings", [{}, {"engine": "torch"}, {"head": "quantile", "atoms": 5}])
def test_the_values_of_combinations_are_learnt_through_their_parts(settings):
    run = train(Dials, env_args={"mask": "parts"}, gamma=0.5, steps=24_000, **settings)
    policy, mask = dqn_cli.load(run.checkpoint), Dials(mask="parts").info()["action_mask"]
    assert policy.spaces.actions.in_parts
    assert policy.act(1, mask).tolist() == [1, 1, 1]
    q = policy.q_values(1).reshape(5, 5, 5)
    assert q[1, 1, 1] - q[0, 1, 1] == pytest.approx(1, abs=0.35)
    assert q[1, 1, 1] - q[0, 2, 3] == pytest.approx(3, abs=0.7)
    only = np.zeros((5, 5, 5), bool)
    only[0, 0, 0] = only[1, 1, 2] = True
    assert policy.act(1, only).tolist() == [1, 1, 2]


def test_a_million_million_combinations_are_learnt_filmed_and_exported():
    onnxruntime = pytest.importorskip("onnxruntime")
    from dqn_cli.export import export
    from dqn_cli.video import record

    run = train(Dials, env_args={"dials": 6, "values": 100}, steps=60_000, gamma=0)
    policy = dqn_cli.load(run.checkpoint)
    assert dqn_cli.evaluate(policy, Dials, episodes=10).mean >= 10  # of 12
    assert record(policy, "film.gif", Dials).steps == 2
    model = export(run.checkpoint, "dials.onnx")
    (found,) = onnxruntime.InferenceSession("dials.onnx").run(None, {"observation": np.array([1])})
    np.testing.assert_allclose(found[0], policy.q_values(1), atol=1e-3)
    assert (len(model.actions), model.actions[203]) == (600, {"part": 2, "value": 3})


def test_an_exported_model_has_a_column_for_each_of_a_few_combinations():
    onnxruntime = pytest.importorskip("onnxruntime")
    from dqn_cli.export import export

    run = train(Dials, steps=400)
    model = export(run.checkpoint, "dials.onnx")
    (found,) = onnxruntime.InferenceSession("dials.onnx").run(None, {"observation": np.array([0])})
    np.testing.assert_allclose(found[0], dqn_cli.load(run.checkpoint).q_values(0), atol=1e-4)
    assert (len(model.actions), model.actions[7]) == (125, [0, 1, 2])


@pytest.mark.parametrize("workers", [0, 2])
def test_a_run_in_parts_resumes_exactly(workers, caplog):
    settings = {"env_args": {"mask": "parts"}, "buffer_size": 300, "n_envs": 3, "prioritized": True}
    whole, half = (train(Dials, steps=steps, **settings) for steps in (600, 303))
    assert_same_weights(
        whole, dqn_cli.train(Dials, resume=half.run_dir, steps=600, workers=workers)
    )
    assert "restart" not in caplog.text


@pytest.mark.parametrize(
    ("settings", "in_parts"),
    [
        ({"env_args": {"dials": 2}}, False),
        ({"env_args": {"dials": 2}, "read_actions": "parts"}, True),
        ({"read_actions": "joint"}, False),
        ({"env_args": {"mask": "combinations"}}, False),
        ({"preset": "double"}, False),
        ({"head": "categorical"}, False),
    ],
)
def test_how_actions_are_read(settings, in_parts):
    policy = dqn_cli.load(train(Dials, steps=8, **settings).checkpoint)
    assert policy.spaces.actions.in_parts == in_parts
    assert dqn_cli.evaluate(policy, Dials, episodes=1, env_args={"mask": None}).returns


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_args": {"dials": 6}, "preset": "dqn"}, "Use --read-actions parts"),
        ({"read_actions": "parts", "munchausen": True}, "Drop one"),
    ],
)
def test_a_reading_that_cannot_work_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        train(Dials, **settings)


def test_the_config_file_of_a_format_1_run_keeps_its_actions_joint(request, tmp_path):
    old = loading.read_file(request.path.parent / "formats/v1/config.yaml")
    (tmp_path / "new.yaml").write_text(notation.to_yaml(Settings()))
    new = loading.read_file(tmp_path / "new.yaml")
    assert (old["read_actions"], new["read_actions"]) == ("joint", "auto")


def test_a_policy_in_parts_obeys_a_mask_over_combinations_that_it_meets_later():
    later = {"mask": "combinations"}  # the environment asserts that it is obeyed
    run = train(Dials, eval_env_args=later, eval_every=4000, steps=8000)
    assert dqn_cli.load(run.checkpoint).spaces.actions.in_parts
    assert run.best_return == dqn_cli.evaluate(run.checkpoint, Dials, episodes=9).mean == 6


@pytest.mark.parametrize("chosen", [{"read_actions": "joint"}, {"head": "categorical"}], ids=str)
def test_a_run_that_starts_from_weights_in_parts_may_learn_jointly(chosen):
    run = train(Dials, steps=8, init_from=train(Dials, steps=8).run_dir, **chosen)
    assert not dqn_cli.load(run.checkpoint).spaces.actions.in_parts
