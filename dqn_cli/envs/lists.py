"""Find a list of like items among an observation's numbers, such as jobs or other vehicles."""

import itertools
import math

import msgspec
import numpy as np
from gymnasium.spaces import Box

from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.observations import Leaf, ObservationLayout
from dqn_cli.errors import InputError

FEWEST_ITEMS = 5


class ItemList(msgspec.Struct, frozen=True):
    """Which leaves make up the list. Each has one axis along the items, and gives them features."""

    length: int
    axes: tuple[tuple[int, int], ...]  # each leaf's place among the numbers' leaves, and that axis
    are_actions: bool  # whether action i chooses item i

    def columns(self, layout: ObservationLayout) -> np.ndarray:
        """[items, features]: where each feature lies in the field "numbers"."""
        leaves = layout.of_kind("numbers")
        starts = [0, *itertools.accumulate(math.prod(leaf.shape) for leaf in leaves)]
        blocks = [
            np.arange(starts[i], starts[i + 1]).reshape(leaves[i].shape).swapaxes(0, axis)
            for i, axis in self.axes
        ]
        return np.hstack([block.reshape(self.length, -1) for block in blocks])


def looks_like_a_list(box: Box, actions: ActionLayout, reading: str) -> bool:
    """Whether a matrix that might pass for a picture is rather one with a row for each action."""
    if len(box.shape) != 2 or reading != "auto":
        return len(box.shape) == 2 and reading == "list"
    rows, columns = box.shape
    return box.dtype.kind == "f" and columns != rows == actions.count >= FEWEST_ITEMS


def find_list(layout: ObservationLayout, actions: ActionLayout, reading: str) -> ItemList | None:
    """`reading` is auto, list or plain."""
    leaves = layout.of_kind("numbers")
    if reading == "plain":
        return None
    if len(actions.sizes) == 1 and (found := _along(leaves, actions.count, True, reading)):
        return found
    matrices = [leaf for leaf in leaves if len(leaf.shape) == 2]
    for leaf in sorted(matrices, key=lambda leaf: -math.prod(leaf.shape)):
        may_be = reading == "list" or leaf.height_axis is None  # or else it looks like a board
        if may_be and (found := _along(leaves, leaf.shape[0], False, reading)):
            return found
    if reading == "list":
        raise InputError("The observation holds no list: give it a Box of [items, features].")
    return None


def _along(leaves: list[Leaf], length: int, are_actions: bool, reading: str) -> ItemList | None:
    """The list of all leaves with an axis of this length, if those look like one."""
    members = {i: x for i, x in enumerate(leaves) if len(x.shape) <= 2 and length in x.shape}
    telling = [leaf for leaf in members.values() if leaf.path[-1:] != ("action_mask",)]
    if reading != "list":
        # A square is more often a board, and one vector may be as long as anything by chance.
        oblong = any(len(set(leaf.shape) - {1}) == 2 for leaf in telling)
        vectors = sum(len(leaf.shape) == 1 for leaf in telling)
        if length < FEWEST_ITEMS or not (oblong or vectors > 1):
            return None
    axes = tuple((i, leaf.shape.index(length)) for i, leaf in members.items())
    return ItemList(length, axes, are_actions) if telling else None
