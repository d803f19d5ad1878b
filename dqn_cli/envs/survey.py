"""From a little random play, tell a board from other numbers and find what it holds."""

import collections
import itertools
import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from msgspec.structs import replace

from dqn_cli.envs.boards import Amount, Board, Kinds
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import MASK, Leaf, ObservationLayout
from dqn_cli.envs.random_play import Play
from dqn_cli.envs.symmetry import symmetries

SHORTEST_SIDE, LONGEST_SIDE, NARROWEST = 3, 48, 3  # the last is one side over the other
MOST_KINDS = 16  # in one channel
MOST_STONES = 4  # the empty cell among them
LARGEST_BOARD = 10_000  # cells in all planes
SPARSE = 0.02  # the share of the cells in all planes that hold something
ALONE = 0.9  # the share of the steps at which the player is on the board, once
MOVING = 0.15  # the share of its steps at which an action that moves the player does


class Sample(NamedTuple):
    cells: np.ndarray  # [steps, *shape] of one leaf
    actions: np.ndarray  # [steps, parts]: what led to each, or -1 at an episode's start
    action_count: int  # or 0 for actions in parts


class Player(NamedTuple):
    plane: int
    moves: np.ndarray  # [steps, 2]: the signs of its steps down and right
    actions: np.ndarray  # those that were taken


class Declared(NamedTuple):
    """What its space says of an array."""

    high: float
    values: range  # all that it may hold, if they are few


def with_boards(space: gym.Space, play: Play, spaces: Spaces, insist: bool) -> ObservationLayout:
    """The layout in which each array that is a board is read as one. `insist` takes any grid."""
    leaves = list(spaces.observations.leaves)
    if grids := [i for i, leaf in enumerate(leaves) if _height_axes(leaf, insist)]:
        plain = ObservationLayout(tuple(_as_numbers(leaves[i]) for i in grids))
        steps = list(play(replace(spaces, observations=plain)))
        if not steps:
            return spaces.observations
        numbers = np.array([step.seen["numbers"][0] for step in steps])
        actions = np.array([step.action for step in steps])
        count = 0 if spaces.actions.in_parts else spaces.actions.count
        for i, (leaf, columns) in zip(grids, plain.columns.items(), strict=True):
            cells = numbers[:, columns].reshape(-1, *leaf.shape).astype(np.float32)
            sample = Sample(cells, actions, count)
            declared = _declared(space, leaf)
            found = _as_board(leaf, sample, declared, insist)
            is_other = _is_picture(leaves[i]) or _is_list(sample)
            if found and (insist or found.has_player or not is_other):
                leaves[i] = found
    return ObservationLayout(tuple(leaves))


def _is_picture(leaf: Leaf) -> bool:
    return leaf.kind == "image" and leaf.brightest == 255


def _is_list(sample: Sample) -> bool:
    """Whether it has a line for each action, and more values than a game has stones."""
    shape = sample.cells.shape[1:]
    has_lines = len(shape) == len(set(shape)) == 2 and sample.action_count in (shape[0], max(shape))
    return has_lines and len(np.unique(sample.cells)) > MOST_STONES


def _as_numbers(leaf: Leaf) -> Leaf:
    return Leaf(leaf.path, "numbers", leaf.shape, leaf.dtype)


def _height_axes(leaf: Leaf, insist: bool) -> list[int]:
    """The axes that may be a board's height, with its width next: a square, or the most area."""
    is_photo = _is_picture(leaf) and leaf.image_shape[2] in (3, 4)
    if leaf.path[-1:] == (MASK,) or (is_photo and not insist):
        return []
    sides = {i: sorted(leaf.shape[i : i + 2]) for i in range(len(leaf.shape) - 1)}
    fitting = [
        i
        for i, (short, long) in sides.items()
        if insist or (short >= SHORTEST_SIDE and long <= min(LONGEST_SIDE, NARROWEST * short))
    ]
    ranks = {i: (sides[i][0] == sides[i][1], math.prod(sides[i])) for i in fitting}
    return [i for i in fitting if ranks[i] == max(ranks.values())]


def _declared(space: Any, leaf: Leaf) -> Declared:
    for key in leaf.path:
        space = space[key]
    if isinstance(space, gym.spaces.MultiDiscrete):
        low, high = space.start.min(), (space.start + space.nvec).max() - 1
    elif isinstance(space, gym.spaces.Box):
        low, high = space.low.min(), space.high.max()
    else:
        low, high = 0, 1
    few = space.dtype.kind != "f" and int(high) - int(low) < MOST_KINDS
    return Declared(float(high), range(int(low), int(high) + 1) if few else range(0))


def _as_board(leaf: Leaf, sample: Sample, declared: Declared, insist: bool) -> Leaf | None:
    """Of the ways to lay out its axes, the first that has a player, or else the first."""
    readings = []
    for axis in _height_axes(leaf, insist):
        cells = replace(leaf, height_axis=axis).by_channel(np, sample.cells)
        board = _read_channels(cells, declared, leaf.dtype == "bool")
        has_kinds = any(1 < len(np.unique(each)) <= MOST_KINDS for each in cells.swapaxes(0, 1))
        if insist or (has_kinds and board.plane_count * cells[0, 0].size <= LARGEST_BOARD):
            planes = board.planes(np, cells)
            board = replace(board, is_sparse=not board.amounts and bool(planes.mean() < SPARSE))
            board = _with_actions(board, planes, sample)
            if board.player is None and board.chosen_by(sample.action_count) != "cells":
                counted = _read_channels(cells, declared, leaf.dtype == "bool", may_count=True)
                board = counted if counted.amounts else board
            readings.append(replace(leaf, height_axis=axis, board=board))
    return max(readings, key=lambda leaf: leaf.has_player, default=None)


def _read_channels(
    cells: np.ndarray, declared: Declared, flags: bool, may_count: bool = False
) -> Board:
    """Codes may run on from 0 just as counts do, so only `may_count` takes such a run for one."""
    kinds, amounts = [], []
    for channel in range(cells.shape[1]):
        seen, counts = np.unique(cells[:, channel], return_counts=True)
        usual = 0.0 if flags else float(seen[counts.argmax()])
        others = sorted({*seen.tolist(), *map(float, declared.values)} - {usual})
        if _multiplies(seen):
            amounts.append(Amount(channel, float(seen[seen > 0].min())))
        elif 0 < len(others) < MOST_KINDS and not (may_count and _counts_up(seen, declared)):
            kinds.append(Kinds(channel, usual, tuple(others)))
        else:
            amounts.append(Amount(channel, float(abs(seen).max()) / 2 or 1))
    dtype: Any = "bool" if flags else "int8" if declared.values and not amounts else "float32"
    return Board(cells.shape[2], cells.shape[3], tuple(kinds), tuple(amounts), dtype)


def _counts_up(values: np.ndarray, declared: Declared) -> bool:
    """Whether these are a long run of whole numbers, which may yet go on."""
    return len(values) >= 6 and bool((np.diff(values) == 1).all()) and values[-1] < declared.high


def _multiplies(values: np.ndarray) -> bool:
    """Whether each of these is half again the one before or more, which codes for kinds are not."""
    sizes = values[values > 0]
    return len(sizes) >= 5 and values[0] >= 0 and bool((sizes[1:] >= 1.5 * sizes[:-1]).all())


def _with_actions(board: Board, planes: np.ndarray, sample: Sample) -> Board:
    """Find what the actions do on the board: move a player, or choose a place."""
    places: list[tuple[float, float]] = []
    if player := _find_player(planes, sample.actions):
        board = replace(board, player=player.plane)
        places = [
            _usual_move(player.moves[player.actions[:, 0] == a]) for a in range(sample.action_count)
        ]
    elif (along := board.chosen_by(sample.action_count)) and not board.amounts:
        rows = np.arange(board.height) - (board.height - 1) / 2 if along != "columns" else [0.0]
        columns = np.arange(board.width) - (board.width - 1) / 2 if along != "rows" else [0.0]
        places = list(itertools.product(rows, columns))
    return replace(board, symmetries=tuple(symmetries(places, board.height == board.width)))


def _find_player(planes: np.ndarray, actions: np.ndarray) -> Player | None:
    """The plane that has one cell, and whose moves depend the most on the action."""
    surest, player = 0.0, None
    for plane in range(planes.shape[1]):
        flat = planes[:, plane].reshape(len(planes), -1)
        alone = (np.count_nonzero(flat, axis=1) == 1) & (flat.max(axis=1) > 0)
        followed = alone[1:] & alone[:-1] & (actions[1:, 0] >= 0)
        if alone.mean() >= ALONE and followed.any():
            places = np.stack(np.divmod(flat.argmax(axis=1), planes.shape[3]), axis=1)
            moves, taken = np.sign(np.diff(places, axis=0)[followed]), actions[1:][followed]
            if (evidence := max(_dependence(moves @ [3, 1], part) for part in taken.T)) > surest:
                surest, player = evidence, Player(plane, moves, taken)
    return player


def _usual_move(moves: np.ndarray) -> tuple[float, float]:
    """A wall may often be in the way, so a move need not be the commonest outcome."""
    counts = collections.Counter(map(tuple, moves[moves.any(axis=1)].tolist()))
    return next((move for move, n in counts.most_common(1) if n > MOVING * len(moves)), (0, 0))


def _dependence(a: np.ndarray, b: np.ndarray) -> float:
    """By how much Pearson's χ² exceeds what chance could give."""
    rows, columns = (np.unique(x, return_inverse=True)[1] for x in (a, b))
    table = np.zeros((rows.max() + 1, columns.max() + 1))
    np.add.at(table, (rows, columns), 1)
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / len(a)
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    return float(((table - expected) ** 2 / expected).sum()) - (2 * freedom + 20)
