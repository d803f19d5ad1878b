"""The TD target: what the output for the action taken should have been.

This is array code, for NumPy or torch as `xp`. Values and masks are [batch, actions], and beliefs
[batch, actions, atoms].
"""

from typing import Any

from dqn_cli.agent.choosing import Joint, masked
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Batch
from dqn_cli.agent.softmax import log_softmax
from dqn_cli.envs.observations import Array, legal_actions
from dqn_cli.settings import Settings

MUNCHAUSEN_ALPHA = 0.9


def td_target(q: QFunction, batch: Batch, settings: Settings, noise: bool = True) -> Array:
    """y = r + γ max Q_target(s′, a′), and its variants, as [batch, atoms]."""
    head, xp, predict = q.head, q.head.xp, q.engine.predict
    returns, later = head.in_units(batch.returns, batch.discounts), batch.next_observations
    beliefs = head.beliefs(predict("target", later, noise))
    if q.gap_share:
        beliefs = q.chooser.narrowed(beliefs[..., 0], q.gap_share)[..., None]
    if settings.double:  # the online network chooses the next action (van Hasselt et al. 2016)
        values = head.values_of(predict("online", later, noise))
    else:
        values = head.values(beliefs)
    if not settings.munchausen:
        best = q.best(values, later)
        return head.target(returns, batch.discounts, q.chooser.pick(beliefs, best))

    now, temperature = batch.observations, settings.munchausen_temperature
    values_now = head.values_of(predict("target", now, noise))
    bonus = munchausen_bonus(q.chooser, values_now, legal_actions(now), batch.actions, temperature)
    belief, entropy = soft(xp, beliefs, values, legal_actions(later), temperature)
    return head.target(returns + bonus + batch.discounts * entropy, batch.discounts, belief)


def soft(
    xp: Any, beliefs: Array, values: Array, legal: Array | None, temperature: float
) -> tuple[Array, Array]:
    """The mean belief under the softmax policy, and its entropy bonus (Vieillard et al. 2020)."""
    log_policy = log_softmax(xp, masked(xp, values, legal) / temperature).clip(-1e4, 0)
    policy = xp.exp(log_policy)
    entropy = -(policy * log_policy).sum(axis=1)
    return (policy[:, :, None] * beliefs).sum(axis=1), temperature * entropy


def munchausen_bonus(
    chooser: Joint, values: Array, legal: Array | None, actions: Array, temperature: float
) -> Array:
    """α τ ln π(a|s), clipped below at -α, to add to the reward."""
    log_policy = log_softmax(chooser.xp, masked(chooser.xp, values, legal) / temperature)
    return MUNCHAUSEN_ALPHA * (temperature * chooser.pick(log_policy, actions)).clip(-1, 0)
