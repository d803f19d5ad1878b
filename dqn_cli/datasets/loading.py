"""Pour a data set into a replay a chunk at a time, so that it needs little memory of its own."""

import logging
import statistics
import time
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from dqn_cli.datasets.dataset import DataSet
from dqn_cli.datasets.steps import Steps
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.memory import Memory
from dqn_cli.settings import Settings

log = logging.getLogger(__name__)

CHUNK_ROWS, CHUNK_BYTES = 20_000, 20_000_000
HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 5000  # of the rows, and rows
HORIZONS = 25, 250  # the shortest and the longest
PROGRESS_SECONDS = 2


class Loaded(msgspec.Struct):
    """What is known of the episodes that were read."""

    mean_return: float
    mean_length: float
    horizon: int  # about so many steps ahead matter to a value
    held_out: Steps


def load(
    data: DataSet,
    spaces: Spaces,
    settings: Settings,
    store: Callable[[Steps], None],
    holds_out: bool,
) -> Loaded:
    """The episodes come in a random order. The first are held out, and those that fit follow."""
    rows, room = data.slots, settings.buffer_size
    spare = int(min(HELD_OUT_SHARE * min(rows, room), MOST_HELD_OUT)) * holds_out
    returns, lengths, held, read = list[float](), list[int](), list[Steps](), 0
    progress_time = time.monotonic() + PROGRESS_SECONDS
    for episodes in _chunks(data, spaces, settings.seed):
        returns += [float(episode.rewards.sum(dtype=float)) for episode in episodes]
        lengths += [len(episode) - 1 for episode in episodes]
        steps = Steps.joined(episodes)
        if settings.memory:
            steps = steps.remembered(Memory(spaces))
        if settings.clip_rewards:
            steps.rewards = steps.rewards.clip(-1, 1)
        split = max(0, spare - read)
        held += [steps.cut(0, split)] if split or not held else []
        store(steps.cut(split, spare + room - read))
        if (read := read + len(steps)) >= spare + room:
            break
        if time.monotonic() >= progress_time:
            progress_time = time.monotonic() + PROGRESS_SECONDS
            log.info(f"Reading {data.name}: {read / min(rows, spare + room):.0%}")
    if rows > spare + room:
        log.warning(
            f"The replay has room for {(spare + room) / rows:.0%} of {data.name}, so it takes "
            f"episodes at random. For all of them, use --buffer-size {rows}."
        )
    length = statistics.fmean(lengths)
    horizon = np.clip(min(1 / max(1 - settings.gamma, 1e-9), length), *HORIZONS)
    return Loaded(statistics.fmean(returns), length, round(horizon), Steps.joined(held))


def _chunks(data: DataSet, spaces: Spaces, seed: int) -> Iterator[list[Steps]]:
    order = np.random.default_rng(seed).permutation(data.episode_count).tolist()
    chunk, rows, size = [], 0, 0
    for episode in data.episodes(spaces, order):
        chunk.append(episode)
        rows += len(episode)
        size += sum(values.nbytes for values in episode.observations.values())
        if rows >= CHUNK_ROWS or size >= CHUNK_BYTES:
            yield chunk
            chunk, rows, size = [], 0, 0
    if chunk:
        yield chunk
