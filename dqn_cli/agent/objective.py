"""What the learner minimises: the TD loss of the actions taken, and caution on logged steps."""

from dqn_cli.agent.conservative import Conservative
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Batch
from dqn_cli.agent.targets import td_target
from dqn_cli.envs.observations import Array, legal_actions
from dqn_cli.settings import Settings

ILLEGAL_WEIGHT = 0.01  # small, since the same observation may allow that action at another time


class Objective:
    """The loss on one batch, whose targets are fixed while its minibatches are learnt in turn."""

    def __init__(
        self,
        q: QFunction,
        batch: Batch,
        importance: Array | None,
        settings: Settings,
        conservative: Conservative | None = None,
    ) -> None:
        """`importance` says how much each transition counts, if not all alike."""
        self._conservative = conservative
        self._head, self._chooser, self._batch = q.head, q.chooser, batch
        self._importance, self._gap_share = importance, q.gap_share
        self._targets = td_target(q, batch, settings)
        self._chosen = q.head.xp.empty_like(self._targets)  # the outputs for the actions taken

    def gradient(self, outputs: Array, rows: slice) -> Array:
        """The gradient of a minibatch's mean loss in all its outputs, [rows, actions, atoms]."""
        actions, size = self._batch.actions[rows], len(outputs)
        self._chosen[rows] = chosen = self._chooser.pick(outputs, actions)
        share = 1 / size if self._importance is None else self._importance[rows, None] / size
        if self._gap_share:  # advantage learning (Baird 1999; Bellemare et al. 2016)
            gaps = self._chooser.gaps(outputs[..., 0])
            self._targets[rows, 0] -= self._gap_share * self._chooser.pick(gaps, actions)
        gradient = share * self._head.gradient(chosen, self._targets[rows])
        whole = self._chooser.spread(gradient, actions, outputs)
        if self._conservative:
            whole += self._conservative.gradient(outputs, rows, gradient)
        if self._gap_share and (legal := legal_actions(self._batch.observations)) is not None:
            # Gaps are measured from the top, where nothing else would hold an illegal output down.
            above = -self._chooser.gaps(outputs[..., 0], legal[rows]).clip(None, 0)
            whole[..., 0] += above * (ILLEGAL_WEIGHT / size)
        return whole

    def loss(self) -> Array:
        return self._head.loss(self._chosen, self._targets).mean()

    def td_errors(self) -> Array:
        return self._head.error(self._chosen, self._targets)

    def mean_q(self) -> Array:
        """In reward units."""
        return self._head.in_rewards(self._head.values_of(self._chosen).mean())
