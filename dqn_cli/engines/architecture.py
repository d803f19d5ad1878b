"""The shape of a Q-network, and its named weights, which every engine reads and writes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from dqn_cli.engines.kernels import ITEM_WIDTH
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.memory import Memory
from dqn_cli.envs.observations import Array, ObservationLayout
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings
from dqn_cli.settings.schema import BUILT_IN_NETWORKS
from dqn_cli.usercode import Name

Weights = dict[str, np.ndarray]

MAX_WEIGHTS = 200_000_000
NOISE_SCALE = 0.5  # of a noisy layer's first spreads
NOISY_ROWS = 5000  # the compiled engine copies a noisy network's table for each pass
SHORT_LIST = 10  # items; so few may match the number of actions by chance


class OutputMap(NamedTuple):
    """A linear change to each action's atoms: they become `atoms @ mix + offset`."""

    mix: np.ndarray
    offset: np.ndarray
    noise: float = 1  # the factor for a noisy layer's noise


class Items(NamedTuple):
    """A list among the numbers, whose items go through shared layers (Zaheer et al. 2017).

    One layer encodes each item. The mean and the maximum of those codes join the context in the
    fully connected layers. If the items are the actions, those layers give the state's value and a
    summary, from which and from its own code a second shared layer scores each item.
    """

    columns: np.ndarray  # [items, features] of the numbers
    context: np.ndarray  # the columns that the fully connected layers read directly
    are_actions: bool

    @property
    def place_scale(self) -> float:
        """Each place in the list has a bias of its own, which counts less the more there are."""
        return min(1.0, (SHORT_LIST / 2 / len(self.columns)) ** 2)


class Architecture(msgspec.Struct, frozen=True):
    """Numbers and image features enter the first layer; each index adds a row of a table to it."""

    numbers: int
    lookups: int
    table_rows: int
    images: dict[str, tuple[int, int, int]]  # channels, height, width
    brightest: dict[str, float]
    frame_stack: int
    hidden: tuple[int, ...]
    actions: int  # outputs, each with its atoms
    parts: tuple[int, ...] = ()  # how many of them belong to each part, for actions in parts
    items: Items | None = None
    boards: tuple[range, ...] = ()  # the columns, in one frame, of those that come ready scaled
    convolutions: str = "light"
    normalizes_images: bool = False
    atoms: int = 1
    layer_norm: bool = False
    dueling: bool = False
    noisy: bool = False
    clip_inputs: bool = False
    log_scales: bool = False  # whether a number with a `knee` above 0 is read by its logarithm
    factory: Name | None = None  # what makes the user's own module
    # What that module reads, if it gives the Q-values. Our one layer then only scales its atoms.
    own_inputs: ObservationLayout | None = None
    memory: Memory | None = None  # what makes the last of the numbers

    @classmethod
    def of(cls, spaces: Spaces, settings: Settings) -> "Architecture":
        memory = Memory(spaces) if settings.memory else None
        spaces = memory.spaces if memory else spaces
        observations, depth = spaces.observations, settings.frame_stack
        pictures = {n: m[0] for n, m in observations.members.items() if n.startswith("image")}
        numbers = observations.fields.get("numbers")
        sizes = observations.categories.sizes
        architecture = cls(
            numbers=depth * numbers.shape[0] if numbers else 0,
            lookups=depth * len(sizes),
            table_rows=depth * int(sizes.sum()),
            images={n: (depth * p.image_shape[2], *p.image_shape[:2]) for n, p in pictures.items()},
            brightest={name: picture.brightest for name, picture in pictures.items()},
            frame_stack=depth,
            hidden=settings.hidden,
            actions=spaces.actions.outputs,
            parts=tuple(spaces.actions.sizes) if spaces.actions.in_parts else (),
            items=_items(spaces, depth),
            boards=_ready_scaled(spaces),
            convolutions=settings.convolutions,
            # The user's own module is promised pixels from 0 to 1.
            normalizes_images=settings.normalize_observations
            and settings.normalize_images
            and not own_network(settings.network),
            atoms=settings.atoms_per_action,
            layer_norm=settings.layer_norm,
            dueling=settings.dueling,
            noisy=settings.noisy,
            clip_inputs=settings.normalize_observations,
            log_scales=settings.normalize_observations and settings.log_scales and bool(numbers),
            factory=own_network(settings.network),
            memory=memory,
        )
        if settings.network_gives_values:
            unused: dict[str, Any] = {"lookups": 0, "table_rows": 0, "hidden": ()}
            architecture = replace(architecture, own_inputs=observations, **unused)
        if architecture.size > MAX_WEIGHTS:
            raise InputError(
                f"The network would have {architecture.size:,} weights, and the limit is "
                f"{MAX_WEIGHTS:,}. Use a smaller --hidden, or split a huge Discrete space into "
                "a MultiDiscrete one."
            )
        return architecture

    @property
    def widths(self) -> tuple[int, ...]:
        """Each fully connected layer's outputs. A dueling head's last atoms are the value."""
        values = 1 if self.scores_items or self.own_inputs else self.actions + self.dueling
        return *self.hidden, self.summary + values * self.atoms

    @property
    def scores_items(self) -> bool:
        return bool(self.items and self.items.are_actions)

    @property
    def summary(self) -> int:
        """How many of the last layer's outputs come first, and go to the items."""
        return ITEM_WIDTH * self.scores_items

    @property
    def inputs(self) -> int:
        """How many numbers enter the first layer, beside those from images."""
        if self.own_inputs:
            return self.atoms
        return len(self.items.context) + 2 * ITEM_WIDTH if self.items else self.numbers

    @property
    def size(self) -> int:
        """The number of weights, less those that read images."""
        return sum(map(math.prod, self.shapes(self.inputs).values()))

    @property
    def needs_torch(self) -> str | None:
        needs = {
            "your own network": self.factory,
            "images": self.images,
            "noisy layers on a list": self.noisy and self.items,
            "noisy layers on so many discrete values": self.noisy and self.table_rows > NOISY_ROWS,
        }
        return next((what for what, needed in needs.items() if needed), None)

    @property
    def table_offsets(self) -> np.ndarray:
        """What to add to each index: every frame of a stack has its own part of the table."""
        offsets = np.arange(self.frame_stack) * (self.table_rows // self.frame_stack)
        return offsets.repeat(self.lookups // self.frame_stack).astype(np.int32)

    def shapes(self, features: int) -> dict[str, tuple[int, ...]]:
        """The weights that both engines have, when `features` numbers enter the first layer."""
        shapes: dict[str, tuple[int, ...]] = {"shift": (self.numbers,), "scale": (self.numbers,)}
        if self.log_scales:
            shapes["knee"] = (self.numbers,)
        shapes["table"] = self.table_rows, self.widths[0]
        for layer, (fan_in, width) in enumerate(
            zip((features, *self.hidden), self.widths, strict=True)
        ):
            own = {f"layers.{layer}.weight": (width, fan_in), f"layers.{layer}.bias": (width,)}
            shapes |= own | {f"{name}_sigma": own[name] for name in own if self.noisy and fan_in}
        if self.items:
            shapes["items.encode.weight"] = ITEM_WIDTH, self.items.columns.shape[1]
            shapes["items.encode.bias"] = (ITEM_WIDTH,)
            shapes["items.places"] = len(self.items.columns), ITEM_WIDTH
        if self.scores_items:
            shapes["items.score.weight"] = ITEM_WIDTH, ITEM_WIDTH
            shapes["items.output"] = self.atoms, ITEM_WIDTH
        return shapes

    def is_output(self, name: str) -> bool:
        """Whether this weight feeds the outputs directly. With no hidden layer, the table does."""
        last = f"layers.{len(self.hidden)}.", "items.output"
        return name.startswith(last) or (name == "table" and not self.hidden)

    def for_each_number(
        self, sample: np.ndarray, fit: Callable[[np.ndarray], np.ndarray], on_boards: float
    ) -> np.ndarray:
        """What `fit` finds for each column of `sample`, whose rows are single frames.

        The items of a list share theirs. A board comes ready scaled, which keeps its zeros.
        """
        found = fit(sample)
        if self.items:
            columns = self.items.columns[:, : self.items.columns.shape[1] // self.frame_stack]
            found[columns] = fit(sample[:, columns].reshape(-1, columns.shape[1]))
        for board in self.boards:
            found[board] = on_boards
        return found

    def with_outputs_mapped(self, weights: Weights, change: OutputMap) -> Weights:
        """The output weights of a network that gives what these do, after the change."""

        def mapped(name: str, values: np.ndarray) -> np.ndarray:
            summary, values = np.split(values, [0 if name.startswith("items.") else self.summary])
            if is_noise(name) or not values.size:
                return np.concatenate([summary, values * np.float32(change.noise)])
            moved = change.mix.T @ values.reshape(len(values) // self.atoms, self.atoms, -1)
            moved += change.offset[:, None] if name.endswith("bias") else 0
            return np.concatenate([summary, moved.reshape(values.shape).astype(np.float32)])

        return {
            name: mapped(name, values.T).T if name == "table" else mapped(name, values)
            for name, values in weights.items()
            if self.is_output(name)
        }

    def initial_weights(self, features: int, seed: int) -> Weights:
        """Uniform in ±1/√fan-in, as in torch. The table counts as a one-hot input."""
        rng = np.random.default_rng(seed)
        fan_ins = features + min(self.table_rows, 1000), *self.hidden
        weights: Weights = {
            "shift": np.zeros(self.numbers, "f4"),
            "scale": np.ones(self.numbers, "f4"),
        }
        shapes = self.shapes(features)
        for name, shape in shapes.items():
            if name in ("knee", "items.places"):
                weights[name] = np.zeros(shape, "f4")
            elif is_noise(name):
                _, fan_in = shapes[name.replace("bias", "weight")]
                weights[name] = np.full(shape, NOISE_SCALE / math.sqrt(fan_in), "f4")
            elif name.startswith("items."):
                fan_in = shapes[name.replace("bias", "weight")][1]
                weights[name] = (2 * rng.random(shape, np.float32) - 1) / math.sqrt(fan_in)
            elif name not in weights:
                fan_in = fan_ins[0 if name == "table" else int(name.split(".")[1])]
                weights[name] = (2 * rng.random(shape, np.float32) - 1) / math.sqrt(fan_in)
        if self.own_inputs:
            weights["layers.0.weight"] = np.eye(self.atoms, dtype="f4")
            weights["layers.0.bias"][:] = 0
        return weights


def _items(spaces: Spaces, frames: int) -> Items | None:
    """With a frame stack, an item's features are those of all the frames."""
    if not spaces.items:
        return None
    columns = spaces.items.columns(spaces.observations)
    (size,) = spaces.observations.fields["numbers"].shape
    columns = np.hstack([columns + frame * size for frame in range(frames)])
    context = np.arange(frames * size)
    is_sure = spaces.items.are_actions and len(columns) > SHORT_LIST and not spaces.items.patches
    if is_sure:  # otherwise it may be no list at all
        context = np.setdiff1d(context, columns)
    return Items(columns, context, spaces.items.are_actions)


def _ready_scaled(spaces: Spaces) -> tuple[range, ...]:
    """Boards whose cells move among the inputs, so that no one cell may have a scale of its own.

    A sparse board keeps its zeros too, since the matrix product skips them.
    """
    layout, patches = spaces.observations, bool(spaces.items and spaces.items.patches)
    return tuple(
        layout.columns[leaf]
        for leaf in layout.leaves
        if leaf.board and (patches or leaf.has_player or leaf.board.is_sparse)
    )


def through_knees(xp: Any, numbers: Array, knees: Array) -> Array:
    """Those with a knee above 0 stay straight up to it, and grow as a logarithm beyond."""
    safe = xp.where(knees > 0, knees, 1)
    bent = xp.sign(numbers) * (xp.log(safe + abs(numbers)) - xp.log(safe))  # cannot overflow
    return xp.where(knees > 0, bent, numbers)


def is_noise(name: str) -> bool:
    """Whether this weight is the spread of a noisy layer."""
    return name.endswith("_sigma")


def own_network(network: str) -> Name | None:
    """The user's code that the setting names, or None for one of our networks."""
    if network in BUILT_IN_NETWORKS:
        return None
    if (name := Name.of(network)).kind != "file":
        raise InputError(
            f"network cannot be {network!r}. It takes auto, mlp, conv or file.py:factory."
        )
    return name


def is_item_scorer(name: str) -> bool:
    """Whether a network has this weight only if its items are its actions."""
    return name.startswith(("items.score", "items.output"))
