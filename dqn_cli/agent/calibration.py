"""Fit the scales of the inputs and outputs to the replay, so that no task needs them tuned."""

from typing import Any

import numpy as np

from dqn_cli.agent.heads import Categorical, log_softmax
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.engines.base import NETWORKS
from dqn_cli.settings import Settings

GROWTH = 1.25  # calibrate again when the run has grown by this factor
OBSERVATIONS, NUMBERS, RETURNS = 4096, 1_000_000, 512  # the most that a sample holds
REWARDS_PER_UNIT, UNITS_PER_RETURN = 3, 5
UNIT_TOLERANCE = 4
LOGITS, FIT_STEPS = 2048, 100  # of the fit to a wider support


def standardisation(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shift and the scale of each column. A rarely lit column is not blown up."""
    shift = numbers.mean(axis=0, dtype=np.float64)
    deviations = numbers - shift
    spread = np.maximum(deviations.std(axis=0), abs(deviations).max(axis=0) / 5)
    spread = np.where(spread > 1e-30, spread, np.where(abs(shift) > 1e-30, abs(shift), 1))
    return shift.astype(np.float32), (1 / spread).astype(np.float32)


def typical_size(values: np.ndarray) -> float:
    """The median size of those that are not 0, but at least a hundredth of the largest."""
    sizes = abs(values[values != 0])
    return float(max(np.median(sizes), sizes.max() / 100)) if len(sizes) else 0.0


def value_unit(rewards: np.ndarray, returns: np.ndarray) -> float:
    """Adam's jitter is of a fixed size in units. It must drown neither a reward nor a return."""
    reward = typical_size(rewards)
    return min(REWARDS_PER_UNIT * reward, (typical_size(returns) or reward) / UNITS_PER_RETURN)


def return_range(rewards: np.ndarray, returns: np.ndarray) -> tuple[float, float]:
    """Bounds for most returns and all rewards."""
    low, high = np.quantile(returns, [0.02, 0.98])
    return float(min(low, rewards.min(), 0)), float(max(high, rewards.max(), 0))


def logit_map(
    logits: np.ndarray, old: np.ndarray, new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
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
    return fit[:-1] - fit[:-1].mean(axis=0), fit[-1]


class Calibration:
    def __init__(self, q: QFunction, replay: ReplayBuffer, settings: Settings) -> None:
        self._q, self._replay, self._settings = q, replay, settings
        self._due = 0.0
        self._searched = 0  # how far the replay has been searched for a first reward
        self.rewarded = False  # whether the outputs are on a scale that came from rewards
        self.fit_inputs = settings.normalize_observations
        self.inverse_unit = q.engine.device.put(np.ones(1, np.float32))

    def refresh(self, steps: int) -> None:
        if steps < self._due and (self.rewarded or not self._new_reward()):
            return
        self._due = steps * GROWTH
        numbers = self._replay.observations.get("numbers")
        if self.fit_inputs and numbers is not None:
            self._standardise(numbers)
        rewards = self._replay.steps["reward"][: len(self._replay)]
        if not rewards.any():
            return
        if isinstance(self._q.head, Categorical):
            if self._settings.v_min is None:
                self._widen_support(self._q.head, *return_range(rewards, self._returns()))
        elif self._settings.scale_values:
            self._change_unit(value_unit(rewards, self._returns()))
        self.rewarded = True

    def state(self) -> dict[str, Any]:
        return {
            "due": self._due,
            "rewarded": self.rewarded,
            "fit_inputs": self.fit_inputs,
        } | self._q.state()

    def restore(self, state: dict[str, Any]) -> None:
        self._due, self.rewarded, self.fit_inputs = (
            state["due"],
            state["rewarded"],
            state["fit_inputs"],
        )
        self._q.restore(state)
        self.inverse_unit[:] = 1 / self._q.unit

    def _new_reward(self) -> bool:
        replay, start = self._replay, self._searched
        self._searched = replay.written
        slots = np.arange(max(start, replay.written - replay.capacity), replay.written)
        return bool(replay.steps["reward"][slots % replay.capacity].any())

    def _standardise(self, numbers: Any) -> None:
        engine, filled = self._q.engine, len(self._replay)
        count = min(OBSERVATIONS, max(256, NUMBERS // numbers.shape[1]))
        rows = np.random.default_rng(self._replay.written).integers(filled, size=count)
        sample = engine.device.get(engine.device.take(numbers, engine.device.put(rows)))
        if sample.dtype != bool:
            shift, scale = (np.tile(x, self._settings.frame_stack) for x in standardisation(sample))
            for network in NETWORKS:
                engine.load(network, {"shift": shift, "scale": scale})

    def _change_unit(self, unit: float) -> None:
        """Rescale the last layer too, so that what was learnt keeps its value, as in PopArt."""
        ratio = self._q.unit / unit
        if self.rewarded:
            if 1 / UNIT_TOLERANCE < ratio < UNIT_TOLERANCE:
                return
            self._edit_last_layer(lambda name, values: values * np.float32(ratio))
        self._q.unit = unit
        self.inverse_unit[:] = 1 / unit

    def _returns(self) -> np.ndarray:
        """Discounted returns as they were seen. An unfinished one is taken to repeat for ever."""
        horizon = int(3 / max(1 - self._settings.gamma, 1e-3))
        windows = self._replay.long_windows(RETURNS, horizon)
        repeats = windows["discounts"] if self._settings.gamma < 1 else 0
        return windows["returns"] / np.maximum(1 - repeats, 1e-3)

    def _widen_support(self, head: Categorical, low: float, high: float) -> None:
        old_low, old_high = head.bounds if self.rewarded else (0.0, 0.0)
        if old_low <= low and high <= old_high:
            return
        head.place(
            1.25 * low if low < old_low else old_low, 1.25 * high if high > old_high else old_high
        )
        if self.rewarded:
            old, new = (
                np.linspace(*ends, self._settings.atoms)
                for ends in ((old_low, old_high), head.bounds)
            )
            mix, offset = logit_map(self._logits(), old, new)

            def remap(name: str, values: np.ndarray) -> np.ndarray:
                if name.endswith("sigma") or not values.size:
                    return values
                moved = mix.T @ values.reshape(len(values) // len(old), len(old), -1)
                moved += offset[:, None] if name == "bias" else 0
                return moved.reshape(values.shape).astype(np.float32)

            self._edit_last_layer(remap)

    def _logits(self) -> np.ndarray:
        """[rows, atoms]: a sample of what the networks predict for the replay."""
        engine, replay = self._q.engine, self._replay
        drawn = replay.long_windows(RETURNS, 1)
        seen = replay.gather({k: engine.device.put(v) for k, v in drawn.items()}).observations
        outputs = [engine.device.get(engine.predict(network, seen)) for network in NETWORKS]
        rows = np.concatenate(outputs).reshape(-1, self._settings.atoms)
        return rows[np.random.default_rng(replay.written).integers(len(rows), size=LOGITS)]

    def _edit_last_layer(self, edit: Any) -> None:
        engine = self._q.engine
        prefix = f"layers.{len(engine.architecture.hidden)}."
        for network in NETWORKS:
            weights = engine.weights(network)
            edited = {
                k: edit(k.removeprefix(prefix), v)
                for k, v in weights.items()
                if k.startswith(prefix)
            }
            if not engine.architecture.hidden:  # the table then feeds the outputs
                edited["table"] = edit("table", weights["table"].T).T
            engine.load(network, edited)
