"""Boards: how they are found, what the network sees of them, and learning from mirrored ones."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
from board_envs import ENCODINGS, MOVES, Coins, Doubling, Gaps
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Quiz, assert_same_weights, train

import dqn_cli
from dqn_cli import InputError
from dqn_cli.envs.boards import Amount, Board, Kinds
from dqn_cli.envs.symmetry import symmetries
from dqn_cli.envs.task import Task
from dqn_cli.export import export
from dqn_cli.settings import Settings
from dqn_cli.video import record


def read(env, **chosen):
    return Task(env, Settings(**chosen)).spaces


def board_of(env, **chosen):
    return read(env, **chosen).observations.leaves[0].board


def showing(*arrays, actions=4):
    box = spaces.Box(-np.inf, np.inf, arrays[0].shape)
    return Quiz(box, arrays, spaces.Discrete(actions), [0] * len(arrays))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("shape", "turns"), [((5, 5), 7), ((4, 7), 3)])
def test_every_encoding_is_read_as_the_same_board(encoding, shape, turns):
    board = board_of(Coins(encoding, shape))
    assert (board.height, board.width, board.plane_count) == (*shape, 2)
    assert board.player is not None and len(board.symmetries) == turns


def test_the_view_from_the_player_is_the_same_all_over_the_board():
    layout = read(env := Coins()).observations
    seen = layout.encode([env.show((0, 0), (1, 2)), env.show((3, 1), (4, 3))])["numbers"]
    view = np.zeros((9, 9))
    view[4 + 1, 4 + 2] = 1
    np.testing.assert_array_equal(seen[:, :81], [view.ravel()] * 2)
    np.testing.assert_array_equal(seen[1, 81:91], [0, 0, 0, 1, 0, 0, 1, 0, 0, 0])  # row, column


def test_amounts_are_read_by_their_logarithm_and_compared_with_their_neighbours():
    assert board_of(Doubling()).amounts == (Amount(0, 2),)
    board = Board(1, 3, (), (Amount(0, 2),), "float32")
    plane, empty, rising, equal, falling = np.split(
        board.features(np, np.array([[[[0, 6, 6]]]]))[0, :-1], [3, 6, 8, 10]
    )
    np.testing.assert_allclose(plane, [0, np.log(4), np.log(4)], rtol=1e-6)
    assert [x.tolist() for x in (empty, rising, equal, falling)] == [
        [1, 0, 0], [0, 0], [0, 1], [1, 0],
    ]  # fmt: skip


def test_what_is_no_board_is_left_alone():
    rng = np.random.default_rng(0)
    assert board_of(showing(*rng.normal(size=(9, 6, 6)))) is None  # no kinds
    assert board_of(showing(*rng.integers(3, size=(9, 30, 4)))) is None  # too narrow
    assert board_of(Coins(), read_observations="plain") is None
    assert board_of(Coins(), network="mlp") is None


def test_a_line_for_each_action_makes_a_list_unless_it_holds_a_games_few_stones():
    rng = np.random.default_rng(0)
    assert read(showing(*rng.integers(10, size=(9, 8, 4)), actions=8)).items.are_actions
    assert len(board_of(showing(*rng.integers(3, size=(9, 6, 7)), actions=7)).symmetries) == 1


def test_a_board_that_is_asked_for_must_be_there():
    heights = np.random.default_rng(0).normal(size=(9, 6, 6))
    assert len(board_of(showing(*heights), read_observations="board").amounts) == 1
    with pytest.raises(InputError, match="holds no board"):
        read(gym.make("CartPole-v1"), read_observations="board")


@given(st.integers(0, 10**6), st.sampled_from([None, 0, 1]), st.sampled_from([4, 20]))
def test_a_wrong_guess_or_a_new_kind_hides_no_cell(seed, player, side):
    rng, kinds = np.random.default_rng(seed), (Kinds(0, 0, (1, 2)),)
    first, second = rng.choice([-1, 0, 1, 2, 3, 12, 50, 255], 2, replace=False)
    grid = np.zeros((2, 1, side, side))
    grid[:, 0, 0, :2] = 1, 2
    # Both have the same in each row and in each column.
    grid[:, 0, 2:4, 2:4] = [[first, second], [second, first]], [[second, first], [first, second]]
    features = Board(side, side, kinds, (), "float32", player).features(np, grid).clip(-10, 10)
    assert abs(features[0] - features[1]).max() > 0.1


def test_a_new_kind_does_not_take_the_players_place():
    grid = np.array([[[[7, 0, 0], [0, 1, 2], [0, 0, 0]]]])
    view = Board(3, 3, (Kinds(0, 0, (1, 2)),), (), "float32", 0).features(np, grid)[0, :25]
    assert view.nonzero()[0].tolist() == [5 * 1 + 1, 5 * 2 + 3]


def test_a_run_of_counts_that_may_go_on_is_an_amount():
    counts = np.random.default_rng(0).integers(7, size=(9, 4, 4))
    for high, amounts in (16, 1), (6, 0):
        quiz = Quiz(spaces.Box(0, high, (4, 4), int), counts, spaces.Discrete(4), [0] * 9)
        assert len(board_of(quiz).amounts) == amounts


def test_a_task_with_other_actions_starts_from_the_weights_of_a_board():
    class Upwards(Coins):
        action_space = spaces.Discrete(3)

    assert train(Upwards, steps=400, init_from=train(Coins, steps=8).run_dir).updates


@given(st.integers(0, 10**6), st.sampled_from([(5, 5), (4, 7), (20, 20)]), st.booleans())
def test_turned_features_are_those_of_the_turned_board(seed, shape, has_player):
    rng, turns = np.random.default_rng(seed), tuple(symmetries(MOVES, shape[0] == shape[1]))
    kinds = (Kinds(0, 0, (1, 2, 3)),)
    board = Board(*shape, kinds, (), "int8", 0 if has_player else None, turns)
    grid = rng.choice([0, 2, 3], (1, 1, *shape))
    grid[0, 0, *rng.integers(shape)] = 1
    for turn in turns:
        wanted = board.features(np, turn.grid(grid))
        np.testing.assert_array_equal(board.features(np, grid)[:, board.turned(turn)], wanted)
        assert [MOVES[action] for action in turn.actions] == [turn.move(*move) for move in MOVES]


def test_a_board_is_not_flipped_along_an_axis_that_no_action_points_along():
    (turn,) = symmetries([(0, 0), (0, -1), (0, 1), (0, 0)], is_square=True)
    assert (turn.flips_rows, turn.flips_columns, turn.transposes) == (False, True, False)
    assert turn.actions == (0, 2, 1, 3)
    assert not list(symmetries([(0, 1), (0, 0)], is_square=True))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_board_is_learnt_and_the_policy_is_exported(encoding):
    run = train(Coins, env_args={"encoding": encoding}, steps=4000)
    policy = dqn_cli.load(run.checkpoint)
    assert dqn_cli.evaluate(policy, Coins).mean > 0.95
    assert_exports(run, policy, Coins(encoding))


def assert_exports(run, policy, env):
    model = export(run.checkpoint, "policy.onnx")
    seen = np.array([env.reset(seed=seed)[0] for seed in range(5)])
    given = {"observation": seen.astype(model.inputs["observation"].dtype)}
    (values,) = onnxruntime.InferenceSession("policy.onnx").run(None, given)
    np.testing.assert_allclose(values, [*map(policy.q_values, seen)], atol=1e-3)


@pytest.mark.parametrize("game", [Gaps, Doubling])
def test_a_board_with_no_player_is_learnt_and_the_policy_is_exported(game):
    policy = dqn_cli.load((run := train(game, steps=6000)).checkpoint)
    assert bool(policy.spaces.items) == (game is Gaps)
    assert dqn_cli.evaluate(policy, game).mean > 0.9
    assert_exports(run, policy, game())


def test_mirroring_does_not_hide_that_a_task_is_lopsided():
    env = Coins(lopsided=True)
    policy = dqn_cli.load(
        train(lambda: Coins(lopsided=True), steps=20_000, hidden=(64, 64), search=False).checkpoint
    )
    left, right = (
        policy.q_values(env.show((2, 2), (2, 1))),
        policy.q_values(env.show((2, 2), (2, 3))),
    )
    np.testing.assert_allclose([left[3], right[1]], [0.5, 1], atol=0.15)


@pytest.mark.parametrize("game", [Coins, Gaps])
@pytest.mark.parametrize("chosen", [{}, {"engine": "torch", "frame_stack": 2}], ids=str)
def test_a_run_on_a_board_resumes_exactly(game, chosen):
    whole, half = (train(game, steps=steps, **chosen) for steps in (800, 400))
    assert_same_weights(whole, dqn_cli.train(game, resume=half.run_dir, steps=800))


def test_a_trained_network_keeps_its_reading_where_play_would_find_another():
    class Frozen(Coins):
        def step(self, action):
            return self.show(self.player, self.coin), 0.0, False, True, {}

    run = train(Coins, steps=400)
    assert board_of(Frozen()).player is None
    assert dqn_cli.evaluate(run.checkpoint, Frozen, episodes=2).mean == 0
    again = train(Frozen, steps=8, init_from=run.run_dir)
    assert dqn_cli.load(again.checkpoint).spaces == dqn_cli.load(run.checkpoint).spaces


def test_a_board_beside_other_fields_is_learnt():
    class Timed(Coins):
        def __init__(self):
            super().__init__()
            clock = spaces.Box(0, 1000, (1,))
            self.observation_space = spaces.Dict(clock=clock, map=self.observation_space)

        def show(self, player, coin):
            return {"clock": np.array([50.5 * self.time]), "map": super().show(player, coin)}

    assert dqn_cli.evaluate(train(Timed, steps=4000).checkpoint, Timed).mean > 0.95


def test_a_board_is_filmed(tmp_path):
    record(train(Coins, steps=400).checkpoint, "film.gif", Coins)
    assert (tmp_path / "film.gif").stat().st_size


def test_the_run_says_how_it_reads_a_board_and_a_preset_does_not(dqn):
    flags = "train", "--env", f"{__file__}:Coins", "--steps", 16
    assert "a 5×5 board with 2 kinds of cell, seen from the player" in dqn(*flags).stderr
    assert "board with" not in dqn(*flags, "--preset", "dqn").stderr
