"""The greedy return's curve and the lines to judge it by, on a scale that does not flatter."""

import statistics
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from dqn_cli.training.reports import Progress

LABELS = {"random": "random", "baseline": "your rule"}
LEAST_SPAN = 16  # standard errors of a point, so that luck moves it by a small part of the height


class Chart(NamedTuple):
    steps: list[float]
    returns: list[float]
    levels: dict[str, float]  # the lines, by their labels
    low: float
    high: float


def chart_of(progress: "Progress") -> Chart | None:
    if not (points := [row for row in progress.rows if "eval/return" in row]):
        return None
    returns = [row["eval/return"] for row in points]
    levels = {LABELS[name]: level for name, level in progress.yardsticks.items()}
    levels |= {} if progress.goal is None else {"goal": progress.goal}
    shown = [*returns, *levels.values()]
    low, high = min(shown), max(shown)
    errors = [row.get("eval/return_std", 0) / row.get("eval/episodes", 1) ** 0.5 for row in points]
    spare = max(0, LEAST_SPAN * statistics.median(errors) - (high - low)) / 2
    if low == high and not spare:
        spare = abs(low) or 1
    return Chart([row["step"] for row in points], returns, levels, low - spare, high + spare)
