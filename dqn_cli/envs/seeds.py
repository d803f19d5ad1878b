"""Every episode has a seed of its own, so any episode can be played again."""

import contextlib
import enum
import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np


class Purpose(enum.IntEnum):
    TRAINING = 0
    VALIDATION = 1  # the episodes on which a run picks its best policy
    EVALUATION = 2  # dqn eval
    TEST = 3  # the new episodes on which a run measures that policy


def episode_seed(seed: int, purpose: Purpose, episode: int) -> int:
    """Below 2³¹, as Atari needs. The last two bits keep the purposes apart."""
    digest = hashlib.blake2b(b"%d %d %d" % (seed, purpose, episode), digest_size=4).digest()
    return int.from_bytes(digest) >> 3 << 2 | purpose


def seed_globals(seed: int) -> None:
    """For environments that draw from `random` or `np.random` in place of their own generator."""
    random.seed(seed)
    np.random.seed(seed % 2**32)


def state_of_globals() -> tuple[Any, Any]:
    return random.getstate(), np.random.get_state()


def restore_globals(state: tuple[Any, Any]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """`seed_globals` for a while, after which the generators go on as they would have."""
    before = state_of_globals()
    seed_globals(seed)
    try:
        yield
    finally:
        restore_globals(before)
