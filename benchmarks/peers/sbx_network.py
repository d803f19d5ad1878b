"""Give SBX the layers of a workload.

Its DQN reads only the first entry of `net_arch` and always builds two layers of that width,
which would not be equal work on 120x84 or on four layers.
"""

import flax.linen as nn
import jax
from sbx.dqn import policies


def use_layers(hidden: tuple[int, ...]) -> None:
    class QNetwork(policies.QNetwork):
        @nn.compact
        def __call__(self, x: jax.Array) -> jax.Array:
            x = x.reshape(len(x), -1)
            for width in hidden:
                x = self.activation_fn(nn.Dense(width)(x))
            return nn.Dense(self.n_actions)(x)

    policies.QNetwork = QNetwork
