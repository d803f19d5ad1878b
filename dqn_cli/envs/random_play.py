"""A few random steps, to see what the spaces do not say."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dqn_cli.envs.batched import group_of
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import Observations
from dqn_cli.envs.source import AnyEnv
from dqn_cli.errors import BadStep

STEPS = 256


class Played(NamedTuple):
    seen: Observations
    action: list[int]  # the output of each part that led here, or -1 at an episode's start
    terminated: bool


Play = Callable[[Spaces], Iterator[Played]]
"""A few steps of a task, as these spaces read them."""


def random_play(env: AnyEnv, spaces: Spaces) -> Iterator[Played]:
    """The seed is fixed, so that all runs on a task read it alike."""
    group, rng, spans = group_of(env, spaces), np.random.default_rng(0), spaces.actions.spans
    over = True
    with contextlib.suppress(BadStep):  # training will meet it too, and say where
        for step in range(STEPS):
            if over:
                seen, over = group.reset([0], [step]), False
                yield Played(seen, [-1] * len(spans), False)
                continue
            group.send([0], chosen := spaces.actions.at_random(rng, seen))
            result = group.receive()
            seen, over = result.observations, bool(result.endings)
            yield Played(seen, np.ravel(chosen).tolist(), bool(result.terminated[0]))
