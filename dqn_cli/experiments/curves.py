"""A run's greedy return over its steps."""

import dataclasses
from pathlib import Path

import numpy as np

from dqn_cli.storage.logs import read_rows


@dataclasses.dataclass(frozen=True)
class Curve:
    """One entry for each evaluation."""

    steps: np.ndarray
    seconds: np.ndarray
    returns: np.ndarray
    episodes: np.ndarray

    @classmethod
    def read(cls, run: Path) -> "Curve":
        columns = ("step", "seconds", "eval/return", "eval/episodes")
        rows = [[row.get(c, 0) for c in columns] for row in read_rows(run) if "eval/return" in row]
        return cls(*np.array(rows, float).reshape(-1, len(columns)).T)

    def at(self, steps: np.ndarray) -> np.ndarray:
        """Straight between evaluations, and level before the first and after the last."""
        return np.interp(steps, self.steps, self.returns)

    def average(self, until: float) -> float:
        """The curve's mean height from step 0 on, which also rewards learning early."""
        steps = np.concatenate([[0], self.steps[self.steps < until], [until]])
        return float(np.trapezoid(self.at(steps), steps) / until)

    def first_reaching(self, threshold: float, episodes: int) -> tuple[float, float]:
        """Steps and seconds to that return over at least so many episodes. Infinite if never."""
        hits = np.flatnonzero((self.returns >= threshold) & (self.episodes >= episodes))
        return (self.steps[hits[0]], self.seconds[hits[0]]) if len(hits) else (np.inf, np.inf)
