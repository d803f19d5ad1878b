"""--init-from starts a new run from trained weights."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from run_helpers import SMALL, assert_same_weights, train, weights

import dqn_cli
from dqn_cli import InputError

STATE = np.array([0.1, -0.2, 0.05, 0.3])


@pytest.mark.parametrize("settings", [{}, {"preset": "c51"}, {"head": "quantile", "atoms": 5}])
def test_the_new_run_starts_with_the_same_values_and_takes_the_networks_shape(settings):
    train("old", steps=400, frame_stack=2, **settings)
    new = dqn_cli.train("CartPole-v1", init_from="old", steps=16, eval_every=0)
    before, after = (dqn_cli.load(path).q_values(STATE) for path in ("old", new.checkpoint))
    np.testing.assert_allclose(after, before, rtol=1e-6)


@pytest.mark.parametrize(
    ("old", "new"), list(itertools.permutations(["dqn", "c51", "qr", "rainbow"], 2))
)
def test_another_head_keeps_the_hidden_layers_and_learns_on(caplog, old, new):
    train("old", steps=200, preset=old)
    train("new", steps=4, preset=new, init_from="old")
    assert "the last layer starts afresh" in caplog.text
    np.testing.assert_equal(weights("new")["layers.0.weight"], weights("old")["layers.0.weight"])
    assert dqn_cli.train(resume="new", steps=200).updates == 25


def test_atoms_that_the_user_places_are_not_overridden():
    train("old", steps=200, preset="c51")
    train("new", steps=200, init_from="old", v_min=-7, v_max=7)
    assert dqn_cli.load("new").q.head.state().support == (-7, 7)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden": (8,)}, "Give --hidden 16"),
        ({"layer_norm": False}, "Give --layer-norm"),
        ({"env": "Acrobot-v1"}, "needs the same observations"),
        ({"init_from": "nowhere"}, "There is no checkpoint"),
    ],
)
def test_weights_that_do_not_fit_are_refused_before_a_folder_is_made(settings, message):
    train("old", steps=120, layer_norm=True)
    with pytest.raises(InputError, match=message):
        train("new", **{"init_from": "old"} | settings)
    assert not Path("new").exists()


def test_the_new_run_resumes_exactly_without_the_old_one():
    train("old", steps=300)
    dqn_cli.train("CartPole-v1", run_dir="whole", init_from="old", steps=500, **SMALL)
    train("parts", init_from="old", steps=200)
    Path("old").rename("gone")
    dqn_cli.train(resume="parts", steps=500)
    assert_same_weights("whole", "parts")
