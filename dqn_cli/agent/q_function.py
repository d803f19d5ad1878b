"""An engine's networks, read through a head as Q-values."""

import numpy as np

from dqn_cli.agent.choosing import make_chooser
from dqn_cli.agent.heads import make_head
from dqn_cli.engines.base import Engine, Network
from dqn_cli.envs.observations import Observations
from dqn_cli.settings import Settings


class QFunction:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.engine = engine
        self.head = make_head(settings, engine.device)
        self.chooser = make_chooser(engine.device, engine.architecture.parts)
        self.gap_share = settings.gap_share  # of each gap between outputs, what learning added

    def values(self, network: Network, inputs: Observations, noise: bool = False) -> np.ndarray:
        """[rows, actions] on the host, in the head's units, for inputs on the host."""
        device = self.engine.device
        if device.xp is not np:
            inputs = {name: device.put(values) for name, values in inputs.items()}
        return device.get(self.head.values_of(self.engine.predict(network, inputs, noise)))
