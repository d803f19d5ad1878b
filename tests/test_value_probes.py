"""Known Q-values, learnt through the real loop."""

import functools
import itertools

import numpy as np
import pytest
from probes import Coin, MaskedPrize, OneState, TwoStates

import dqn_cli
from dqn_cli import engines
from dqn_cli.agent.objective import Objective
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Batch
from dqn_cli.engines.architecture import Architecture
from dqn_cli.envs.task import Task
from dqn_cli.settings import Settings

QUICK = {
    "gamma": 0.9,
    "hidden": (32,),
    "batch_size": 32,
    "learning_rate": 0.01,
    "learning_starts": 64,
    "target_update_interval": 32,
    "eval_every": 0,
    "steps": 2400,
}
A, B = [0.0], [1.0]
PROBES = {
    "terminated": (OneState, [(B, [1])]),
    "truncated": (lambda: OneState(False, True), [(B, [10])]),
    "both flags": (lambda: OneState(True, True), [(B, [1])]),
    "final observation": (TwoStates, [(A, [9]), (B, [10])]),
    "array changed in place": (lambda: TwoStates(in_place=True), [(A, [9]), (B, [10])]),
    "two actions": (lambda: OneState(rewards=(0.0, 1.0)), [(B, [0, 1])]),
    "masked": (MaskedPrize, [(0, [0.9, 0.9]), (1, [1, 5])]),
}
VARIANTS = {
    "preset": [None, "dqn"],
    "head": ["scalar", "categorical", "quantile"],
    "engine": ["compiled", "torch"],
    "n_steps": [1, 3],
    "n_envs": [1, 8],
    "tau": [1.0, 0.7],
    **{name: [False, True] for name in ("double", "dueling", "prioritized", "munchausen", "noisy")},
}


def pairwise():
    """A few combinations, in which every two values that can meet do."""
    rows = [dict(zip(VARIANTS, row, strict=True)) for row in itertools.product(*VARIANTS.values())]
    pairs = [set(itertools.combinations(row.items(), 2)) for row in rows]
    missing = set().union(*pairs)
    while missing:
        best = max(range(len(rows)), key=lambda i: len(pairs[i] & missing))
        missing -= pairs[best]
        yield rows[best]


def learn(env, **settings):
    return dqn_cli.load(dqn_cli.train(env, **QUICK | settings).checkpoint)


def check(probe, **settings):
    env, expected = PROBES[probe]
    policy = learn(env, **settings)
    share = 0.15 if settings.get("noisy") else 0.03  # a noisy ReLU's mean is not the quiet one's
    for observation, values in expected:
        assert policy.q_values(observation) == pytest.approx(values, abs=0.15, rel=share)


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize(
    "settings",
    [{}, {"preset": "dqn", "n_envs": 1}, {"preset": "dqn", "loss": "huber"}, {"engine": "torch"}],
    ids=str,
)
def test_probe(probe, settings):
    # Longer windows would see the masked step's real reward, and never need the mask.
    check(probe, **settings, **({"n_steps": 1} if probe == "masked" else {}))


@pytest.mark.parametrize("settings", list(pairwise()), ids=lambda s: "-".join(map(str, s.values())))
def test_probes_hold_for_every_pair_of_settings(settings):
    settings = settings | {"atoms": 21, "average_steps": 200}
    check("final observation", **settings, steps=4000, learning_rate=0.003)
    check("both flags", **settings, steps=800)
    if not settings["munchausen"]:  # which lowers the values of worse actions on purpose
        check("masked", **settings, steps=1600)


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_values_come_in_the_rewards_own_units(scale):
    policy = learn(functools.partial(OneState, False, True, (scale,)))
    assert policy.q_values(B) == pytest.approx([10 * scale], rel=0.03)


def test_munchausen_widens_the_gap_by_its_clipped_bonus():
    policy = learn(lambda: OneState(rewards=(0.0, 1.0)), preset="munchausen")
    assert policy.q_values(B) == pytest.approx([-0.9, 1], abs=0.1)


@pytest.mark.parametrize("engine", ["compiled", "torch"])
def test_advantage_learning_widens_the_outputs_gap_and_not_that_of_the_q_values(engine):
    policy = learn(lambda: OneState(rewards=(0.0, 1.0)), advantage_learning=0.75, engine=engine)
    outputs = policy.q.values("online", {"numbers": np.ones((1, 1), np.float32)})
    assert policy.q.head.in_rewards(outputs[0]) == pytest.approx([-3, 1], abs=0.2)
    assert policy.q_values(B) == pytest.approx([0, 1], abs=0.1)
    check("masked", advantage_learning=0.5, n_steps=1, average_steps=800, engine=engine)


def beliefs(policy):
    outputs = policy.q.engine.predict("online", {"numbers": np.ones((1, 1), np.float32)})
    return policy.q.head.beliefs(outputs)[0, 0]


def test_the_categorical_head_recovers_two_points():
    policy = learn(Coin, preset="c51", atoms=11, v_min=0, v_max=10, average_steps=800)
    assert beliefs(policy) == pytest.approx([0.7, *[0] * 9, 0.3], abs=0.04)


def test_the_quantile_head_recovers_two_points():
    quantiles = beliefs(learn(Coin, preset="qr", atoms=10, average_steps=400, steps=4000))
    # The Huber loss pulls a quantile up to 1 inwards.
    assert quantiles[:6] == pytest.approx([0] * 6, abs=1)
    assert quantiles[8:] == pytest.approx([10] * 2, abs=1)


def test_the_support_is_found_from_the_data():
    policy = learn(lambda: OneState(False, True, (-300.0,)), preset="c51")
    assert policy.q_values(B) == pytest.approx([-3000], rel=0.03)


def test_clipping_at_a_support_that_the_user_set_is_reported(caplog):
    learn(lambda: OneState(False, True), preset="c51", v_min=0, v_max=5)
    assert "clipped" in caplog.text


def test_under_advantage_learning_an_illegal_output_is_held_below_the_legal_ones():
    settings = Settings(advantage_learning=0.5, gamma=0, engine="compiled", device="cpu")
    spaces = Task(MaskedPrize, settings).spaces
    q = QFunction(engines.build(Architecture.of(spaces, settings), settings), settings)
    seen = spaces.observations.encode([1]) | {"mask": np.array([[True, False]])}
    batch = Batch(seen, np.array([0]), np.ones(1, "f4"), np.zeros(1, "f4"), seen)
    gradient = Objective(q, batch, None, settings).gradient(np.array([[[2.0], [6]]]), slice(1))
    # The target is 1 less half the gap of 4, and the illegal output lies 4 too high.
    assert gradient.ravel() == pytest.approx([2 * (2 - -1), 0.01 * 4])
