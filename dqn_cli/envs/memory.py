"""Keep traces of an episode, which the network reads as more numbers beside each observation.

Nothing in a trace is learnt. So the replay can store it like an observation, and it never goes
stale. Whatever takes `xp` is array code, for NumPy or torch.
"""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import Array, Leaf, Observations
from dqn_cli.envs.shrinking import as_features, one_hot
from dqn_cli.envs.traces import Traces

MEMORY = "memory_state"
MOST_FEATURES = 512
ROOM, ROOM_FOR_ACTIONS = 512, 64  # numbers, unless there are many features
MOST_TRACES, MOST_TRACES_OF_ACTIONS = 80, 16


class Memory:
    """Traces of what was seen and of what was done. They are the end of the field "numbers"."""

    def __init__(self, spaces: Spaces) -> None:
        layout = spaces.observations
        self._layout = layout
        self._values = min(int(layout.categories.sizes.sum()), MOST_FEATURES)
        self._actions = min(spaces.actions.outputs, MOST_FEATURES)
        self._numbers = min(sum(map(len, layout.columns.values())), MOST_FEATURES)
        blank = {name: np.zeros((1, *x.shape), x.dtype) for name, x in layout.fields.items()}
        self._seen = Traces(self._features(np, blank).shape[1], ROOM, MOST_TRACES)
        self._done = Traces(self._actions, ROOM_FOR_ACTIONS, MOST_TRACES_OF_ACTIONS)
        self.size = self._seen.size + self._done.size
        # What each number's standardised value is multiplied by.
        self.gains = np.append(self._seen.gains, self._done.gains / math.sqrt(self._actions))
        leaves = *layout.leaves, Leaf((MEMORY,), "numbers", (self.size,), "float32")
        self.spaces = replace(spaces, observations=replace(layout, leaves=leaves))

    def begin(self, xp: Any, observations: Observations) -> Array:
        """The memory at an episode's first observation."""
        seen = self._seen.begin(xp, self._features(xp, observations))
        nothing = xp.zeros((seen.shape[0], self._done.size), dtype=xp.float32)
        return xp.concatenate([seen, nothing], axis=1)

    def advance(self, xp: Any, memory: Array, actions: Array, observations: Observations) -> Array:
        """The memory after these actions, [rows] or [rows, parts], led to these observations."""
        split = self._seen.size
        seen = self._seen.advance(xp, memory[:, :split], self._features(xp, observations))
        done = self._done.advance(xp, memory[:, split:], one_hot(xp, actions, self._actions))
        return xp.concatenate([seen, done], axis=1)

    def joined(self, xp: Any, observations: Observations, memory: Array) -> Observations:
        if (numbers := observations.get("numbers")) is not None:
            memory = xp.concatenate([xp.asarray(numbers, dtype=xp.float32), memory], axis=-1)
        return observations | {"numbers": memory}

    def for_each_trace(self, values: np.ndarray) -> np.ndarray:
        """A value for each of the observation's own numbers, handed on to its traces."""
        seen = np.zeros(self._seen.shape[1:])
        seen[:, : self._numbers] = values[: self._numbers]
        return np.append(seen, np.zeros(self._done.size))

    def within(self, inputs: Observations) -> Array:
        return inputs["numbers"][..., -self.size :]

    def _features(self, xp: Any, observations: Observations) -> Array:
        in_order = {name: observations[name] for name in self._layout.fields}
        return as_features(xp, in_order, MOST_FEATURES, self._values)


def as_seen_by_network(spaces: Spaces, memory: bool) -> Spaces:
    return Memory(spaces).spaces if memory else spaces
