"""Read a board as planes, and show them as the player sees them.

A plane says of each cell whether it holds one kind of thing, or how much of something. Seen from
the player's cell, "food to the left" is the same input all over the board, so it is learnt once.
Whatever takes `xp` is array code, for NumPy or torch.
"""

from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np

from dqn_cli.envs.symmetry import Symmetry

Array = Any
Along = Literal["cells", "rows", "columns"]

LARGEST_VIEW = 800  # numbers; on a larger board, the view merges the cells that are far away
SHORT_REACH = 3  # of that view
PATCH_REACH = 2


class Kinds(msgspec.Struct, frozen=True):
    """A channel with a plane for each of a few values, and none for the usual one.

    A value that turns up later goes into the first plane, as a number beyond ±2 of its own.
    """

    channel: int
    usual: float
    values: tuple[float, ...]


class Amount(msgspec.Struct, frozen=True):
    """A channel that is one plane of numbers, by a logarithm so that none is ever too large."""

    channel: int
    unit: float


class Board(msgspec.Struct, frozen=True, dict=True):
    """Its features show every cell whoever the player is, so a wrong guess hides nothing."""

    height: int
    width: int
    kinds: tuple[Kinds, ...]
    amounts: tuple[Amount, ...]  # their planes follow those of the kinds
    dtype: Literal["bool", "int8", "float32"]  # of the features
    player: int | None = None  # the plane whose one cell the actions move
    symmetries: tuple[Symmetry, ...] = ()
    is_sparse: bool = False  # whether nearly all of its cells are empty

    @cached_property
    def kind_count(self) -> int:
        return sum(len(kinds.values) for kinds in self.kinds)

    @property
    def plane_count(self) -> int:
        return self.kind_count + len(self.amounts)

    def chosen_by(self, actions: int) -> Along | None:
        """What so many actions would choose among, if there is no player for them to move."""
        counts: dict[Along, int] = {
            "cells": self.height * self.width,
            "columns": self.width,
            "rows": self.height,
        }
        return next((x for x, n in counts.items() if n == actions and self.player is None), None)

    @cached_property
    def size(self) -> int:
        shape = 1, len(self.kinds) + len(self.amounts), self.height, self.width
        return self.features(np, np.zeros(shape, np.float32)).shape[1]

    def features(self, xp: Any, cells: Array) -> Array:
        """From [rows, channels, height, width] to [rows, features], in float32."""
        parts = self._parts(xp, self.planes(xp, cells))
        # One 0 stands for all that is off the board, and the others for the symmetries' flags.
        zeros = xp.zeros((cells.shape[0], 1 + len(self.symmetries)), dtype=xp.float32)
        return xp.concatenate([*(x.reshape(x.shape[0], -1) for x in parts), zeros], axis=1)

    def turned(self, symmetry: Symmetry) -> np.ndarray:
        """For each feature of the turned board, which one of the board's own it is."""
        blocks, start = [], 0
        for part in self._parts(np, np.zeros((1, self.plane_count, self.height, self.width), "f4")):
            blocks.append(symmetry.grid(start + np.arange(part.size).reshape(part.shape)).ravel())
            start += part.size
        if symmetry.transposes and self.player is not None:  # its row becomes its column
            blocks[-2:] = blocks[-1], blocks[-2]
        return np.concatenate([*blocks, np.arange(start, self.size)])

    def planes(self, xp: Any, cells: Array) -> Array:
        """[rows, planes, height, width]"""
        cells = xp.asarray(cells, dtype=xp.float32).reshape(*cells.shape[:2], -1)
        planes = [self._kind_planes(xp, cells)] if self.kinds else []
        planes += [_logarithmic(xp, cells[:, x.channel, None] / x.unit) for x in self.amounts]
        joined = planes[0] if len(planes) == 1 else xp.concatenate(planes, axis=1)
        return joined.reshape(-1, self.plane_count, self.height, self.width)

    def patches(self) -> np.ndarray:
        """[cells, features]: which features surround each cell."""
        shape, side = (self.plane_count, self.height, self.width), 2 * PATCH_REACH + 1
        off_the_board = self.size - 1 - len(self.symmetries)
        margins = (0, 0), (PATCH_REACH, PATCH_REACH), (PATCH_REACH, PATCH_REACH)
        places = np.arange(np.prod(shape)).reshape(shape)
        places = np.pad(places, margins, constant_values=off_the_board)
        patches = np.lib.stride_tricks.sliding_window_view(places, (self.plane_count, side, side))
        return patches.reshape(self.height * self.width, -1)

    def _parts(self, xp: Any, planes: Array) -> list[Array]:
        return self._contrasts(xp, planes) if self.player is None else self._view(xp, planes)

    def _kind_planes(self, xp: Any, cells: Array) -> Array:
        channels, values, usual, owns, leads = map(xp.asarray, self._kind_tables)
        planes = xp.asarray(cells[:, channels] == values, dtype=xp.float32)
        if self.dtype == "bool":
            return planes
        unusual = (cells - usual) * (1 - owns @ planes)
        return planes + leads @ (2 * xp.sign(unusual) + _logarithmic(xp, unusual))

    @cached_property
    def _kind_tables(self) -> tuple[np.ndarray, ...]:
        """Each plane's channel and value, each channel's usual value, and which are whose."""
        channels = np.array([kinds.channel for kinds in self.kinds for _ in kinds.values])
        values = np.array([[value] for kinds in self.kinds for value in kinds.values], np.float32)
        usual = np.zeros((len(self.kinds) + len(self.amounts), 1), np.float32)
        for kinds in self.kinds:
            usual[kinds.channel] = kinds.usual
        owns = (np.arange(len(usual))[:, None] == channels).astype(np.float32)
        return channels, values, usual, owns, (owns * (owns.cumsum(axis=1) == 1)).T.copy()

    def _contrasts(self, xp: Any, planes: Array) -> list[Array]:
        """The planes, and how each amount compares with its neighbours."""
        flags = []
        if self.amounts:
            x = planes[:, self.kind_count :]
            flags.append(x == 0)
            for a, b in (x[:, :, 1:], x[:, :, :-1]), (x[..., 1:], x[..., :-1]):
                flags += [a < b, (a == b) & (a != 0), a > b]
        return [planes, *(xp.asarray(each, dtype=xp.float32) for each in flags)]

    def _view(self, xp: Any, planes: Array) -> list[Array]:
        """The other planes with the player in the middle, and the player's row and column."""
        own = planes[:, self.player]
        flat = own.reshape(own.shape[0], -1)
        cell = xp.where(flat == 1, 2.0, abs(flat).clip(0, 1)).argmax(1)
        others = planes[:, [i for i in range(self.plane_count) if i != self.player] or [0]]
        # Whatever else is in the player's plane moves to the next one, below 0.
        strays = xp.where(xp.arange(flat.shape[1]) == cell[:, None], 0.0, flat).reshape(own.shape)
        others = xp.concatenate([others[:, :1] - 2 * strays[:, None], others[:, 1:]], axis=1)
        by_row, by_column = map(xp.asarray, self._shifts)
        rows, columns = by_row[cell // self.width], by_column[cell % self.width].swapaxes(1, 2)
        view = rows[:, None] @ others @ columns[:, None]
        place = own.sum(axis=2, keepdims=True), own.sum(axis=1, keepdims=True)
        return [view, *place] if self._sees_all else [view.clip(-1, 1), others, *place]

    @cached_property
    def _sees_all(self) -> bool:
        whole_view = (2 * self.height - 1) * (2 * self.width - 1) * max(1, self.plane_count - 1)
        return whole_view <= LARGEST_VIEW

    @cached_property
    def _shifts(self) -> list[np.ndarray]:
        """For each axis, [the player's place, a place in the view, a place on the board]."""
        shifts = []
        for side in self.height, self.width:
            reach, places = side - 1 if self._sees_all else SHORT_REACH, np.arange(side)
            offsets = (places - places[:, None]).clip(-reach, reach)
            shifts.append((offsets[:, None] == np.arange(-reach, reach + 1)[:, None]).astype("f4"))
        return shifts


def _logarithmic(xp: Any, x: Array) -> Array:
    """Straight near 0, and a logarithm of the size beyond 1."""
    return xp.sign(x) * xp.log(1 + abs(x))
