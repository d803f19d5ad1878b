"""An engine's networks, read as Q-values."""

from typing import Any

import numpy as np

from dqn_cli.agent.bootstrap import legal_actions, masked
from dqn_cli.agent.heads import Categorical, make_head
from dqn_cli.engines.base import Array, Engine, Network
from dqn_cli.envs.observations import Fields
from dqn_cli.settings import Settings


class QFunction:
    """The networks predict in `unit`s of reward, which keeps their outputs small."""

    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.head = make_head(settings, engine.device)
        self.unit = 1.0

    def values_of(self, outputs: Array) -> Array:
        return self.head.values(self.head.beliefs(outputs))

    def values(self, network: Network, observations: Fields, noise: bool = False) -> np.ndarray:
        """[rows, actions] on the host, in `unit`s, for observations on the host."""
        device = self.engine.device
        inputs = {name: device.put(values) for name, values in observations.items()}
        return device.get(self.values_of(self.engine.predict(network, inputs, noise)))

    def greedy(self, network: Network, observations: Fields, noise: bool = False) -> list[int]:
        values = self.values(network, observations, noise)
        return masked(np, values, legal_actions(observations)).argmax(axis=1).tolist()

    def state(self) -> dict[str, Any]:
        """What gives the weights their meaning."""
        support = self.head.bounds if isinstance(self.head, Categorical) else None
        return {"unit": self.unit, "support": support}

    def restore(self, state: dict[str, Any]) -> None:
        self.unit = state["unit"]
        if isinstance(self.head, Categorical):
            self.head.place(*state["support"])
