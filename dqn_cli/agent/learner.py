"""Q-learning: fit the online network to TD targets, and let the other networks follow it."""

import math
from typing import NamedTuple

import msgspec
import numpy as np

from dqn_cli.agent.conservative import Conservative
from dqn_cli.agent.mirroring import Mirroring
from dqn_cli.agent.objective import Objective
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Draw, ReplayBuffer
from dqn_cli.agent.replay.samplers import Prioritized, PrioritizedState, Uniform
from dqn_cli.agent.scaling import Scaling, ScalingState
from dqn_cli.engines.architecture import Weights
from dqn_cli.engines.base import MOMENTS, NETWORKS, EngineState, Network
from dqn_cli.envs.observations import Array
from dqn_cli.errors import Diverged
from dqn_cli.settings import Settings

BLOCK_ROWS = 512  # updates that are due together share one draw and one pass for their targets
IMAGE_BLOCK_ROWS, IMAGE_BLOCK_UPDATES = 128, 4  # whichever is more
BLOCKS_PER_READING = 16  # how often the loss is worked out, for the log
AVERAGE_RATE = 0.25
LARGEST_IN_UNITS = 1e15  # beyond this, the square of a reward overflows in the gradient's norm


class Reading(NamedTuple):
    """A sample of how learning goes. Its numbers stay on the device until the log needs them."""

    step: int
    loss: Array
    mean_q: Array


class LearnerState(msgspec.Struct):
    updates: int
    syncs: int
    clock: int
    blocks: int
    weights: dict[str, Weights]  # of each network, and of Adam's moments
    engine: EngineState
    sampler: PrioritizedState | None
    scaling: ScalingState
    readings: list[tuple[int, float, float]]


class Learner:
    def __init__(
        self,
        q: QFunction,
        replay: ReplayBuffer,
        settings: Settings,
        mirroring: Mirroring | None = None,
    ) -> None:
        s = self._settings = settings
        self._q, self._engine, self._replay = q, q.engine, replay
        self._sampler = (
            Prioritized(replay, s.priority_alpha, s.priority_beta, s.priority_beta_steps, s.seed)
            if s.prioritized
            else Uniform(replay)
        )
        self._mirroring = mirroring
        self.scaling = Scaling(q, replay, settings)
        self.policy_network: Network = "average" if s.average_steps else "online"
        self.updates = self.syncs = self._clock = self._blocks = 0
        self._block_size = max(1, BLOCK_ROWS // s.batch_size)
        if q.engine.architecture.images:
            self._block_size = max(IMAGE_BLOCK_UPDATES, IMAGE_BLOCK_ROWS // s.batch_size)
        self._descend_on_device = q.engine.device.compile(self._descend)
        self._readings: list[Reading] = []

    def learn(self, steps: int) -> None:
        """Do the updates and syncs that are due after `steps` steps, in their order."""
        s, interval = self._settings, self._settings.target_update_interval
        averaging, before = self._average_interval(steps), self._clock
        while self._clock < steps:
            self._clock = min(steps, (self._clock // interval + 1) * interval)
            rounds = self._clock // s.train_freq - s.learning_starts // s.train_freq
            if (due := rounds * s.gradient_steps - self.updates) > 0:
                self._update_in_blocks(due, steps)
                self.updates += due
            if self._clock % interval == 0:
                self._engine.blend("target", s.tau)
                self.syncs += 1
        if averaging and (passed := steps // averaging - before // averaging):
            self._engine.blend("average", 1 - (1 - AVERAGE_RATE) ** passed)

    def rehearse(self, updates: int) -> None:
        """Learn, and then sync all networks, while the clock stands still."""
        self._update_in_blocks(updates, self._clock)
        self._engine.blend("target", 1)
        self._engine.blend("average", 1)

    def _update_in_blocks(self, count: int, steps: int) -> None:
        self.scaling.refresh(self._replay.logged + steps)
        for done in range(0, count, self._block_size):
            self._update(min(self._block_size, count - done))

    def _update(self, count: int) -> None:
        """Take `count` steps of gradient descent, on one draw from the replay."""
        draw = self._sampler.draw(count * self._settings.batch_size, self._clock)
        if self._settings.data:
            draw = draw._replace(logged=self._replay.is_logged(draw.slots).astype(np.float32))
        objective = self._descend_on_device(draw)
        if self._settings.prioritized:
            self._sampler.report(objective.td_errors())
        if self._blocks % BLOCKS_PER_READING == 0:
            self._readings.append(Reading(self._clock, objective.loss(), objective.mean_q()))
        self._blocks += 1

    def _descend(self, draw: Draw) -> Objective:
        """The part of `_update` that never leaves the device."""
        batch, size = self._replay.gather(draw), self._settings.batch_size
        if self.scaling.blurring:
            self.scaling.blurring.blur(batch, draw)
        if self._mirroring:
            self._mirroring.turn(batch)
        conservative = None
        if draw.logged is not None:
            conservative = Conservative(self._q, batch, draw.logged, self._replay.logged)
        objective = Objective(self._q, batch, draw.importance, self._settings, conservative)
        for start in range(0, len(batch.actions), size):
            rows = slice(start, start + size)
            outputs = self._engine.forward({k: v[rows] for k, v in batch.observations.items()})
            self._engine.backward(objective.gradient(outputs, rows))
        return objective

    def _average_interval(self, steps: int) -> int:
        """Steps between two moves of the averaged network towards the online one.

        The interval starts short, so that the average soon forgets the random first weights.
        """
        young = max(100, 1 << (max(0, steps - self._settings.learning_starts) // 64).bit_length())
        return min(young, math.ceil(self._settings.average_steps * AVERAGE_RATE))

    def metrics(self) -> dict[str, float]:
        """Means since the last call. Only here does the host wait for a loss."""
        readings, self._readings = self._finite_readings(), []
        if not readings:
            return {}
        _, loss, value = np.mean(readings, axis=0).tolist()
        return {"train/loss": loss, "train/q_mean": value} | self._q.head.metrics()

    def policy_weights(self) -> Weights:
        return self._finite_weights(self.policy_network)

    def state(self) -> LearnerState:
        return LearnerState(
            updates=self.updates,
            syncs=self.syncs,
            clock=self._clock,
            blocks=self._blocks,
            weights={part: self._finite_weights(part) for part in (*NETWORKS, *MOMENTS)},
            engine=self._engine.state(),
            sampler=self._sampler.state(),
            scaling=self.scaling.state(),
            readings=self._finite_readings(),
        )

    def restore(self, state: LearnerState) -> None:
        self.updates, self.syncs = state.updates, state.syncs
        self._clock, self._blocks = state.clock, state.blocks
        for part, weights in state.weights.items():
            self._engine.load(part, weights)
        self._engine.restore(state.engine)
        self._sampler.restore(state.sampler)
        self.scaling.restore(state.scaling)
        self._readings = [Reading(*reading) for reading in state.readings]

    def _finite_readings(self) -> list[tuple[int, float, float]]:
        readings = [(step, float(loss), float(value)) for step, loss, value in self._readings]
        for step, loss, _ in readings:
            if not math.isfinite(loss):
                raise self._diverged("the loss", step)
        return readings

    def _finite_weights(self, part: str) -> Weights:
        weights = self._engine.weights(part)
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise self._diverged("a weight, and so the loss,", self._clock)
        return weights

    def _diverged(self, what: str, step: int) -> Diverged:
        largest = float(abs(self._replay.columns["reward"]).max())
        way_out = (
            f"A reward of size {largest:g} overflowed it. Make that reward smaller."
            if largest > LARGEST_IN_UNITS * self._q.head.unit
            else "Start again with a lower --learning-rate."
        )
        return Diverged(
            f"Learning diverged: {what} was NaN or infinite by step {step:,}. {way_out}"
        )
