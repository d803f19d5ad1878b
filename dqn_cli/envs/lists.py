"""Find a list of like items among an observation's numbers, such as jobs or other vehicles."""

import math

import msgspec
import numpy as np
from gymnasium.spaces import Box

from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.observations import MASK, Leaf, ObservationLayout
from dqn_cli.errors import InputError

FEWEST_ITEMS = 5


class ItemList(msgspec.Struct, frozen=True):
    """Which leaves make up the list. Each has one axis along the items, and gives them features."""

    length: int
    axes: tuple[tuple[int, int], ...]  # each leaf's place among the numbers' leaves, and that axis
    are_actions: bool  # whether action i chooses item i
    patches: bool = False  # whether the items are the cells of a board, with their neighbours

    def columns(self, layout: ObservationLayout) -> np.ndarray:
        """[items, features]: where each feature lies in the field "numbers"."""
        leaves, blocks = layout.of_kind("numbers"), []
        for place, axis in self.axes:
            columns = np.array(layout.columns[leaf := leaves[place]])
            if leaf.board:
                blocks.append(columns[leaf.board.patches()])
            else:
                blocks.append(
                    columns.reshape(leaf.shape).swapaxes(0, axis).reshape(self.length, -1)
                )
        return np.hstack(blocks)


def looks_like_a_list(box: Box, actions: ActionLayout, reading: str) -> bool:
    """Whether a matrix that might pass for a picture is rather one with a row for each action."""
    if len(box.shape) != 2 or reading != "auto":
        return len(box.shape) == 2 and reading == "list"
    rows, columns = box.shape
    return box.dtype.kind == "f" and columns != rows == actions.count >= FEWEST_ITEMS


def find_list(layout: ObservationLayout, actions: ActionLayout, reading: str) -> ItemList | None:
    """The largest list, or with `reading` list the rows of the largest matrix. plain finds none."""
    if reading == "plain":
        return None
    leaves = layout.of_kind("numbers")
    count = actions.count if len(actions.sizes) == 1 else None
    for place, leaf in enumerate(leaves):
        if count and leaf.board and leaf.board.chosen_by(count) == "cells":
            return ItemList(count, ((place, 0),), True, True)  # which makes a convolution
    matrices = [leaf for leaf in leaves if len(leaf.shape) == 2 and not leaf.board]
    if reading == "list" and matrices:
        lengths = [max(matrices, key=lambda leaf: math.prod(leaf.shape)).shape[0]]
    else:
        lengths = [length for leaf in matrices if (length := _items_in(leaf, count))]
        # One vector may be as long as anything by chance, and a mask always is.
        vectors = [x for x in leaves if x.shape == (count,) and x.path[-1:] != (MASK,)]
        if count and len(vectors) > (reading != "list"):
            lengths.append(count)
        lengths = [length for length in lengths if length >= FEWEST_ITEMS or reading == "list"]
    if not lengths and reading == "list":
        raise InputError("The observation holds no list: give it a Box of [items, features].")
    found = [_along(leaves, length, length == count) for length in lengths]
    return max(found, key=lambda items: items.columns(layout).size, default=None)


def _items_in(matrix: Leaf, actions: int | None) -> int | None:
    """How long a list this matrix seems to be. Its items are its rows, or its many columns."""
    rows, columns = matrix.shape
    if rows == columns:  # more often a board
        return None
    if actions in (rows, max(rows, columns)):
        return actions
    return rows if matrix.height_axis is None else None


def _along(leaves: list[Leaf], length: int, are_actions: bool) -> ItemList:
    """The list of all leaves that have an axis of this length."""
    members = {
        i: x
        for i, x in enumerate(leaves)
        if len(x.shape) <= 2 and length in x.shape and not x.board
    }
    axes = tuple((i, leaf.shape.index(length)) for i, leaf in members.items())
    return ItemList(length, axes, are_actions)
