"""A module of the user's that gives the Q-values itself."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from test_lists import Offers
from toy_envs import Quiz, assert_same_weights, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.export import export


def named(factory):
    return f"{Path(__file__).resolve()}:{factory}"


class ScoreEachOffer(torch.nn.Module):
    def __init__(self, shapes, outputs):
        super().__init__()
        assert shapes == {"mood": (), "offers": (12, 2)}
        self.moods, self.offers = torch.nn.Embedding(2, 16), torch.nn.Linear(2, 16)
        self.scores = torch.nn.Linear(16, outputs // 12)

    def forward(self, seen):
        return self.scores((self.offers(seen["offers"]) + self.moods(seen["mood"])[:, None]).relu())


def linear(shape, outputs):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(np.prod(shape), outputs))


def too_wide(shape, outputs):
    return linear(shape, outputs + 1)


def features(shape, width=5):
    return linear(shape, width)


def quiz(*shape):
    shown = np.random.default_rng(0).integers(256, size=(3, *shape)).astype(np.uint8)
    return lambda: Quiz(spaces.Box(0, 255, shape, np.uint8), shown)


@pytest.mark.parametrize("chosen", [{}, {"head": "quantile", "atoms": 3}], ids=str)
def test_it_gets_each_field_by_name_and_learns_and_is_exported(chosen):
    network = named("ScoreEachOffer")
    run = train(Offers, network=network, steps=3000, learning_rate=0.01, **chosen)
    policy = dqn_cli.load(run.checkpoint, network=network)
    assert dqn_cli.evaluate(policy, Offers).mean > 0.3  # the best is 5 / 14
    export(run.checkpoint, "policy.onnx", network=network)
    seen, _ = Offers().reset(seed=0)
    given = {"mood": np.array([seen["mood"]]), "offers": seen["offers"][None]}
    (values,) = onnxruntime.InferenceSession("policy.onnx").run(None, given)
    np.testing.assert_allclose(values[0], policy.q_values(seen), atol=1e-4)


@pytest.mark.parametrize("shape", [(4,), (6, 5), (8, 8, 3)])
@pytest.mark.parametrize("frames", [1, 2])
def test_its_outputs_come_to_be_q_values_in_reward_units(shape, frames):
    flags = {"network": named("linear"), "frame_stack": frames, "steps": 4000}
    policy = dqn_cli.load(train(quiz(*shape), **flags).checkpoint, network=named("linear"))
    found = [policy.q_values(seen) for seen in quiz(*shape)().shown]
    np.testing.assert_allclose(found, np.eye(3), atol=0.2)


def test_a_run_resumes_exactly():
    whole, half = (train(quiz(4), network=named("linear"), steps=n) for n in (800, 400))
    assert_same_weights(whole, dqn_cli.train(quiz(4), resume=half.run_dir, steps=800))


def test_a_second_argument_with_a_default_still_means_features():
    run = train(quiz(4), network=named("features"), steps=8)
    assert not dqn_cli.load(run.checkpoint, network=named("features")).settings.network_gives_values


def test_the_wrong_number_of_outputs_is_refused():
    with pytest.raises(InputError, match=r"here \(4,\) and 3"):
        train(quiz(4), network=named("too_wide"))
