"""The softmax, for NumPy or torch as `xp`."""

from typing import Any

from dqn_cli.envs.observations import Array


def log_softmax(xp: Any, logits: Array) -> Array:
    shifted = logits - xp.amax(logits, axis=-1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=-1, keepdims=True))
