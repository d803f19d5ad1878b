"""An engine's networks, read through a head as Q-values."""

from functools import partial

import numpy as np

from dqn_cli.agent.choosing import make_chooser
from dqn_cli.agent.heads import make_head
from dqn_cli.engines.base import NETWORKS, Engine, Network
from dqn_cli.envs.observations import Array, Observations, legal_actions
from dqn_cli.settings import Settings


class QFunction:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.head = make_head(settings, engine.device)
        self.chooser = make_chooser(engine.device, engine.architecture.parts)
        self.gap_share = settings.gap_share  # of each gap between outputs, what learning added
        self._on_device = {
            (network, noise): engine.device.compile(
                partial(self._values, network, noise), row_by_row=True
            )
            for network in NETWORKS
            for noise in (False, True)
        }

    def values(self, network: Network, inputs: Observations, noise: bool = False) -> np.ndarray:
        """[rows, actions] on the host, in the head's units, for inputs from either side."""
        return self.engine.device.get(self._on_device[network, noise](inputs))

    def best(self, values: Array, inputs: Observations) -> Array:
        """The actions that a TD target goes on with, given these values of these inputs."""
        return self.chooser.best(values, legal_actions(inputs))

    def _values(self, network: Network, noise: bool, inputs: Observations) -> Array:
        return self.head.values_of(self.engine.predict(network, inputs, noise))
