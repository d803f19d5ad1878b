"""Fit the scales of the inputs and outputs to the replay, so that no task needs them tuned."""

import math

import msgspec
import numpy as np

from dqn_cli.agent.blurring import Blur, Blurring, blur_for
from dqn_cli.agent.heads import HeadState
from dqn_cli.agent.input_scales import fit_inputs, fit_pictures
from dqn_cli.agent.penalties import Penalties, Pricing
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.engines.architecture import Weights
from dqn_cli.engines.base import NETWORKS
from dqn_cli.settings import Settings

GROWTH = 1.25  # fit again when the run has grown by this factor
OBSERVATIONS, NUMBERS, RETURNS, OUTPUTS = 4096, 1_000_000, 512, 2048  # the most in a sample


class ScalingState(msgspec.Struct):
    due: float
    outputs_fitted: bool
    fits_inputs: bool
    head: HeadState
    pricing: Pricing | None = None
    blur: Blur | None = None


class Scaling:
    """Fits the scales again as the run grows, and gives the head samples of the replay."""

    def __init__(self, q: QFunction, replay: ReplayBuffer, settings: Settings) -> None:
        self._q, self._engine, self._replay, self._gamma = q, q.engine, replay, settings.gamma
        self._penalties = Penalties(replay)
        self._prices_penalties = settings.price_penalties
        self._due = 0.0
        self._searched = 0  # how far the replay has been searched for a first reward
        self.outputs_fitted = False  # until a reward other than 0 is seen
        architecture = q.engine.architecture
        on_boards = architecture.frame_stack * sum(map(len, architecture.boards))
        self._fits_numbers = settings.normalize_observations and on_boards < architecture.numbers
        self._pictures = list(architecture.images) if architecture.normalizes_images else []
        self.fits_inputs = self._fits_numbers or bool(self._pictures)
        self.blurring = None
        if settings.blur_recorded and replay.holds_floats("numbers"):
            width = replay.observations["numbers"].shape[1]
            self.blurring = Blurring(q.engine.device, _sample_size(width), width, settings.seed)

    def refresh(self, steps: int) -> None:
        self._penalties.catch_up()
        if steps < self._due and (self.outputs_fitted or not self._new_reward()):
            return
        if self.fits_inputs:
            self._fit_inputs()
        if self.blurring:
            self.blurring.restore(
                blur_for(self._sample("numbers", False), self._engine.architecture.memory)
            )
        self._due, engine = steps * GROWTH, self._engine
        if self._prices_penalties:
            self._penalties.fit()
        if self.rewards().any():
            if change := self._q.head.fit_scale(self, first=not self.outputs_fitted):
                for network in NETWORKS:
                    weights = engine.weights(network)
                    engine.load(network, engine.architecture.with_outputs_mapped(weights, change))
            self.outputs_fitted = True

    def rewards(self) -> np.ndarray:
        """Those of the replay's steps, but for huge penalties."""
        replay, pricing, filled = self._replay, self._penalties.pricing, len(self._replay)
        rewards = replay.rewards_to_learn[:filled][replay.columns["back"][:filled] > 0]
        return rewards[rewards > pricing.floor] if pricing else rewards

    def terminates(self) -> bool:
        columns, filled = self._replay.columns, len(self._replay)
        return bool((columns["terminated"][:filled] & (columns["back"][:filled] > 0)).any())

    def returns(self) -> np.ndarray:
        """Discounted returns as they were seen. An unfinished one is taken to repeat for ever."""
        windows = self._replay.long_windows(RETURNS, int(3 / max(1 - self._gamma, 1e-3)))
        repeats = windows.discounts if self._gamma < 1 else 0
        return windows.returns / np.maximum(1 - repeats, 1e-3)

    def outputs(self) -> np.ndarray:
        """[rows, atoms]: a sample of what the networks predict for the replay."""
        engine, replay = self._engine, self._replay
        seen = replay.gather(engine.device.put_all(replay.long_windows(RETURNS, 1))).observations
        outputs = [engine.device.get(engine.predict(network, seen)) for network in NETWORKS]
        rows = np.concatenate(outputs).reshape(-1, engine.architecture.atoms)
        return rows[np.random.default_rng(replay.written).integers(len(rows), size=OUTPUTS)]

    def state(self) -> ScalingState:
        head, pricing = self._q.head.state(), self._penalties.pricing
        blur = self.blurring.state if self.blurring else None
        return ScalingState(self._due, self.outputs_fitted, self.fits_inputs, head, pricing, blur)

    def restore(self, state: ScalingState) -> None:
        self._due, self.outputs_fitted = state.due, state.outputs_fitted
        self.fits_inputs = state.fits_inputs
        self._q.head.restore(state.head)
        self._penalties.restore(state.pricing)
        if self.blurring:
            self.blurring.restore(state.blur)

    def _new_reward(self) -> bool:
        replay, start = self._replay, self._searched
        self._searched = replay.written
        slots = np.arange(max(start, replay.written - replay.capacity), replay.written)
        return bool(replay.columns["reward"][slots % replay.capacity].any())

    def _sample(self, name: str, replace: bool = True) -> np.ndarray:
        """Of a field of the replay's observations."""
        replay, field = self._replay, self._replay.observations[name]
        most = OBSERVATIONS if replace else len(replay)
        count = min(_sample_size(math.prod(field.shape[1:])), most)
        rows = np.random.default_rng(replay.written).choice(len(replay), count, replace)
        return replay.device.get(replay.device.take(field, replay.device.put(rows)))

    def _fit_inputs(self) -> None:
        engine, weights = self._engine, Weights()
        if self._fits_numbers and (sample := self._sample("numbers")).dtype != bool:
            knees = engine.weights("online").get("knee") if self._due else None
            weights |= fit_inputs(engine.architecture, sample, knees)
        for name in self._pictures:
            weights |= fit_pictures(engine.architecture, name, self._sample(name))
        for network in NETWORKS if weights else ():
            engine.load(network, weights)


def _sample_size(numbers: int) -> int:
    return min(OBSERVATIONS, max(256, NUMBERS // numbers))
