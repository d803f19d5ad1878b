"""The compiled engine's noisy layers (Fortunato et al. 2018).

Weights are drawn from their means and spreads, and the plain kernels then run on those.
"""

import functools

import numpy as np

from dqn_cli.engines import kernels
from dqn_cli.engines.base import NETWORKS, Network
from dqn_cli.engines.kernels import aligned_zeros

bind = functools.partial(kernels.bind, "add_times_noise", group="noise")

DRAWS_AT_ONCE = 64


class NoisyLayers:
    def __init__(
        self,
        flat: dict[str, np.ndarray],
        gradient: np.ndarray,
        plan: np.ndarray,
        offsets: dict[str, int],
        seed: int,
    ) -> None:
        """`flat` has each network's weights, which end with the spreads."""
        spread_plan = plan.reshape(-1, 4).copy()
        for layer, row in enumerate(spread_plan):
            row[2:] = [offsets.get(f"layers.{layer}.{x}_sigma", 0) for x in ("weight", "bias")]
        self._flat, self._seed = flat, seed
        self.weights = aligned_zeros(int(plan[-1] + plan[-3]))  # up to the last bias
        self.draws = 0
        self._noise = aligned_zeros(DRAWS_AT_ONCE, int(spread_plan[:, :2].sum()))
        self._block = self._at = -1
        self._add = {
            n: bind(self.weights, plan, flat[n], spread_plan, self._noise) for n in NETWORKS
        }
        self._add_gradient = bind(gradient, spread_plan, gradient, plan, self._noise)

    def draw(self, network: Network) -> None:
        """Fill `weights`. The count of draws alone decides the noise, so a resume is exact."""
        block, row = divmod(self.draws, DRAWS_AT_ONCE)
        if block != self._block:
            rng = np.random.default_rng([self._seed, block, 1])
            normal = rng.standard_normal(self._noise.shape, np.float32)
            self._noise[:], self._block = np.sign(normal) * np.sqrt(abs(normal)), block
        self.draws, self._at = self.draws + 1, row * self._noise.shape[1]
        self.weights[:] = self._flat[network][: len(self.weights)]
        self._add[network](self._at)

    def backward(self) -> None:
        """From the gradient in the drawn weights, add that in their spreads."""
        self._add_gradient(self._at)
