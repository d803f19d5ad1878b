"""What sampling gives: first a draw of slots on the host, then their batch on the device."""

from typing import Any, NamedTuple

from dqn_cli.envs.observations import Array


class Draw(NamedTuple):
    """Transitions whose observations are still only slot numbers, [batch] or [batch, frames]."""

    slots: Array
    frames: Array
    next_frames: Array
    actions: Array
    returns: Array
    discounts: Array
    importance: Array = None  # how much each one counts, if not all alike
    logged: Array = None  # 1 for those that came from a data set, and 0 for the others


class Batch(NamedTuple):
    """The TD target is `returns + discounts * value(next_observations)`."""

    observations: Any  # an array, or one for each of the replay's fields
    actions: Array
    returns: Array
    discounts: Array  # γⁿ over a window of n steps, or 0 if it holds a terminal step
    next_observations: Any
