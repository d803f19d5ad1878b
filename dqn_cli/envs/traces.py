"""Fixed linear traces of a feature's past. Whatever takes `xp` is for NumPy or torch."""

import math
from typing import Any

import numpy as np

from dqn_cli.envs.observations import Array

FEWEST_TRACES = 5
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
