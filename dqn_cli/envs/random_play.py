"""A few random steps, to see what the spaces do not say."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from dqn_cli.envs.group import LocalGroup, Spaces
from dqn_cli.envs.observations import Observations, legal_actions
from dqn_cli.errors import BadStep

STEPS = 256


class Played(NamedTuple):
    seen: Observations
    action: list[int]  # the output of each part that led here, or -1 at an episode's start
    terminated: bool


def random_play(env: gym.Env, spaces: Spaces) -> Iterator[Played]:
    """The seed is fixed, so that all runs on a task read it alike."""
    group, rng, spans = LocalGroup([env], spaces), np.random.default_rng(0), spaces.actions.spans
    over = True
    with contextlib.suppress(BadStep):  # training will meet it too, and say where
        for step in range(STEPS):
            if over:
                seen, over = group.reset([0], [step]), False
                yield Played(seen, [-1] * len(spans), False)
                continue
            legal, odds = legal_actions(seen), 1 + rng.random(spans[-1].stop)
            odds = odds if legal is None else odds * legal[0]
            action = [span.start + int(odds[span.start : span.stop].argmax()) for span in spans]
            group.send([0], [action if spaces.actions.in_parts else action[0]])
            result = group.receive()
            seen, over = result.observations, bool(result.endings)
            yield Played(seen, action, bool(result.terminated[0]))
