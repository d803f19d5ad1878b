"""Number an action space's actions for the network, and turn its choice back into an action.

An action has parts, such as the entries of a MultiDiscrete. Learnt jointly, the network has an
output for each combination of their values, and a choice is the number of one output. Learnt in
parts, it has an output for each value of each part, and a choice lists one output for each part.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np
from gymnasium import Space, spaces
from msgspec.structs import replace

from dqn_cli.envs.observations import Observations, row_count
from dqn_cli.errors import BadStep, InputError

MAX_COMBINATIONS = 4096
MAX_OUTPUTS = 100_000
FEW_COMBINATIONS = 100  # so many are quick to learn jointly, which also suits parts that interact

Choice = Any
"""An output's number or, for actions in parts, a list of them."""

Dtype = Literal[
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64",
]  # fmt: skip


class Form(msgspec.Struct, frozen=True):
    """How the values of the parts, in their order, make up what `env.step` takes."""

    shape: tuple[int, ...] | None = None  # None: a plain integer
    dtype: Dtype = "int64"
    members: tuple["Form", ...] = ()  # of a Tuple or a Dict
    keys: tuple[str | int, ...] | None = None  # of a Dict

    def build(self, values: Iterator[int | float]) -> Any:
        if self.members:
            return self._nested([member.build(values) for member in self.members])
        if self.shape is None:
            return next(values)
        return np.fromiter(values, self.dtype, math.prod(self.shape)).reshape(self.shape)

    def build_batch(self, columns: Iterator[np.ndarray]) -> Any:
        """What a `VectorEnv` takes, from each part's values for all copies."""
        if self.members:
            return self._nested([member.build_batch(columns) for member in self.members])
        own = [*itertools.islice(columns, math.prod(self.shape or ()))]
        return np.stack(own, axis=1).astype(self.dtype).reshape(-1, *self.shape or ())

    def columns(self, batch: Any) -> list[np.ndarray]:
        """The reverse of `build_batch`."""
        if self.members:
            given = [batch[key] for key in self.keys or range(len(self.members))]
            return [*itertools.chain(*map(Form.columns, self.members, given))]
        return [*np.asarray(batch, float).reshape(len(batch), math.prod(self.shape or ())).T]

    def _nested(self, members: list[Any]) -> Any:
        return tuple(members) if self.keys is None else dict(zip(self.keys, members, strict=True))


class ActionLayout(Form, frozen=True, kw_only=True, dict=True):
    choices: tuple[tuple[int | float, ...], ...]  # the values of each part
    in_parts: bool = False

    @classmethod
    def of(
        cls, space: Space, discretize: int | None = None, reading: str = "joint"
    ) -> "ActionLayout":
        """`reading` is joint, parts or auto."""
        choices: list[tuple[int | float, ...]] = []
        form = _form(space, discretize, choices)
        count = math.prod(map(len, choices))
        many = reading == "parts" or (reading == "auto" and count > FEW_COMBINATIONS)
        if len(choices) > 1 and not many and count > MAX_COMBINATIONS:
            raise InputError(
                f"{space} has more than {MAX_COMBINATIONS:,} combinations of actions, too many to "
                "learn jointly. Use --read-actions parts, with a scalar or a quantile head."
            )
        in_parts = many and len(choices) > 1
        return cls(**msgspec.structs.asdict(form), choices=tuple(choices), in_parts=in_parts)

    @cached_property
    def sizes(self) -> list[int]:
        return [len(values) for values in self.choices]

    @cached_property
    def count(self) -> int:
        """Of the combinations, in which the last part varies fastest."""
        return math.prod(self.sizes)

    @cached_property
    def spans(self) -> list[range]:
        """The network's outputs, split into the ranges from each of which a choice takes one."""
        ends = [0, *itertools.accumulate(self.sizes)] if self.in_parts else [0, self.count]
        return [range(*pair) for pair in itertools.pairwise(ends)]

    @property
    def outputs(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def shown(self) -> "ActionLayout":
        """The layout of the Q-values and masks that users see: joint wherever that is possible."""
        return replace(self, in_parts=False) if self.count <= MAX_COMBINATIONS else self

    def outputs_of_shown(self) -> np.ndarray | None:
        """[combinations, parts]: the outputs behind each entry of `shown`, unless they are one."""
        if self.in_parts == self.shown.in_parts:
            return None
        return np.array(list(itertools.product(*self.spans)))

    def decoder(self) -> Callable[[Choice], Any]:
        """A function from a choice to what `env.step` accepts."""
        if self.in_parts:
            values = list(itertools.chain(*self.choices))
            return lambda outputs: self.build(map(values.__getitem__, outputs))
        if self.shape is None and not self.members:
            return self.choices[0].__getitem__
        combinations = list(itertools.product(*self.choices))
        return lambda number: self.build(iter(combinations[number]))

    def batch_decoder(self) -> Callable[[list[Choice]], Any]:
        """A function from a choice for each copy to what a `VectorEnv` accepts."""
        if self.shape is None and not self.members:
            return np.array(self.choices[0]).take
        listed = itertools.chain if self.in_parts else itertools.product
        table = np.array([*listed(*self.choices)])
        return lambda choices: self.build_batch(iter(table[choices].T))

    def encode(self, batch: Any) -> np.ndarray:
        """The choice behind each action of a batch. A continuous part takes its nearest value."""
        try:
            columns, places = self.columns(batch), []
        except (LookupError, TypeError, ValueError):
            raise BadStep("the actions are not of the form that their space declares") from None
        for given, values in zip(columns, map(np.array, self.choices), strict=True):
            places.append(np.searchsorted((values[1:] + values[:-1]) / 2, given))
            fits = np.isfinite(given) if values.dtype.kind == "f" else values[places[-1]] == given
            if not fits.all():
                step = fits.argmin()
                raise BadStep(f"the action of step {step:,} has {given[step]:g}, outside its space")
        if self.in_parts:
            return np.transpose(places) + [span.start for span in self.spans]
        return np.asarray(np.ravel_multi_index(places, self.sizes))

    def highest(self, scores: np.ndarray) -> list[Choice]:
        """For each row, the choice with the highest scores. Of a mask, its first legal action."""
        best = [span.start + scores[:, span.start : span.stop].argmax(1) for span in self.spans]
        return (np.transpose(best) if self.in_parts else best[0]).tolist()

    def at_random(self, rng: np.random.Generator, observations: Observations) -> list[Choice]:
        """A legal action for each row, all with the same odds."""
        odds = 1 + rng.random((row_count(observations), self.outputs))
        return self.highest(odds * observations.get("mask", 1))

    def is_possible(self, legal: np.ndarray) -> Any:
        """For masks along the last axis, whether they allow any action."""
        if not self.in_parts:
            return legal.any(axis=-1)
        starts = [span.start for span in self.spans]
        return np.logical_or.reduceat(legal, starts, axis=-1).all(axis=-1)

    def masks_combinations(self, mask: Any) -> bool:
        """Whether this mask has a flag for each combination, which parts could not follow."""
        return mask is not None and sum(self.sizes) != self._flags(mask).size == self.count

    def legal(self, mask: Any) -> np.ndarray:
        """A flag for each output, from a mask over the combinations or over each part's values."""
        if mask is None:
            return np.ones(self.outputs, bool)
        flags, sizes = self._flags(mask), self.sizes
        if len(sizes) > 1 and flags.size == sum(sizes) and not self.in_parts:
            parts = np.split(flags, np.cumsum(sizes)[:-1])
            return np.all(np.meshgrid(*parts, indexing="ij"), axis=0).ravel()
        if flags.size != self.outputs:
            needs = f"{self.outputs}, one for each action"
            by_part = f"{sum(sizes)}, one for each value of each part"
            if len(sizes) > 1:
                needs = by_part if self.in_parts else f"{needs}, or {by_part}"
            raise InputError(f"The action mask has {flags.size} entries. It needs {needs}.")
        return flags

    def legal_rows(self, masks: Sequence[Any]) -> np.ndarray:
        """`legal` for each mask, in one call where they are plain."""
        if len(self.choices) == 1 or self.in_parts:
            filled = [np.ones(self.outputs, bool) if mask is None else mask for mask in masks]
            with contextlib.suppress(ValueError):
                if (flags := np.array(filled, bool)).shape[1:] == (self.outputs,):
                    return flags
        return np.array([self.legal(mask) for mask in masks])

    def masks_of_batch(self, masks: Any) -> list[Any]:
        """Each copy's mask. Those that are nested like the space have their rows innermost."""
        if isinstance(masks, dict):
            rows = zip(*map(self.masks_of_batch, masks.values()), strict=True)
            return [dict(zip(masks, row, strict=True)) for row in rows]
        # A tuple may also hold a mask for each copy, as `VectorEnv.call` gives them.
        if isinstance(masks, tuple) and masks and getattr(masks[0], "ndim", 0) > 1:
            return list(zip(*map(self.masks_of_batch, masks), strict=True))
        return list(masks)

    def _flags(self, mask: Any) -> np.ndarray:
        try:
            return _flatten(mask, self)
        except (LookupError, ValueError):
            raise InputError("The action mask must be an array of flags, one an action.") from None


def _flatten(mask: Any, form: Form) -> np.ndarray:
    """A mask may be nested like its space, as Gymnasium's `sample` takes it."""
    if isinstance(mask, dict):
        mask = [mask[key] for key in form.keys or ()]
    if isinstance(mask, tuple | list) and not np.isscalar(mask[0]):
        members = form.members if len(form.members) == len(mask) else [Form()] * len(mask)
        return np.concatenate(list(map(_flatten, mask, members)))
    return np.array(mask, bool).ravel()


def _form(space: Space, discretize: int | None, choices: list[tuple[int | float, ...]]) -> Form:
    """The space's form. The values of its parts are added to `choices`."""
    if isinstance(space, spaces.Tuple | spaces.Dict) and len(space):
        keys = tuple(space.keys()) if isinstance(space, spaces.Dict) else None
        members = space.values() if isinstance(space, spaces.Dict) else space
        return Form(members=tuple(_form(each, discretize, choices) for each in members), keys=keys)
    if isinstance(space, spaces.Discrete):
        low, high = np.array(space.start), np.array(space.start + space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + space.nvec - 1
    elif isinstance(space, spaces.MultiBinary):
        low, high = np.zeros(space.shape, int), np.ones(space.shape, int)
    elif isinstance(space, spaces.Box) and space.is_bounded():
        low, high = space.low, space.high
    else:
        raise InputError(
            f"DQN cannot choose among the actions of {space}. Use Discrete, MultiDiscrete, "
            "MultiBinary, a bounded Box with --discretize N, or a Tuple or Dict of those."
        )
    continuous = low.dtype.kind == "f"
    if continuous and not discretize:
        raise InputError(
            f"The actions are continuous, {space}, and DQN needs discrete ones. "
            "Add --discretize N for N values of each, such as --discretize 5."
        )
    bounds = list(zip(low.ravel().tolist(), high.ravel().tolist(), strict=True))
    sizes: list[Any] = [discretize if continuous and a < b else int(b - a) + 1 for a, b in bounds]
    if sum(sizes) + sum(map(len, choices)) > MAX_OUTPUTS:
        raise InputError(f"{space} has too many actions. The limit is {MAX_OUTPUTS:,} values.")
    for (a, b), size in zip(bounds, sizes, strict=True):
        values = np.linspace(a, b, size).tolist() if continuous else range(int(a), int(b) + 1)
        choices.append(tuple(values))
    dtype: Any = str(space.dtype)
    return Form() if isinstance(space, spaces.Discrete) else Form(low.shape, dtype)
