"""Q-learning: fit the online network to TD targets from the replay, and sync its followers."""

import math
from typing import Any

import numpy as np

from dqn_cli.agent import bootstrap
from dqn_cli.agent.bootstrap import legal_actions
from dqn_cli.agent.calibration import Calibration
from dqn_cli.agent.heads import Categorical
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import Batch, ReplayBuffer
from dqn_cli.agent.samplers import Prioritized, Uniform
from dqn_cli.engines.base import MOMENTS, NETWORKS, Array, Network
from dqn_cli.envs.observations import Fields
from dqn_cli.errors import Diverged
from dqn_cli.settings import Settings

BLOCK_ROWS = 512  # updates that are due together share one draw and one pass for their targets
IMAGE_BLOCK_ROWS = 128
BLOCKS_PER_READING = 16  # how often the loss is worked out, for the log
AVERAGE_RATE = 0.25
LARGEST_IN_UNITS = 1e15  # beyond this, the square of a reward overflows in the gradient's norm


class Learner:
    def __init__(self, q: QFunction, replay: ReplayBuffer, settings: Settings) -> None:
        s = self._settings = settings
        self._q, self._engine, self._replay = q, q.engine, replay
        self._xp: Any = q.engine.device.xp
        self._sampler = (
            Prioritized(replay, s.priority_alpha, s.priority_beta, s.priority_beta_steps, s.seed)
            if s.prioritized
            else Uniform(replay)
        )
        self.calibration = Calibration(q, replay, settings)
        self.policy_network: Network = "average" if s.average_steps else "online"
        self.updates = self.syncs = self._clock = self._blocks = 0
        block_rows = IMAGE_BLOCK_ROWS if q.engine.architecture.images else BLOCK_ROWS
        self._block_size = max(1, block_rows // s.batch_size)
        self._rows = q.engine.device.put(np.arange(s.batch_size))
        self._learn_block = q.engine.device.compile(self._block)
        self._readings: list[tuple[int, Array, Array]] = []  # the step, the loss and the value

    def learn(self, steps: int) -> None:
        """Do the updates and syncs that are due after `steps` steps, in their order."""
        s, interval = self._settings, self._settings.target_update_interval
        averaging, before = self._average_interval(steps), self._clock
        while self._clock < steps:
            self._clock = min(steps, (self._clock // interval + 1) * interval)
            rounds = self._clock // s.train_freq - s.learning_starts // s.train_freq
            if (due := rounds * s.gradient_steps - self.updates) > 0:
                self.calibration.refresh(steps)
                for done in range(0, due, self._block_size):
                    self._update(min(self._block_size, due - done))
            if self._clock % interval == 0:
                self._engine.blend("target", s.tau)
                self.syncs += 1
        if averaging and (passed := steps // averaging - before // averaging):
            self._engine.blend("average", 1 - (1 - AVERAGE_RATE) ** passed)

    def targets(self, batch: Batch) -> Array:
        """What the outputs for the actions taken should be, [batch, atoms]."""
        s, xp, head, predict = self._settings, self._xp, self._q.head, self._engine.predict
        returns = batch.returns * self.calibration.inverse_unit
        later, legal = batch.next_observations, legal_actions(batch.next_observations)
        beliefs = head.beliefs(predict("target", later, True))
        values = (
            self._q.values_of(predict("online", later, True)) if s.double else head.values(beliefs)
        )
        if not s.munchausen:
            return head.target(
                returns, batch.discounts, bootstrap.greedy(xp, beliefs, values, legal)
            )
        now, temperature = batch.observations, s.munchausen_temperature
        values_now = self._q.values_of(predict("target", now, True))
        bonus = bootstrap.munchausen_bonus(
            xp, values_now, legal_actions(now), batch.actions, temperature
        )
        belief, entropy = bootstrap.soft(xp, beliefs, values, legal, temperature)
        return head.target(returns + bonus + batch.discounts * entropy, batch.discounts, belief)

    def _average_interval(self, steps: int) -> int:
        """A young run averages over about its last tenth, or its first weights would linger."""
        young = max(100, 1 << (max(0, steps - self._settings.learning_starts) // 64).bit_length())
        return min(young, math.ceil(self._settings.average_steps * AVERAGE_RATE))

    def _block(self, drawn: Fields) -> tuple[Array, Array]:
        """Several updates, wholly on the device. Returns their outputs and their targets."""
        xp, size = self._xp, self._settings.batch_size
        batch = self._replay.gather(drawn)
        targets = self.targets(batch)
        chosen = xp.empty_like(targets)
        for start in range(0, len(targets), size):
            part = slice(start, start + size)
            outputs = self._engine.forward(
                {name: x[part] for name, x in batch.observations.items()}
            )
            taken = self._rows, batch.actions[part]
            chosen[part] = outputs[taken]
            weights = drawn["weights"][part, None] / size if "weights" in drawn else 1 / size
            gradient = xp.zeros_like(outputs)
            gradient[taken] = weights * self._q.head.gradient(chosen[part], targets[part])
            self._engine.backward(gradient)
        return chosen, targets

    def _update(self, count: int) -> None:
        head, unit = self._q.head, self._q.unit
        drawn = self._sampler.draw(count * self._settings.batch_size, self._clock)
        chosen, targets = self._learn_block(drawn)
        if self._settings.prioritized:
            self._sampler.report(head.error(chosen, targets))
        if self._blocks % BLOCKS_PER_READING == 0:
            loss, value = head.loss(chosen, targets).mean(), self._q.values_of(chosen).mean() * unit
            self._readings.append((self._clock, loss, value))
        self.updates += count
        self._blocks += 1

    def metrics(self) -> dict[str, float]:
        """Means since the last call. Only here does the host wait for a loss."""
        readings, self._readings = self._finite_readings(), []
        if not readings:
            return {}
        _, loss, value = np.mean(readings, axis=0).tolist()
        metrics = {"train/loss": loss, "train/q_mean": value}
        if isinstance(self._q.head, Categorical):
            metrics["train/support_clipping"] = float(self._q.head.clipped[0])
        return metrics

    def policy_weights(self) -> dict[str, np.ndarray]:
        return self._finite_weights(self.policy_network)

    def state(self) -> dict[str, Any]:
        return {
            "counters": [self.updates, self.syncs, self._clock, self._blocks],
            "weights": {part: self._finite_weights(part) for part in (*NETWORKS, *MOMENTS)},
            "engine": self._engine.state(),
            "sampler": self._sampler.state(),
            "calibration": self.calibration.state(),
            "readings": self._finite_readings(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.updates, self.syncs, self._clock, self._blocks = state["counters"]
        for part, weights in state["weights"].items():
            self._engine.load(part, weights)
        self._engine.restore(state["engine"])
        self._sampler.restore(state["sampler"])
        self.calibration.restore(state["calibration"])
        self._readings = [(step, loss, value) for step, loss, value in state["readings"]]

    def _finite_readings(self) -> list[tuple[int, float, float]]:
        readings = [(step, float(loss), float(value)) for step, loss, value in self._readings]
        for step, loss, _ in readings:
            if not math.isfinite(loss):
                raise self._diverged("loss", step)
        return readings

    def _finite_weights(self, part: str) -> dict[str, np.ndarray]:
        weights = self._engine.weights(part)
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise self._diverged("loss, and with it a weight,", self._clock)
        return weights

    def _diverged(self, what: str, step: int) -> Diverged:
        largest = float(abs(self._replay.steps["reward"]).max())
        way_out = (
            f"A reward of size {largest:g} overflowed it. Make that reward smaller."
            if largest > LARGEST_IN_UNITS * self._q.unit
            else "Start again with a lower --learning-rate."
        )
        return Diverged(
            f"Learning diverged: the {what} was NaN or infinite by step {step:,}. {way_out}"
        )
