"""The value of novelty: a second Q-function, learnt from bonuses in place of the rewards."""

from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from dqn_cli import engines
from dqn_cli.agent.actor import Actor
from dqn_cli.agent.learner import Learner, LearnerState
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay.buffer import ReplayBuffer, ReplayState
from dqn_cli.agent.search.novelty import Novelty, NoveltyState
from dqn_cli.settings import Settings

ROUND = 128  # steps that are counted and learnt from together
UNTRIED = 10  # the hope in an untried action, where a new state has a bonus of 1
BOLD = 30  # the weight from which an episode has that hope
# Where its recipe differs from the run's.
RECIPE: dict[str, Any] = {
    "head": "scalar", "loss": "mse", "munchausen": False, "prioritized": False,
    "gamma": 0.97, "n_steps": 1, "advantage_learning": 0.5,
    "target_update_interval": ROUND, "tau": 1.0, "learning_starts": 0, "average_steps": 0,
    "scale_values": True, "center_values": False, "price_penalties": False,
    "blur_recorded": False,
}  # fmt: skip


class CuriosityState(msgspec.Struct):
    steps: int
    learnt_at: int
    novelty: NoveltyState
    replay: ReplayState
    learner: LearnerState


class Curiosity:
    def __init__(self, policy: QFunction, replay: ReplayBuffer, settings: Settings) -> None:
        s = replace(settings, seed=settings.seed ^ 1, **RECIPE)
        architecture = replace(policy.engine.architecture, atoms=1, noisy=False)
        self._q = QFunction(engines.build(architecture, s), s)
        memory_size = architecture.memory.size if architecture.memory else 0
        self.novelty = Novelty(replay, memory_size, s.gamma)
        self._replay = replay
        self._bonus_replay = replay.with_rewards(self.novelty.bonuses, s.gamma, s.n_steps)
        self._learner = Learner(self._q, self._bonus_replay, s)
        self.steps = self._learnt_at = 0  # counted over the bouts alone

    def values(self, actor: Actor, weights: np.ndarray) -> np.ndarray:
        """[rows, outputs] for what the actor sees, times each row's weight.

        No network knows what an untried action does, so the boldest rows try it.
        """
        values = self._q.values("online", actor.inputs)
        seen = self._replay.device.get_all(actor.newest_frames())
        untried = self.novelty.untried(seen, values.shape[1]) & (weights > BOLD)
        return weights * (values + untried * (UNTRIED / self._q.head.unit))

    def learn(self) -> None:
        if self.steps - self._learnt_at >= ROUND:
            self._learnt_at = self.steps
            self.novelty.catch_up()
            self._bonus_replay.written = self._replay.written
            self._learner.learn(self.steps)
            self._learner.metrics()  # which are of no use, and would pile up

    def state(self) -> CuriosityState:
        parts = self.novelty.state(), self._bonus_replay.state(), self._learner.state()
        return CuriosityState(self.steps, self._learnt_at, *parts)

    def restore(self, state: CuriosityState) -> None:
        self.steps, self._learnt_at = state.steps, state.learnt_at
        self.novelty.restore(state.novelty)
        self._bonus_replay.restore(state.replay)
        self._learner.restore(state.learner)
