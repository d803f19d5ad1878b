"""The statistics of time to solve, which the tables and the plot share."""

import math
from dataclasses import dataclass
from statistics import median

from benchmarks.results import PEERS, Entry, Results


@dataclass(frozen=True)
class Time:
    """A median. If it falls on an unsolved seed, `seconds` is only a lower bound."""

    seconds: float
    solved: bool

    def __str__(self) -> str:
        return f"{'' if self.solved else '> '}{self.seconds:.{1 if self.seconds < 100 else 0}f} s"


def runs(results: Results, side: str, task: str) -> list[Entry]:
    return results[side].get("solve", {}).get(task, {}).get("runs", [])


def median_time(results: Results, side: str, task: str) -> Time | None:
    """Rank an unsolved seed behind every solved one, however early it gave up."""
    seeds = runs(results, side, task)
    if not seeds:
        return None
    seconds = median(run["seconds"] if run["solved"] else math.inf for run in seeds)
    if math.isinf(seconds):
        return Time(median(run["seconds"] for run in seeds), solved=False)
    return Time(seconds, solved=True)


def speed_up(results: Results, task: str, sides: tuple[str, ...] = PEERS) -> float | None:
    """Compare with the fastest peer. Taking a peer's lower bound as its time favours the peer."""
    ours = median_time(results, "ours", task)
    peers = [time.seconds for side in sides if (time := median_time(results, side, task))]
    return min(peers) / ours.seconds if ours and ours.solved and peers else None
