"""Lists of items: how they are found, and their shared layers in both engines."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from toy_envs import Quiz, assert_same_weights, train

import dqn_cli
from dqn_cli import InputError, engines
from dqn_cli.engines.architecture import Architecture, Items, OutputMap
from dqn_cli.envs.task import Task
from dqn_cli.settings import Settings


def box(*shape, high=np.inf, dtype=np.float32):
    return spaces.Box(0 if high < np.inf else -high, high, shape, dtype)


def read(space, actions, **chosen):
    quiz = Quiz(space, [space.sample()], spaces.Discrete(actions), [0])
    return Task(quiz, Settings(**chosen)).spaces


class Offers(gym.Env):
    """Each offer has a price and a noise. The mood says whether to take the dearest or not."""

    def __init__(self, count=12):
        self.action_space = spaces.Discrete(count)
        self.observation_space = spaces.Dict(offers=box(count, 2), mood=spaces.Discrete(2))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offers = self.np_random.random((self.action_space.n, 2), np.float32)
        self.mood = int(self.np_random.integers(2))
        return {"offers": self.offers, "mood": self.mood}, {}

    def action_masks(self):
        return self.offers[:, 1] > np.median(self.offers[:, 1])

    def step(self, action):
        assert self.action_masks()[action]
        reward = (self.offers[action, 0] - 0.5) * (2 * self.mood - 1)
        return {"offers": self.offers, "mood": self.mood}, float(reward), True, False, {}

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "actions", "chosen", "found"),
    [
        (box(30, 4), 30, {}, (30, 4, True)),
        (box(4, 30), 30, {}, (30, 4, True)),
        (box(30, 6, high=1), 30, {}, (30, 6, True)),
        (spaces.Dict(due=box(9), cost=box(9), time=box(1)), 9, {}, (9, 2, True)),
        (spaces.Dict(jobs=box(9, 3), action_mask=box(9, high=1)), 9, {}, (9, 4, True)),
        (box(12, 4), 3, {}, (12, 4, False)),
        (box(8, 8, high=1), 3, {"read_observations": "list"}, (8, 8, False)),
        (box(15, 5), 5, {}, (15, 5, False)),
        (box(12, 1), 12, {}, (12, 1, True)),
        (box(6, 7), 7, {"read_observations": "list"}, (6, 7, False)),
        (
            spaces.Dict(jobs=box(20, 6), ego=box(3)),
            3,
            {"read_observations": "list"},
            (20, 6, False),
        ),
        (spaces.Dict(jobs=box(30, 6), a=box(5), b=box(5)), 5, {}, (30, 6, False)),
        (box(6), 6, {}, None),
        (spaces.Dict(x=box(6), action_mask=box(6, high=1)), 6, {}, None),
        (box(5, 5), 5, {}, None),
        (box(4, 3), 4, {}, None),
        (box(10, 12, high=3, dtype=np.int32), 4, {}, None),
        (box(30, 4), 30, {"read_observations": "plain"}, None),
        (box(30, 4), 30, {"network": "mlp"}, None),
    ],
)
def test_what_is_read_as_a_list(space, actions, chosen, found):
    result = read(space, actions, **chosen)
    items = result.items
    assert (items and (*items.columns(result.observations).shape, items.are_actions)) == found


def test_an_items_features_come_from_every_leaf_along_the_list():
    space = spaces.Tuple([box(2), box(5), box(2, 5)])
    result = read(space, 5)
    raw = [-1, -2], np.arange(5), [10 + np.arange(5), 20 + np.arange(5)]
    numbers = result.observations.encode([raw])["numbers"][0]
    assert numbers[result.items.columns(result.observations)][3].tolist() == [3, 13, 23]


def test_a_list_that_is_asked_for_must_be_there():
    with pytest.raises(InputError, match="holds no list"):
        dqn_cli.train("CartPole-v1", read_observations="list")


def architecture(count, are_actions, hidden=(16,), atoms=1):
    items = Items(2 + np.arange(3 * count).reshape(count, 3), np.arange(2), are_actions)
    actions = count if are_actions else 3
    shape = {"atoms": atoms, "layer_norm": True, "dueling": True, "clip_inputs": True}
    return Architecture(2 + 3 * count, 1, 4, {}, {}, 1, hidden, actions, items=items, **shape)


def build(name, a, **chosen):
    return engines.build(a, Settings(engine=name, device="cpu", **chosen))


def inputs_for(a, rows, rng):
    numbers = rng.standard_normal((rows, a.numbers), np.float32)
    return {"numbers": numbers, "indices": rng.integers(4, size=(rows, 1), dtype=np.int32)}


@settings(max_examples=20)
@given(
    st.builds(
        architecture,
        st.sampled_from([1, 5, 23]),
        st.booleans(),
        st.sampled_from([(), (16,), (70, 32)]),
        st.sampled_from([1, 3]),
    ),
    st.sampled_from([7, 70]),
)
def test_the_kernels_learn_what_autograd_does(a, rows):
    rng = np.random.default_rng(0)
    both = [build(name, a, batch_size=rows, learning_rate=1e-4) for name in ("compiled", "torch")]
    scaling = {name: rng.random(a.numbers, np.float32) for name in ("shift", "scale")}
    inputs = inputs_for(a, rows, rng)
    for engine in both:
        engine.load("online", scaling)
    for _ in range(5):
        target = rng.standard_normal((rows, a.actions, a.atoms), np.float32)
        for engine in both:
            engine.backward(2 * (engine.forward(inputs) - target))
    ours, theirs = (engine.weights("adam_mean") for engine in both)
    assert ours.keys() == theirs.keys()
    for name in ours.keys() - scaling.keys():
        error = np.linalg.norm(ours[name] - theirs[name])
        assert error <= 0.02 * np.linalg.norm(theirs[name]) + 1e-4, name
    np.testing.assert_allclose(*(engine.predict("online", inputs) for engine in both), atol=2e-3)


def test_shuffled_items_get_shuffled_values_with_the_same_bits_in_any_batch():
    a, rng = architecture(23, True), np.random.default_rng(0)
    engine, inputs, order = build("compiled", a), inputs_for(a, 100, rng), rng.permutation(23)
    values = engine.predict("online", inputs)
    alone = engine.predict("online", {name: rows[-1:] for name, rows in inputs.items()})
    np.testing.assert_array_equal(alone[0], values[-1])
    inputs["numbers"][:, a.items.columns] = inputs["numbers"][:, a.items.columns[order]]
    np.testing.assert_allclose(engine.predict("online", inputs), values[:, order], atol=1e-5)


@pytest.mark.parametrize("hidden", [(), (16,)])
def test_a_change_of_scale_reaches_the_items_values(hidden):
    a = architecture(7, True, hidden, atoms=2)
    engine, inputs = build("compiled", a), inputs_for(a, 3, np.random.default_rng(0))
    before, change = (
        engine.predict("online", inputs),
        OutputMap(np.eye(2)[::-1] * 3, np.array([1, 2])),
    )
    engine.load("online", a.with_outputs_mapped(engine.weights("online"), change))
    expected = 3 * before[..., ::-1] + [1, 2]
    np.testing.assert_allclose(engine.predict("online", inputs), expected, atol=1e-5)


def test_the_best_legal_item_is_chosen_by_its_context_and_the_policy_is_exported():
    onnxruntime = pytest.importorskip("onnxruntime")
    from dqn_cli.export import export
    from dqn_cli.video import record

    run = train(Offers, steps=5000)
    # The best of 6 legal offers lies 6/7 of the way along.
    assert dqn_cli.evaluate(run.checkpoint, Offers, episodes=300).mean > 0.9 * (6 / 7 - 0.5)
    assert record(run.checkpoint, "film.gif", Offers).steps == 1
    export(run.checkpoint, "offers.onnx")
    seen = Offers().reset(seed=0)[0]
    batch = {name: np.array([value]) for name, value in seen.items()}
    (found,) = onnxruntime.InferenceSession("offers.onnx").run(None, batch)
    np.testing.assert_allclose(found[0], dqn_cli.load(run.checkpoint).q_values(seen), atol=1e-4)


@pytest.mark.parametrize(
    "chosen", [{}, {"engine": "torch", "frame_stack": 2, "head": "categorical"}]
)
def test_a_run_on_a_list_resumes_exactly(chosen):
    whole, half = (train(Offers, steps=steps, **chosen) for steps in (800, 400))
    assert_same_weights(whole, dqn_cli.train(Offers, resume=half.run_dir, steps=800))


def test_rows_that_match_the_actions_only_by_chance_are_still_learnt():
    class Coincidence(gym.Env):
        observation_space, action_space = box(5, 3), spaces.Discrete(5)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.seen = self.np_random.normal(size=(5, 3))
            return self.seen, {}

        def step(self, action):
            right = (self.seen[1, 0] > 0) + 2 * (self.seen[4, 2] > 0)
            return self.seen, float(action == right), True, False, {}

    policy = dqn_cli.load(train(Coincidence, steps=6000).checkpoint)
    assert policy.spaces.items.are_actions
    assert dqn_cli.evaluate(policy, Coincidence, episodes=200).mean > 0.8


def test_a_list_gets_a_long_horizon_only_if_its_episodes_terminate():
    class Endless(Offers):
        def step(self, action):
            return *super().step(action)[:2], False, True, {}

    gammas = [
        dqn_cli.load(train(env, steps=8).checkpoint).settings.gamma for env in (Offers, Endless)
    ]
    assert gammas == [0.997, 0.99]


def test_the_run_says_how_it_reads_a_list_and_a_preset_does_not(dqn):
    flags = "train", "--env", f"{__file__}:Offers", "--steps", 16
    assert (
        "a list of 12 items with 2 numbers each, one for each action, 1 discrete"
        in dqn(*flags).stderr
    )
    assert "1 discrete value, 24 numbers" in dqn(*flags, "--preset", "dqn").stderr


def test_a_run_with_other_actions_starts_from_the_weights_of_a_list(caplog):
    def quiz(actions):
        return lambda: Quiz(box(6, 3), [np.ones((6, 3))], spaces.Discrete(actions), [0])

    assert train(quiz(4), steps=8, init_from=train(quiz(6), steps=8).run_dir).steps == 8
    assert "the last layer starts afresh" in caplog.text
