"""Make a large observation few enough numbers to keep track of. This is for NumPy or torch."""

import math
from typing import Any

from dqn_cli.envs.observations import Array, Observations

BLOCKS = 256  # about so many means stand for a picture
LARGEST = 1e25


def as_features(xp: Any, observations: Observations, numbers: int, values: int) -> Array:
    """All fields but the mask, with room for so many `numbers` and discrete `values`."""
    parts = []
    for name, field in observations.items():
        if name == "indices":
            parts.append(one_hot(xp, field, values))
        elif name == "numbers":
            parts.append(folded(xp, bounded(xp, field), numbers))
        elif name != "mask":
            parts.append(coarse(bounded(xp, field)))
    return parts[0] if len(parts) == 1 else xp.concatenate(parts, axis=1)


def bounded(xp: Any, values: Array) -> Array:
    """As floats that no sum can make overflow."""
    return xp.asarray(values, dtype=xp.float32).clip(-LARGEST, LARGEST)


def coarse(pictures: Array) -> Array:
    """From [rows, height, width, channels] to the means of a few blocks, as [rows, means]."""
    _, height, width, channels = pictures.shape
    side = math.ceil(math.sqrt(height * width * channels / BLOCKS))
    tall, wide = min(side, height), min(side, width)
    down, across = height // tall, width // wide
    whole_blocks = pictures[:, : down * tall, : across * wide]
    bands = whole_blocks.reshape(-1, tall, across * wide * channels).mean(1)
    return bands.reshape(-1, wide, channels).mean(1).reshape(-1, down * across * channels)


def folded(xp: Any, numbers: Array, most: int) -> Array:
    """Beyond `most` columns, several share a place as their sum."""
    rows, width = numbers.shape
    if width <= most:
        return numbers
    padding = xp.zeros((rows, -width % most), dtype=xp.float32)
    return xp.concatenate([numbers, padding], axis=1).reshape(rows, -1, most).sum(1)


def one_hot(xp: Any, values: Array, size: int) -> Array:
    """A 1 for each of a row's values. Those beyond `size` share places."""
    flags = values.reshape(values.shape[0], -1, 1) % size == xp.arange(size)
    return xp.asarray(flags, dtype=xp.float32).sum(1)
