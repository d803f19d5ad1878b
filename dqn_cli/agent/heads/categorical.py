"""The head of C51, whose atoms spread to cover the returns that the replay shows."""

import logging

import numpy as np

from dqn_cli.agent.heads.scalar import Experience, Head, HeadState
from dqn_cli.agent.softmax import log_softmax
from dqn_cli.engines.architecture import OutputMap
from dqn_cli.engines.base import Device
from dqn_cli.envs.observations import Array
from dqn_cli.settings import Settings

log = logging.getLogger(__name__)

HEADROOM = 1.25  # how far the atoms reach past the returns that made them spread
FIT_STEPS = 100
NOTABLE_CLIPPING = 0.01


class Categorical(Head):
    """Logits over evenly spaced returns, with the cross-entropy (Bellemare et al. 2017)."""

    def __init__(self, settings: Settings, device: Device) -> None:
        super().__init__(settings, device)
        self.support = device.zeros((settings.atoms,), np.dtype(np.float32))
        self._clipped = device.zeros((1,), np.dtype(np.float32))  # see `target`
        self._warned = False
        if settings.v_min is None or settings.v_max is None:
            self._place(-1.0, 1.0)  # until there is data
        else:
            self._place(settings.v_min, settings.v_max)

    def beliefs(self, outputs: Array) -> Array:
        return self.xp.exp(log_softmax(self.xp, outputs))

    def values(self, beliefs: Array) -> Array:
        return (beliefs * self.support).sum(axis=-1)

    def logits(self, outputs: Array) -> tuple[Array, Array]:
        beliefs, spacing = self.beliefs(outputs), self.support[1] - self.support[0]
        values = self.values(beliefs)
        return values / spacing, beliefs * (self.support - values[..., None]) / spacing

    def target(self, returns: Array, discounts: Array, next_beliefs: Array) -> Array:
        """Back up each atom, then share its mass between the two nearest atoms (their eq. 7)."""
        support = self.support
        moved = super().target(returns, discounts, support)
        spacing = support[1] - support[0]
        kept = moved.clip(support[0], support[-1])
        # The share of the support's width by which clipping moves the mean target.
        self._clipped[:] = (abs(moved - kept) * next_beliefs).mean() / spacing
        position = (kept - support[0]) / spacing
        lower = self.xp.floor(position).clip(0, len(support) - 2)
        upper_mass = next_beliefs * (position - lower)
        spread = self._device.sum_into_columns
        return spread(lower, next_beliefs - upper_mass) + spread(lower + 1, upper_mass)

    def loss(self, chosen: Array, target: Array) -> Array:
        return -(target * log_softmax(self.xp, chosen)).sum(axis=1)

    def gradient(self, chosen: Array, target: Array) -> Array:
        return self.beliefs(chosen) - target

    def error(self, chosen: Array, target: Array) -> Array:
        """The KL divergence, as in Rainbow."""
        entropy = -(target * self.xp.log(target + 1e-12)).sum(axis=1)
        return abs(self.loss(chosen, target) - entropy)

    def fit_scale(self, experience: Experience, first: bool) -> OutputMap | None:
        """Spread the atoms, unless the user has placed them. The unit stays 1."""
        if self._settings.v_min is not None:
            return None
        low, high = return_range(experience.rewards(), experience.returns())
        old_low, old_high = before = (0.0, 0.0) if first else self.bounds
        if old_low <= low and high <= old_high:
            return None
        self._place(
            HEADROOM * low if low < old_low else old_low,
            HEADROOM * high if high > old_high else old_high,
        )
        old, new = (np.linspace(*ends, len(self.support)) for ends in (before, self.bounds))
        return None if first else logit_map(experience.outputs(), old, new)

    def metrics(self) -> dict[str, float]:
        if (clipped := float(self._clipped[0])) > NOTABLE_CLIPPING and not self._warned:
            self._warned = True
            log.warning(
                "Targets outside the categorical head's atoms are being clipped. If "
                "train/support_clipping stays up, widen --v-min and --v-max."
            )
        return {"train/support_clipping": clipped}

    def state(self) -> HeadState:
        return HeadState(self.unit, self.bounds)

    def restore(self, state: HeadState) -> None:
        if state.support is None:
            raise ValueError("a categorical head needs its support")
        super().restore(state)
        self._place(*state.support)

    def _place(self, low: float, high: float) -> None:
        self.bounds = low, high
        self.support[:] = self._device.put(np.linspace(low, high, len(self.support), dtype="f4"))


def return_range(rewards: np.ndarray, returns: np.ndarray) -> tuple[float, float]:
    """Bounds for most returns and all rewards."""
    low, high = np.quantile(returns, [0.02, 0.98])
    return float(min(low, rewards.min(), 0)), float(max(high, rewards.max(), 0))


def logit_map(logits: np.ndarray, old: np.ndarray, new: np.ndarray) -> OutputMap:
    """Fit `logits @ mix + offset` to say on the `new` atoms what `logits` say on the `old`.

    Adding probabilities is not linear in logits, so this is a multinomial regression. Each new
    atom starts as the nearest old one, or unlikely if it lies outside; the steps are Böhning's.
    """
    shares = (1 - abs(old[:, None] - new) / (new[1] - new[0])).clip(0)
    logits = log_softmax(np, logits.astype(np.float64))
    wanted = np.exp(logits) @ shares
    inputs = np.c_[logits - logits.mean(axis=1, keepdims=True), np.ones(len(logits))]
    solver = np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T)
    distances = abs(old[:, None] - new)
    outside = distances.min(axis=0) > old[1] - old[0]
    fit = np.vstack([np.eye(len(old))[:, distances.argmin(axis=0)], -3.0 * outside])
    for _ in range(FIT_STEPS):
        fit += 2 * solver @ (wanted - np.exp(log_softmax(np, inputs @ fit)))
    return OutputMap(fit[:-1] - fit[:-1].mean(axis=0), fit[-1])
