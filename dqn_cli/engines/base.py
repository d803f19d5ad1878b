"""What the agent asks of an engine. An engine knows nothing about reinforcement learning."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any, Literal, Protocol, TypeVar

import msgspec
import numpy as np

from dqn_cli import machine
from dqn_cli.engines.architecture import Architecture, Weights
from dqn_cli.envs.observations import Array, Observations

Network = Literal["online", "target", "average"]
NETWORKS: tuple[Network, ...] = ("online", "target", "average")
MOMENTS = ("adam_mean", "adam_square")
ADAM_EPSILON = 1e-8


Arrays = TypeVar("Arrays", bound=tuple | dict)
"""A dict of arrays, or a named tuple of them in which some may be None."""
OnArrays = Callable[[Any], Any]


class EngineState(msgspec.Struct):
    """What is left to save beside the weights and moments."""

    updates: int
    random: dict[str, np.ndarray] = {}  # where noise goes on, by torch's device or by engine


class Device:
    """Where arrays live: here, in NumPy. `TorchDevice` puts them in tensors."""

    name = "cpu"
    xp: ModuleType = np

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        return np.zeros(shape, dtype)

    def put(self, values: Array) -> Array:
        """From the host. What is here already stays as it is."""
        return values

    def get(self, values: Array) -> np.ndarray:
        return values

    def take(self, values: Array, rows: Array) -> Array:
        return values.take(rows, axis=0)

    def take_columns(self, values: Array, columns: Array) -> Array:
        return values.take(columns, axis=-1, mode="wrap")  # which skips the check of bounds

    def sum_into_columns(self, columns: Array, values: Array) -> Array:
        """Scatter within each row: `result[i, columns[i, j]] += values[i, j]`."""
        rows, width = values.shape
        # A column that is NaN must not raise here: the loss reports it.
        cells = columns.astype(np.int64).clip(0, width - 1) + width * np.arange(rows)[:, None]
        sums = np.bincount(cells.ravel(), values.ravel(), values.size)
        return sums.astype(values.dtype).reshape(rows, width)

    def free_bytes(self) -> int:
        return machine.free_bytes()

    def put_all(self, arrays: Arrays) -> Arrays:
        return arrays

    def get_all(self, fields: Observations) -> Observations:
        return {name: self.get(values) for name, values in fields.items()}

    def compile(self, function: OnArrays, row_by_row: bool = False) -> OnArrays:
        """Turn a function of `Arrays` on the device into one of host arrays.

        With `row_by_row`, each row of its result depends on that row of its arrays alone.
        """
        return function


class Engine(Protocol):
    """Three networks of one architecture, and Adam for the online one.

    Inputs are fields on the device. Outputs have the shape [rows, actions, atoms].
    """

    name: str
    device: Device
    architecture: Architecture

    def training(self) -> AbstractContextManager:
        """Set up the process for learning, and afterwards leave it as it was."""

    def predict(self, network: Network, inputs: Observations, noise: bool = False) -> Array: ...

    def forward(self, inputs: Observations) -> Array:
        """The online network's outputs, remembered for `backward`."""

    def backward(self, output_gradient: Array) -> None:
        """Take one step of Adam, given the loss's gradient in the outputs of `forward`."""

    def blend(self, follower: Network, rate: float) -> None:
        """Move a network towards the online one. A rate of 1 copies it."""

    def weights(self, part: str) -> Weights:
        """A copy of a network's weights, or of one of Adam's `MOMENTS`."""

    def load(self, part: str, weights: Weights) -> None:
        """Overwrite the weights that are given."""

    def state(self) -> EngineState: ...
    def restore(self, state: EngineState) -> None: ...
