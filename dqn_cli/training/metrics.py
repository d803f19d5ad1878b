"""Collect what happened since the last row of metrics, and build the next row."""

import logging
import math
import statistics
from collections.abc import Callable

import msgspec
import numpy as np

from dqn_cli.agent.agent import Agent
from dqn_cli.envs.episodes import Episode
from dqn_cli.errors import InputError, did_you_mean
from dqn_cli.inference.evaluation import mean_infos
from dqn_cli.storage.logs import Row

log = logging.getLogger(__name__)

FEWEST_STEPS_A_ROW, ROW_GROWTH = 500, 1.01


class MetricsState(msgspec.Struct):
    columns: list[str]
    table: np.ndarray | None  # NaN where a row lacks a column; None if only the logs have the rows
    pending: Row


class Metrics:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.rows: list[Row] = []
        self.pending: Row = {}  # for the next row
        self.due: float = FEWEST_STEPS_A_ROW
        self._said: set[str] = set()

    def note_training(self, finished: list[Episode]) -> None:
        self.pending |= self._agent.learner.metrics()  # which stops a run that diverged
        self.pending |= _means("train", finished, "episode_return")

    def note_evaluation(self, played: list[Episode], step_cap: int) -> None:
        self.pending |= _means("eval", played, "return") | {"eval/episodes": len(played)}
        self.pending["eval/return_std"] = float(np.std([e.total_reward for e in played], ddof=1))
        if capped := sum(episode.capped for episode in played):
            self.pending["eval/capped"] = capped
            self._say_once(
                "capped",
                f"Evaluation cut {capped} of {len(played)} episodes at {step_cap:,} steps "
                "(--eval-max-steps).",
            )

    def note_yardsticks(self, means: dict[str, float]) -> None:
        self.pending |= {f"eval/{name}_return": mean for name, mean in means.items()}

    def check_best_by(self, best_by: str) -> None:
        """Ask after an evaluation: only an episode's end shows which numbers it has."""
        name = best_by.removeprefix("-")
        columns = {column for row in (*self.rows[-10:], self.pending) for column in row}
        known = {column.partition("/info/")[2] for column in columns} - {""}
        if name == "return" or name in known or "best_by" in self._said:
            return
        missing = f"best_by is {name!r}, but no episode's last info has had such a number."
        seen_before = any(f"train/info/{name}" in row for row in self.rows)
        if not seen_before and (hint := did_you_mean(name, known)):
            raise InputError(f"{missing}{hint} A resume may change --best-by.")
        self._say_once("best_by", f"{missing} Until one has, the return decides.")

    def next_row(self, seconds: float) -> Row | None:
        """None if this step has its row already."""
        steps, last = self._agent.steps, self._last_row()
        pending, self.pending = self.pending, {}
        if steps == last["step"]:
            return None
        self.due = _row_after(steps)
        explores = bool(self._agent.settings.env)
        return {
            "step": steps,
            "seconds": seconds,
            **({"train/epsilon": self._agent.explorer.epsilon(steps)} if explores else {}),
            "time/steps_per_second": (steps - last["step"]) / max(seconds - last["seconds"], 1e-6),
            **(self._agent.search.metrics() if self._agent.search else {}),
            **pending,
        }

    def state(self) -> MetricsState:
        columns = list(dict.fromkeys(name for row in self.rows for name in row))
        table = np.array([[row.get(name, np.nan) for name in columns] for row in self.rows])
        return MetricsState(columns, table, self.pending)

    def restore(self, state: MetricsState, logged: Callable[[], list[Row]]) -> None:
        """`logged` reads the rows from the run's logs, for a state that has none."""
        if state.table is None:
            self.rows = [row for row in logged() if row["step"] <= self._agent.steps]
        else:
            cells = (zip(state.columns, row, strict=True) for row in state.table.tolist())
            self.rows = [{name: x for name, x in row if not math.isnan(x)} for row in cells]
        self.pending = state.pending
        self.due = _row_after(self._last_row()["step"])

    def _last_row(self) -> Row:
        return self.rows[-1] if self.rows else {"step": 0, "seconds": 0}

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning(message)


def _row_after(steps: float) -> float:
    return max(steps + FEWEST_STEPS_A_ROW, steps * ROW_GROWTH)


def _means(prefix: str, episodes: list[Episode], return_name: str) -> Row:
    if not episodes:
        return {}
    infos = {f"{prefix}/info/{name}": value for name, value in mean_infos(episodes).items()}
    return infos | {
        f"{prefix}/{return_name}": statistics.fmean(e.total_reward for e in episodes),
        f"{prefix}/episode_length": statistics.fmean(e.length for e in episodes),
    }
