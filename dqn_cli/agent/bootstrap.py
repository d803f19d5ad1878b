"""Which next action a TD target relies on. Pure array code, for NumPy or torch as `xp`.

Values and masks are [batch, actions], and beliefs [batch, actions, atoms]. The values that choose
come from the target network, or in double Q-learning from the online one.
"""

from typing import Any

from dqn_cli.agent.heads import log_softmax
from dqn_cli.engines.base import Array
from dqn_cli.envs.observations import Fields

MUNCHAUSEN_ALPHA = 0.9


def legal_actions(observations: Fields) -> Array | None:
    """The mask of the newest frame."""
    mask = observations.get("mask")
    return mask if mask is None or mask.ndim == 2 else mask[:, -1]


def masked(xp: Any, values: Array, legal: Array | None) -> Array:
    return values if legal is None else xp.where(legal, values, -xp.inf)


def pick(xp: Any, table: Array, actions: Array) -> Array:
    """Each row's entry for its action."""
    return table[xp.arange(len(actions), device=actions.device), actions]


def greedy(xp: Any, beliefs: Array, values: Array, legal: Array | None) -> Array:
    """The belief about the best legal action: the max of Q-learning."""
    return pick(xp, beliefs, masked(xp, values, legal).argmax(axis=1))


def soft(
    xp: Any, beliefs: Array, values: Array, legal: Array | None, temperature: float
) -> tuple[Array, Array]:
    """The mean belief under the softmax policy, and its entropy bonus (Vieillard et al. 2020)."""
    log_policy = log_softmax(xp, masked(xp, values, legal) / temperature).clip(-1e4, 0)
    policy = xp.exp(log_policy)
    entropy = -(policy * log_policy).sum(axis=1)
    return (policy[:, :, None] * beliefs).sum(axis=1), temperature * entropy


def munchausen_bonus(
    xp: Any, values: Array, legal: Array | None, actions: Array, temperature: float
) -> Array:
    """α τ ln π(a|s), clipped below at -α, to add to the reward."""
    log_policy = log_softmax(xp, masked(xp, values, legal) / temperature)
    return MUNCHAUSEN_ALPHA * (temperature * pick(xp, log_policy, actions)).clip(-1, 0)
