"""Observations and actions of every kind: their encoding, and that they are learnt."""

import itertools

import msgspec
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import BRIEF, Quiz, assert_learns_quiz, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.observations import ObservationLayout
from dqn_cli.envs.task import Task
from dqn_cli.errors import BadStep
from dqn_cli.settings import Settings

shapes = st.lists(st.integers(1, 3), min_size=1, max_size=3).map(tuple)
dtypes = st.sampled_from([np.float64, np.float32, np.float16, np.int64, np.uint8])
numbers = st.builds(lambda s, d: spaces.Box(0, 9, s, d), st.just(()) | shapes, dtypes) | st.builds(
    spaces.MultiBinary, shapes
)
discrete = st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 10))


@st.composite
def multi_discrete(draw, shapes=shapes):
    random, shape = np.random.default_rng(draw(st.integers(0, 99))), draw(shapes)
    return spaces.MultiDiscrete(random.integers(1, 4, shape), start=random.integers(-2, 3, shape))


def nested(leaves):
    def nest(parts):
        keys = st.sampled_from("abcd")
        return st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple) | st.dictionaries(
            keys, parts, min_size=1
        ).map(spaces.Dict)

    return st.recursive(leaves, nest, max_leaves=6)


def encoded_samples(space):
    """Through JSON, as a checkpoint holds the description."""
    described = msgspec.json.encode(ObservationLayout.of(space))
    observations = msgspec.json.decode(described, type=ObservationLayout)
    space.seed(0)
    samples = [space.sample() for _ in range(3)]
    fields = observations.encode(samples)
    assert {name: (v.shape[1:], v.dtype) for name, v in fields.items()} == observations.fields
    return fields, np.array([spaces.flatten(space, sample) for sample in samples])


@given(nested(numbers))
def test_numbers_are_gymnasiums_flatten(space):
    fields, flat = encoded_samples(space)
    np.testing.assert_array_equal(fields["numbers"], flat.astype(np.float32))


@given(nested(discrete | multi_discrete()))
def test_indices_are_the_ones_of_gymnasiums_one_hot(space):
    fields, flat = encoded_samples(space)
    np.testing.assert_array_equal(fields["indices"], [np.flatnonzero(row) for row in flat])


@given(nested(numbers | discrete | multi_discrete()))
def test_a_mixed_observation_loses_nothing(space):
    fields, flat = encoded_samples(space)
    total = sum(fields.get("numbers", np.zeros(1)).astype(float).ravel())
    total += fields["indices"].size if "indices" in fields else 0
    assert total == pytest.approx(flat.astype(float).sum(), rel=1e-5)


@given(discrete | multi_discrete(st.sampled_from([(1,), (3,), (2, 2)])))
def test_action_numbers_list_the_whole_space_once(space):
    actions = msgspec.json.decode(msgspec.json.encode(ActionLayout.of(space)), type=ActionLayout)
    listed = [*map(actions.decoder(), range(actions.count))]
    assert all(action in space for action in listed)
    distinct = {np.asarray(action).tobytes() for action in listed}
    assert (
        len(distinct)
        == len(listed)
        == np.prod(getattr(space, "nvec", None) if space.shape else space.n)
    )


def test_discretize_includes_the_bounds_and_keeps_a_fixed_component_once():
    actions = ActionLayout.of(
        spaces.Box(np.float32([-2, 5, 0]), np.float32([2, 5, 1])), discretize=3
    )
    listed = [actions.decoder()(number).tolist() for number in range(actions.count)]
    assert listed == [[a, 5, b] for a, b in itertools.product([-2, 0, 2], [0, 0.5, 1])]


def test_an_environment_may_change_the_action_that_it_is_given():
    decode = ActionLayout.of(spaces.MultiBinary(2)).decoder()
    decode(0)[:] = 1
    assert decode(0).tolist() == [0, 0]


def test_discrete_spaces_with_a_start():
    assert_learns_quiz(
        spaces.Discrete(4, start=10), [10, 11, 12, 13], spaces.Discrete(3, start=-1), [-1, 0, 1, -1]
    )


@pytest.mark.parametrize(
    ("dtype", "shown"),
    [
        (np.float64, [[1e-3, 7, 1e6], [2e-3, 7, 1e6], [1e-3, 7, 2e6]]),
        (np.float16, [[0.5, 0, 6e4], [0.25, 0, 6e4], [0.5, 0, -6e4]]),
        (np.int64, [[1, 0, 10**6], [2, 0, 10**6], [1, 0, -(10**6)]]),
        (bool, [[1, 1, 0], [0, 1, 0], [0, 1, 1]]),
    ],
)
def test_boxes_of_any_type_and_scale(dtype, shown):
    bounds = (0, 1) if dtype is bool else (-np.inf, np.inf)
    assert_learns_quiz(spaces.Box(*bounds, (3,), dtype), list(np.array(shown, dtype)))


def test_nested_observations_with_keys_in_any_order():
    inner = spaces.Tuple([spaces.MultiDiscrete([[2, 3], [2, 2]]), spaces.MultiBinary([2, 2])])
    space = spaces.Dict([("z", spaces.Discrete(2)), ("a", spaces.Dict({"inner": inner}))])
    zeros, corner = np.zeros((2, 2), np.int8), np.int8([[0, 0], [0, 1]])
    shown = [
        {"z": 0, "a": {"inner": (zeros, zeros)}},
        {"a": {"inner": (zeros, zeros)}, "z": 1},
        {"a": {"inner": (corner, zeros)}, "z": 0},
        {"z": 0, "a": {"inner": (zeros, corner)}},
    ]
    assert_learns_quiz(space, shown)


def test_blackjack_sticks_on_20_and_hits_on_8():
    policy = dqn_cli.load(train("Blackjack-v1", steps=8000).checkpoint)
    assert [policy.act((20, 6, 0)), policy.act((8, 10, 0))] == [0, 1]


@pytest.mark.parametrize(
    ("space", "answers", "settings"),
    [
        (spaces.MultiDiscrete([3, 2]), [[2, 0], [1, 1]], {}),
        (spaces.MultiBinary(3), [[1, 0, 1], [0, 1, 1]], {}),
        (spaces.Box(-1, 1, (1,)), [[1], [-0.5]], {"discretize": 5}),
    ],
)
def test_composite_and_discretized_actions(space, answers, settings):
    assert_learns_quiz(spaces.Discrete(2), [0, 1], space, answers, **settings)


@pytest.mark.parametrize(
    ("space", "way_out"),
    [
        (spaces.MultiDiscrete([100] * 1001), "limit is 100,000"),
        (spaces.Box(-1, 1, (2,)), "--discretize N"),
        (spaces.Box(-np.inf, np.inf, (2,)), "a bounded Box"),
        (spaces.Discrete(10**9), "limit is 100,000"),
        (spaces.Text(5), "Use Discrete"),
    ],
)
def test_actions_that_dqn_cannot_take_are_refused_before_a_run_starts(space, way_out, tmp_path):
    with pytest.raises(InputError, match=way_out):
        train(lambda: Quiz(spaces.Discrete(2), [0, 1], space))
    assert not (tmp_path / "runs").exists()


def test_a_large_discrete_space_is_one_index():
    observations = ObservationLayout.of(spaces.Discrete(10**6))
    assert observations.fields == {"indices": ((1,), np.int32)}
    assert observations.encode([999_999])["indices"].tolist() == [[999_999]]


def test_text_is_left_out_and_we_say_so(caplog):
    space = spaces.Dict({"mission": spaces.Text(9), "x": spaces.Discrete(2)})
    assert [leaf.path for leaf in ObservationLayout.of(space).leaves] == [("x",)]
    assert "Leaving out observation['mission']" in caplog.text
    with pytest.raises(InputError, match="nothing that a network can read"):
        ObservationLayout.of(spaces.Text(9))


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), r"shape \(3, 2\), and its space says \(2, 3"),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([0.5, 0.1]), "type, uint8, cannot"),
        (spaces.Dict({"x": spaces.Discrete(2)}), {"y": 0}, r"observation\['x'\] does not fit"),
    ],
)
def test_an_observation_unlike_its_space_is_refused(space, observation, message):
    with pytest.raises(InputError, match=message):
        Task(lambda: Quiz(space, [observation]), Settings())


@pytest.mark.parametrize("value", [9, 14])
def test_an_index_outside_its_space_never_reaches_the_table(value):
    with pytest.raises(BadStep, match="outside its space"):
        ObservationLayout.of(spaces.Discrete(4, start=10)).encode([value])


def test_a_scalar_may_stand_for_an_array_of_one():
    assert train(lambda: Quiz(spaces.Box(0, 1, (1,)), [0.0, 1.0]), **BRIEF).updates
