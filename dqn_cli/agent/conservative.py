"""Distrust the actions that a log did not take (CQL, Kumar et al. 2020, eq. 4).

The term is −ln π(a|s) for the logged action a, where π is the softmax of the Q-values. Nobody has
to choose its weight. That is high while the TD errors are large, the log is small, and the logged
actions can be foreseen. A log of random play has nothing to imitate.
"""

import math

from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Batch
from dqn_cli.envs.observations import Array, legal_actions

TEMPERATURE = 0.25  # of the softmax, in the head's units
WEAKEST, STRONGEST = 1, 12  # its gradient, as a multiple of the TD loss's
FORESEEN = 0.24  # the share of the way from chance to certainty at which it is strongest
SMALL_LOG = 20_000  # steps; beyond that it weakens as a standard error does


class Conservative:
    """The term on one batch. `logged` has a 1 for each row that it applies to, and a 0 if not."""

    def __init__(self, q: QFunction, batch: Batch, logged: Array, log_size: int) -> None:
        self._q, self._actions, self._logged = q, batch.actions, logged
        self._legal, network = legal_actions(batch.observations), q.engine.architecture
        self._parts = len(network.parts) or 1
        self._strongest = STRONGEST * min(1, math.sqrt(SMALL_LOG / log_size))
        blank = q.head.xp.broadcast_to(logged[:, None], (len(logged), network.actions))
        self._chance = self._of_taken(q.chooser.softmax(blank, self._legal), slice(None))

    def gradient(self, outputs: Array, rows: slice, td_gradient: Array) -> Array:
        """In all outputs, [rows, actions, atoms]. `td_gradient` is that in the chosen ones."""
        odds, slopes = self._odds(outputs, rows)
        ones = self._q.head.xp.ones_like(odds[:, :1])
        taken = self._q.chooser.spread(ones, self._actions[rows], odds[..., None])
        weight = self._strength(odds, rows) * _mean_norm(td_gradient) / _mean_norm(slopes)
        return (weight * self._logged[rows, None, None]) * (odds[..., None] - taken) * slopes

    def loss(self, outputs: Array) -> tuple[float, float]:
        """Its mean over the whole batch, and its weight beside the mean TD error."""
        odds = self._odds(outputs, rows := slice(None))[0]
        surprise = -self._q.chooser.pick(
            self._q.head.xp.log(self._parts * odds + 1e-9), self._actions
        )
        return float(surprise.mean()), TEMPERATURE * float(self._strength(odds, rows))

    def _odds(self, outputs: Array, rows: slice) -> tuple[Array, Array]:
        values, slopes = self._q.head.logits(outputs)
        legal = None if self._legal is None else self._legal[rows]
        return self._q.chooser.softmax(values / TEMPERATURE, legal), slopes

    def _of_taken(self, odds: Array, rows: slice) -> Array:
        return self._parts * self._q.chooser.pick(odds, self._actions[rows])

    def _strength(self, odds: Array, rows: slice) -> Array:
        logged, chance = self._logged[rows], self._chance[rows]
        foreseen = logged @ (self._of_taken(odds, rows) - chance) / (logged @ (1 - chance) + 1e-6)
        return (self._strongest * (foreseen / FORESEEN).clip(0, 1)).clip(WEAKEST, None)


def _mean_norm(vectors: Array) -> Array:
    sizes = abs(vectors) if vectors.shape[-1] == 1 else (vectors**2).sum(-1) ** 0.5
    return sizes.sum() / math.prod(vectors.shape[:-1]) + 1e-20
