"""Every episode has a seed of its own, so any episode can be played again."""

import enum
import hashlib


class Purpose(enum.IntEnum):
    TRAINING = 0
    VALIDATION = 1  # evaluations during training
    TEST = 2  # dqn eval


def episode_seed(seed: int, purpose: Purpose, episode: int) -> int:
    """Below 2³¹, as Atari needs. The last two bits keep the purposes apart."""
    digest = hashlib.blake2b(b"%d %d %d" % (seed, purpose, episode), digest_size=4).digest()
    return int.from_bytes(digest) >> 3 << 2 | purpose
