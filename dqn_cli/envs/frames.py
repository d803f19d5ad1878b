"""Stacks of the latest observations: fields of shape [environments, depth, ...], newest last."""

import numpy as np

from dqn_cli.envs.observations import Fields


def start(observations: Fields, depth: int) -> Fields:
    """An episode's first stack repeats its first observation."""
    return {name: values[:, None].repeat(depth, axis=1) for name, values in observations.items()}


def push(stacks: Fields, observations: Fields) -> Fields:
    return {
        name: values[:, None]
        if stacks[name].shape[1] == 1
        else np.concatenate([stacks[name][:, 1:], values[:, None]], axis=1)
        for name, values in observations.items()
    }


def restart(stacks: Fields, rows: list[int], observations: Fields) -> Fields:
    stacks = {name: values.copy() for name, values in stacks.items()}
    for name, values in observations.items():
        stacks[name][rows] = values[:, None]
    return stacks


def newest(stacks: Fields) -> Fields:
    return {name: values[:, -1] for name, values in stacks.items()}
