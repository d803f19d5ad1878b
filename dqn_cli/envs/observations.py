"""Encode observations of any nesting as a few arrays: the form of the replay and the network."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
from gymnasium import Space, spaces

from dqn_cli.envs.boards import Board
from dqn_cli.errors import BadStep, InputError

log = logging.getLogger(__name__)

Array = Any
"""A NumPy array or a torch tensor. Code that takes either is given the library as `xp`."""

Observations = dict[str, Array]
"""Encoded observations, a row each, by field: "numbers", "indices", "image0"... and "mask"."""

MASK = "action_mask"  # its key in an observation or an info
SHORTEST_SIDE = 5  # anything narrower is a table of numbers, not a picture
LARGEST_GRID = 20  # a picture with no longer side learns faster as plain numbers


class Misfit(BadStep):
    """An observation is not of the form that its space declares."""


class Field(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class Categories(NamedTuple):
    """For each discrete value of an observation: its range, and its rows of the network's table."""

    starts: np.ndarray
    sizes: np.ndarray
    first_rows: np.ndarray


class Leaf(msgspec.Struct, frozen=True):
    """One array of an observation, and the keys that lead to it."""

    path: tuple[str | int, ...]
    kind: Literal["numbers", "indices", "image"]
    shape: tuple[int, ...]
    dtype: Literal["bool", "uint8", "int64", "float32"]
    starts: tuple[int, ...] = ()  # of indices: each one's lowest value
    sizes: tuple[int, ...] = ()  # and how many values it has
    height_axis: int | None = None  # of pictures; the width follows it, the rest are channels
    brightest: float = 1.0
    board: Board | None = None  # how to read it, if it is one

    @property
    def size(self) -> int:
        """How many numbers it adds to its field."""
        return self.board.size if self.board else math.prod(self.shape)

    @property
    def has_player(self) -> bool:
        return bool(self.board and self.board.player is not None)

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def key(self) -> str:
        """Its name as an input of a model."""
        keyed = self.path and isinstance(self.path[0], str)
        return ".".join(map(str, self.path if keyed else ("observation", *self.path)))

    @property
    def image_shape(self) -> tuple[int, int, int]:
        height, width = self.shape[self.height_axis :][:2]
        return height, width, math.prod(self.shape) // (height * width)

    def batch(self, observations: Sequence[Any]) -> np.ndarray:
        """This leaf of each observation, as rows. Axes of length 1 may come and go."""
        try:
            parts = observations
            for key in self.path:
                parts = [part[key] for part in parts]
            values = np.array(parts, self.dtype, order="C")
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            if len(observations) > 1:  # they may only differ in such axes
                return np.concatenate([self.batch([one]) for one in observations])
            raise Misfit(f"{self.name} does not fit its space: {error!r}") from None
        return self._shaped(values)

    def of_batch(self, batch: Any) -> np.ndarray:
        """The same from a `VectorEnv`'s observations, in which each leaf has its rows already."""
        try:
            for key in self.path:
                batch = batch[key]
            return self._shaped(np.array(batch, self.dtype, order="C"))
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise Misfit(f"{self.name} does not fit its space: {error!r}") from None

    def _shaped(self, values: np.ndarray) -> np.ndarray:
        if not values.ndim:
            raise Misfit(f"{self.name} is a single value, and no batch")
        if (shape := values.shape[1:]) == self.shape:
            return values
        if [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            raise Misfit(f"{self.name} has the shape {shape}, and its space says {self.shape}")
        return values.reshape(len(values), *self.shape)

    def arrange(self, xp: Any, rows: Array) -> Array:
        """Rows in the form of their field: flat, or for an image with the channels last."""
        if self.board:
            return self.board.features(xp, self.by_channel(xp, rows))
        if self.kind != "image":
            return rows if rows.ndim == 2 else rows.reshape(-1, math.prod(self.shape))
        height = 1 + (self.height_axis or 0)
        return xp.moveaxis(rows, (height, height + 1), (1, 2)).reshape(-1, *self.image_shape)

    def by_channel(self, xp: Any, rows: Array) -> Array:
        """Rows of a board as [rows, channels, height, width]."""
        (height, width, channels), axis = self.image_shape, 1 + (self.height_axis or 0)
        if axis + 2 < rows.ndim:
            rows = xp.moveaxis(rows, (axis, axis + 1), (-2, -1))
        return rows.reshape(-1, channels, height, width)


class ObservationLayout(msgspec.Struct, frozen=True, dict=True):
    leaves: tuple[Leaf, ...]

    @classmethod
    def of(
        cls,
        space: Space,
        network: str = "auto",
        is_list: Callable[[spaces.Box], bool] = lambda box: False,
    ) -> "ObservationLayout":
        """A Box for which `is_list` holds is no picture, however it looks."""
        leaves = tuple(_leaves(space, (), network, is_list))
        if not leaves:
            raise InputError(f"{space} holds nothing that a network can read. Use numbers.")
        return cls(leaves)

    def of_kind(self, kind: str) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.kind == kind]

    @property
    def outline(self) -> list[tuple]:
        """What stays the same where only bounds and number types differ."""
        return [(leaf.path, leaf.shape, leaf.starts, leaf.sizes) for leaf in self.leaves]

    def can_read(self, other: "ObservationLayout") -> bool:
        """Whether the other's observations fit this layout, with no value lost."""
        pairs = zip(other.leaves, self.leaves, strict=False)
        is_safe = all(np.can_cast(theirs.dtype, ours.dtype, "same_kind") for theirs, ours in pairs)
        return is_safe and self.outline == other.outline

    def with_boards_of(self, trained: "ObservationLayout") -> "ObservationLayout":
        """This layout, in which the arrays that were read as boards in training are so again."""
        boards = {(x.path, x.shape, x.dtype): x for x in trained.leaves if x.board}
        return ObservationLayout(
            tuple(boards.get((x.path, x.shape, x.dtype), x) for x in self.leaves)
        )

    @cached_property
    def columns(self) -> dict[Leaf, range]:
        """Where each leaf lies in the field "numbers"."""
        leaves = self.of_kind("numbers")
        ends = itertools.accumulate(leaf.size for leaf in leaves)
        return {x: range(end - x.size, end) for x, end in zip(leaves, ends, strict=True)}

    @cached_property
    def boards(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.board]

    @cached_property
    def members(self) -> dict[str, list[Leaf]]:
        """The leaves that make up each field."""
        members = {kind: self.of_kind(kind) for kind in ("numbers", "indices")}
        members |= {f"image{i}": [leaf] for i, leaf in enumerate(self.of_kind("image"))}
        return {name: leaves for name, leaves in members.items() if leaves}

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {
            name: Field(
                leaves[0].image_shape
                if leaves[0].kind == "image"
                else (sum(leaf.size for leaf in leaves),),
                np.dtype("int32")
                if name == "indices"
                else np.result_type(*((x.board or x).dtype for x in leaves)),
            )
            for name, leaves in self.members.items()
        }

    @cached_property
    def categories(self) -> Categories:
        starts = np.array([n for leaf in self.leaves for n in leaf.starts], np.int64)
        sizes = np.array([n for leaf in self.leaves for n in leaf.sizes], np.int64)
        return Categories(starts, sizes, np.cumsum(sizes) - sizes)

    def arrange(self, xp: Any, given: Any, rows_in: Callable[[Leaf, Any], Array]) -> Observations:
        """Join the leaves' rows of `given` into fields. Discrete values become table rows."""
        fields = {}
        for name, leaves in self.members.items():
            if len(leaves) == 1:
                fields[name] = leaves[0].arrange(xp, rows_in(leaves[0], given))
            else:
                parts = [leaf.arrange(xp, rows_in(leaf, given)) for leaf in leaves]
                fields[name] = xp.concatenate(parts, axis=1)
        if "indices" in fields:
            starts, _, first_rows = self.categories
            fields["indices"] = fields["indices"] + xp.asarray(first_rows - starts)
        return fields

    def encode(self, observations: Any, batched: bool = False) -> Observations:
        """Raw observations as fields, checked for values that cannot be learnt from."""
        fields = self.arrange(np, observations, Leaf.of_batch if batched else Leaf.batch)
        for name, values in fields.items():
            if name == "indices":
                _, sizes, first_rows = self.categories
                # As unsigned numbers, those below their range lie above it.
                if np.count_nonzero(outside := (values - first_rows).view(np.uint64) >= sizes):
                    raise BadStep(f"{_culprit(self.members[name], outside)} lies outside its space")
                fields[name] = values.astype(np.int32)
            elif values.dtype.kind == "f" and np.count_nonzero(np.isfinite(values)) < values.size:
                culprit = _culprit(self.members[name], ~np.isfinite(values))
                raise BadStep(f"{culprit} is NaN or infinite in float32")
            elif values.ndim > 2:
                fields[name] = np.ascontiguousarray(values)
            elif self.boards:
                fields[name] = values.astype(self.fields[name].dtype, copy=False)
        return fields


def row_count(observations: Observations) -> int:
    return len(next(iter(observations.values())))


def rows_of(observations: Observations, rows: list[int]) -> Observations:
    return {name: values.take(rows, 0) for name, values in observations.items()}


def with_rows(observations: Observations, rows: list[int], new: Observations) -> Observations:
    """A copy of `observations` in which `new` has taken the place of these rows."""
    observations = {name: values.copy() for name, values in observations.items()}
    for name, values in new.items():
        observations[name][rows] = values
    return observations


def legal_actions(observations: Observations) -> Array | None:
    """The action mask, [rows, actions]. Of a frame stack, it is the newest frame's."""
    mask = observations.get("mask")
    return mask if mask is None or mask.ndim == 2 else mask[:, -1]


def _culprit(leaves: list[Leaf], wrong: np.ndarray) -> str:
    column = int(np.argmax(wrong.reshape(len(wrong), -1).any(axis=0)))
    for leaf in leaves:
        if column < leaf.size:
            break
        column -= leaf.size
    return f"{leaf.name}[{column}]" if len(leaf.shape) == 1 else leaf.name


def _leaves(
    space: Space, path: tuple[str | int, ...], network: str, is_list: Callable[[spaces.Box], bool]
) -> Iterator[Leaf]:
    match space:
        case spaces.Dict():
            for key in sorted(space.keys(), key=str):
                yield from _leaves(space[key], (*path, key), network, is_list)
        case spaces.Tuple():
            for position, part in enumerate(space):
                yield from _leaves(part, (*path, position), network, is_list)
        case spaces.Discrete():
            yield Leaf(path, "indices", (), "int64", (int(space.start),), (int(space.n),))
        case spaces.MultiDiscrete():
            starts, sizes = (tuple(a.ravel().tolist()) for a in (space.start, space.nvec))
            yield Leaf(path, "indices", space.shape, "int64", starts, sizes)
        case spaces.MultiBinary():
            flags: Any = bool
            yield _box(spaces.Box(0, 1, space.shape, flags), path, network)
        case spaces.Box() if 0 in space.shape:
            pass
        case spaces.Box():
            yield _box(space, path, network, is_list(space))
        case _:
            name = Leaf(path, "numbers", (), "bool").name
            log.warning("Leaving out %s: a network cannot read %s.", name, type(space).__name__)


def _box(
    space: spaces.Box, path: tuple[str | int, ...], network: str, is_list: bool = False
) -> Leaf:
    shape = tuple(map(int, space.shape))
    dtype: Any = str(space.dtype) if space.dtype in (bool, np.uint8) else "float32"
    if len(shape) < 2 or is_list:
        return Leaf(path, "numbers", shape, dtype)
    # Height and width are the neighbouring axes that make a square, or else the largest area.
    axis = max(
        range(len(shape) - 1),
        key=lambda i: (shape[i] == shape[i + 1] >= SHORTEST_SIDE, shape[i] * shape[i + 1]),
    )
    sides = shape[axis : axis + 2]
    pixels = space.low.min() >= 0 and space.high.max() <= 255
    if not (network == "conv" or (min(sides) >= SHORTEST_SIDE and (pixels or len(shape) > 2))):
        return Leaf(path, "numbers", shape, dtype)
    flat = network == "mlp" or (network == "auto" and max(sides) <= LARGEST_GRID)
    bound = float(max(-float(space.low.min()), space.high.max()))
    brightest = bound if 0 < bound <= 65_535 else 1.0
    return Leaf(path, "numbers" if flat else "image", shape, dtype, (), (), axis, brightest)
