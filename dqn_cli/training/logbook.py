"""Gather what happened since the last row of metrics, and write the next."""

import logging

from dqn_cli.agent.agent import Agent
from dqn_cli.envs.episodes import Episodes
from dqn_cli.storage.metrics import MetricsLog, Row
from dqn_cli.training.referee import episode_metrics

log = logging.getLogger(__name__)

FEWEST_STEPS_A_ROW, ROW_GROWTH = 500, 1.01
NOTABLE_CLIPPING = 0.01


class Logbook:
    def __init__(self, metrics: MetricsLog, agent: Agent, episodes: Episodes) -> None:
        self._metrics, self._agent, self._episodes = metrics, agent, episodes
        self.rows = metrics.rows
        self.pending: Row = {}  # for the next row
        self._clipping_told = False
        self._follow(self.rows[-1] if self.rows else {"step": 0, "seconds": 0})

    def write(self, seconds: float) -> None:
        steps, pending, finished = self._agent.steps, self.pending, self._episodes.finished
        self.pending, self._episodes.finished = {}, []
        if steps == self._last["step"]:  # written before a stop
            return
        speed = (steps - self._last["step"]) / max(seconds - self._last["seconds"], 1e-6)
        row = {
            "step": steps,
            "seconds": seconds,
            "train/epsilon": self._agent.explorer.epsilon(steps),
            "time/steps_per_second": speed,
            **pending,
            **self._agent.learner.metrics(),
            **episode_metrics("train", finished, "episode_return"),
        }
        self._metrics.add(row)
        self._follow(row)
        if row.get("train/support_clipping", 0) > NOTABLE_CLIPPING and not self._clipping_told:
            self._clipping_told = True
            log.warning(
                f"At step {steps:,}, targets outside the categorical head's atoms are being "
                "clipped. If train/support_clipping stays up, widen --v-min and --v-max."
            )

    def close(self) -> None:
        self._metrics.close()

    def _follow(self, row: Row) -> None:
        self._last = row
        self.due = max(row["step"] + FEWEST_STEPS_A_ROW, row["step"] * ROW_GROWTH)
