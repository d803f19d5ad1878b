"""The shape of a Q-network, and its named weights, which every engine reads and writes."""

import math

import msgspec
import numpy as np

from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings

Weights = dict[str, np.ndarray]

MAX_WEIGHTS = 200_000_000
BUILT_IN = ("auto", "mlp", "conv")


class Architecture(msgspec.Struct, frozen=True):
    """Numbers and image features enter the first layer; each index adds a row of a table to it."""

    numbers: int
    lookups: int
    table_rows: int
    images: dict[str, tuple[int, int, int]]  # channels, height, width
    brightest: dict[str, float]
    frame_stack: int
    hidden: tuple[int, ...]
    actions: int
    atoms: int = 1
    layer_norm: bool = False
    dueling: bool = False
    noisy: bool = False
    clip_inputs: bool = False
    factory: str | None = None  # the user's module, as file.py:factory

    @classmethod
    def of(cls, spaces: Spaces, settings: Settings) -> "Architecture":
        observations, depth = spaces.observations, settings.frame_stack
        pictures = {n: m[0] for n, m in observations.members.items() if n.startswith("image")}
        numbers = observations.fields.get("numbers")
        sizes = observations.categories[1]
        architecture = cls(
            numbers=depth * numbers.shape[0] if numbers else 0,
            lookups=depth * len(sizes),
            table_rows=depth * int(sizes.sum()),
            images={n: (depth * p.image_shape[2], *p.image_shape[:2]) for n, p in pictures.items()},
            brightest={name: picture.brightest for name, picture in pictures.items()},
            frame_stack=depth,
            hidden=settings.hidden,
            actions=spaces.actions.count,
            atoms=1 if settings.head == "scalar" else settings.atoms,
            layer_norm=settings.layer_norm,
            dueling=settings.dueling,
            noisy=settings.noisy,
            clip_inputs=settings.normalize_observations,
            factory=None if settings.network in BUILT_IN else settings.network,
        )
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
        return *self.hidden, (self.actions + self.dueling) * self.atoms

    @property
    def size(self) -> int:
        """The number of weights, less those that read images."""
        return sum(map(math.prod, self.shapes(self.numbers).values()))

    @property
    def needs_torch(self) -> str | None:
        needs = {
            "your own network": self.factory,
            "images": self.images,
            "noisy layers": self.noisy,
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
        shapes["table"] = self.table_rows, self.widths[0]
        for layer, (fan_in, width) in enumerate(
            zip((features, *self.hidden), self.widths, strict=True)
        ):
            shapes |= {f"layers.{layer}.weight": (width, fan_in), f"layers.{layer}.bias": (width,)}
        return shapes

    def initial_weights(self, features: int, seed: int) -> Weights:
        """Uniform in ±1/√fan-in, as in torch. The table counts as a one-hot input."""
        rng = np.random.default_rng(seed)
        fan_ins = features + min(self.table_rows, 1000), *self.hidden
        weights = {"shift": np.zeros(self.numbers, "f4"), "scale": np.ones(self.numbers, "f4")}
        for name, shape in self.shapes(features).items():
            if name not in weights:
                fan_in = fan_ins[0 if name == "table" else int(name.split(".")[1])]
                weights[name] = (2 * rng.random(shape, np.float32) - 1) / math.sqrt(fan_in)
        return weights
