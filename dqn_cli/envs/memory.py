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
from dqn_cli.envs.shrinking import coarse, folded, one_hot

MEMORY = "memory_state"
MOST_FEATURES = 512
LARGEST = 1e25  # so that no sum overflows
ROOM, ROOM_FOR_ACTIONS = 512, 64  # numbers, unless there are many features
FEWEST_TRACES, MOST_TRACES, MOST_TRACES_OF_ACTIONS = 5, 80, 16

# A feature's traces, in the order in which it gets them. Its older values follow.
LATEST, FIRST, SUM, AVERAGE, CHANGE, *WAVES, SLOW_AVERAGE = range(11)
FILTERS = SLOW_AVERAGE + 1
FADE, SLOW_FADE = 0.85, 0.99
OLDER_SPREAD = 0.7  # of all the older values together, as the network first sees them


def filters() -> tuple[np.ndarray, np.ndarray]:
    """A step turns the first traces into `carry @ traces + intake * feature`.

    The average and its waves are Laguerre filters, which sum up the last few dozen steps with no
    overlap between them.
    """
    carry, intake = np.zeros((FILTERS, FILTERS), "f4"), np.zeros(FILTERS, "f4")
    intake[[LATEST, SUM, CHANGE]] = carry[FIRST, FIRST] = carry[SUM, SUM] = 1
    carry[CHANGE, LATEST] = -1
    carry[SLOW_AVERAGE, SLOW_AVERAGE], intake[SLOW_AVERAGE] = SLOW_FADE, 1 - SLOW_FADE
    for order, trace in enumerate(chain := [AVERAGE, *WAVES]):
        carry[trace, trace], intake[trace] = FADE, (1 - FADE) * (-FADE) ** order
        carry[trace, chain[:order]] = (1 - FADE**2) * (-FADE) ** np.arange(order)[::-1]
    return carry, intake


class Traces:
    """What is kept of some features, as [rows, traces × features]. More features get fewer."""

    def __init__(self, features: int, room: int, most: int) -> None:
        count = min(max(room // features, FEWEST_TRACES), most)
        self.size, self.shape = count * features, (-1, count, features)
        carry, intake = filters()
        self._carry, self._intake = carry[:count, :count, None], intake[:count, None]
        self._start = (np.arange(count) != CHANGE).astype("f4")[:, None]
        self._older = max(0, count - FILTERS)
        # Most older values are of no use, and at full size they would drown the rest.
        self.gains = np.ones(self.size, "f4")
        self.gains[FILTERS * features :] = OLDER_SPREAD / math.sqrt(max(1, self._older) * features)

    def begin(self, xp: Any, features: Array) -> Array:
        """As if the features had always been so, but for their sum."""
        return (features[:, None] * xp.asarray(self._start)).reshape(-1, self.size)

    def advance(self, xp: Any, traces: Array, features: Array) -> Array:
        traces = traces.reshape(self.shape)
        # A matrix product would round differently with the number of rows.
        carried = (traces[:, None, :FILTERS] * xp.asarray(self._carry)).sum(2)
        parts = [carried + features[:, None] * xp.asarray(self._intake)]
        if self._older:
            parts += [traces[:, LATEST, None], traces[:, FILTERS:-1]]
        return xp.concatenate(parts, axis=1).reshape(-1, self.size)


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
        traces = np.zeros(self.size, values.dtype)
        traces[: self._seen.size].reshape(self._seen.shape)[..., : self._numbers] = values[
            : self._numbers
        ]
        return traces

    def within(self, inputs: Observations) -> Array:
        return inputs["numbers"][..., -self.size :]

    def _features(self, xp: Any, observations: Observations) -> Array:
        parts = []
        for name in self._layout.fields:
            if name == "indices":
                parts.append(one_hot(xp, observations[name], self._values))
            else:
                values = xp.asarray(observations[name], dtype=xp.float32).clip(-LARGEST, LARGEST)
                parts.append(
                    folded(xp, values, MOST_FEATURES) if name == "numbers" else coarse(values)
                )
        return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=1)


def as_seen_by_network(spaces: Spaces, memory: bool) -> Spaces:
    return Memory(spaces).spaces if memory else spaces
