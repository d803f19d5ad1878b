"""Estimate a policy's return from a log, by fitted Q evaluation (Le et al. 2019).

A second network learns what each action is worth if the policy goes on from it. The policy then
returns what the log did, plus what the logged actions lost against its own (Kakade and Langford
2002). So the estimate is exact where the two agree, and a guess where the log shows little.
"""

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec.structs import replace

from dqn_cli import engines
from dqn_cli.agent.agent import Agent
from dqn_cli.agent.learner import Learner
from dqn_cli.agent.q_function import QFunction
from dqn_cli.engines.base import Engine
from dqn_cli.envs.observations import Array, Observations
from dqn_cli.settings import Settings
from dqn_cli.storage.checkpoint import Checkpoint
from dqn_cli.training.offline.held_out import HeldOut

HORIZONS, SYNC_UPDATES = 2, 12
# Where its recipe differs from the run's. With no `data`, it has no conservative term.
RECIPE: dict[str, Any] = {
    "data": "", "head": "scalar", "loss": "mse", "munchausen": False, "prioritized": False,
    "double": False, "advantage_learning": 0.0, "n_steps": 1, "tau": 1.0, "learning_starts": 0,
    "train_freq": 1, "gradient_steps": 1, "target_update_interval": SYNC_UPDATES,
    "average_steps": 400, "normalize_observations": True, "scale_values": True,
    "price_penalties": False, "cuda_graph": False,
}  # fmt: skip


class Critic(QFunction):
    """Its targets go on with the actions of another Q-function's averaged network."""

    def __init__(self, engine: Engine, settings: Settings, policy: QFunction) -> None:
        super().__init__(engine, settings)
        self._policy = policy

    def best(self, values: Array, inputs: Observations) -> Array:
        q = self._policy
        return q.best(q.head.values_of(q.engine.predict("average", inputs)), inputs)


def updates_needed(held_out: HeldOut) -> int:
    return HORIZONS * held_out.state.loaded.horizon * SYNC_UPDATES


def estimate_return(
    agent: Agent, policy: Checkpoint, held_out: HeldOut, goes_on: Callable[[], bool]
) -> float | None:
    """None if `goes_on` says no. The agent cannot train on afterwards."""
    agent.q.engine.load("average", policy.weights)
    agent.q.head.restore(policy.about.head)
    s = replace(agent.settings, seed=agent.settings.seed ^ 1, **RECIPE)
    architecture = replace(agent.q.engine.architecture, atoms=1, noisy=False)
    critic = Critic(engines.build(architecture, s), s, agent.q)
    replay = agent.replay.with_rewards(agent.replay.columns["reward"], s.gamma, s.n_steps)
    learner = Learner(critic, replay, s)
    for steps in range(0, updates_needed(held_out) + 1, SYNC_UPDATES):
        if not goes_on():
            return None
        learner.learn(steps)
    regrets, loaded = list[float](), held_out.state.loaded
    for batch in held_out.batches():
        values = critic.engine.predict("average", batch.observations)[..., 0]
        actions = critic.best(values, batch.observations), batch.actions
        own, logged = (critic.chooser.pick(values, each) for each in actions)
        regrets += (own - logged).tolist()
    estimate = loaded.mean_return + loaded.mean_length * critic.head.unit * statistics.fmean(
        regrets
    )
    return estimate if np.isfinite(estimate) else None
