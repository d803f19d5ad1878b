"""Show a run as it goes: a live panel in a terminal, and plain lines anywhere else."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from dqn_cli.cli.output import is_terminal, say
from dqn_cli.display import number, words
from dqn_cli.display.chart import Chart, chart_of
from dqn_cli.training.reports import Progress

BARS, RULER, RULER_ON_BAR = " ▁▂▃▄▅▆▇█", "┄", "╌"
CURVE_HEIGHT, CURVE_WIDTH, MARGINS = 8, 60, 32


def curve(chart: Chart, width: int) -> list[tuple[str, str]]:
    """A bar chart in text, top line first, each with the labels of the levels that lie in it."""

    def eighths(values: Any) -> Any:
        return (values - chart.low) / (chart.high - chart.low) * (8 * CURVE_HEIGHT - 1) + 1

    steps = np.linspace(chart.steps[0], chart.steps[-1], width)
    heights, lines = eighths(np.interp(steps, chart.steps, chart.returns)), []
    levels = sorted(chart.levels.items(), key=lambda item: -item[1])
    for line in reversed(range(CURVE_HEIGHT)):
        bars = "".join(BARS[int(np.clip(height - 8 * line, 0, 8))] for height in heights)
        labels = [f"{name} {number(x)}" for name, x in levels if (eighths(x) - 1) // 8 == line]
        ruled = bars.replace(BARS[0], RULER).replace(BARS[-1], RULER_ON_BAR)
        lines.append((ruled if labels else bars, ", ".join(labels)))
    return lines


class Lines:
    def __init__(self) -> None:
        self.latest: Progress | None = None
        self._first: Progress | None = None
        self._next_line = 0.0

    def show(self, progress: Progress) -> None:
        if self._first is None:
            self._first, self._next_line = progress, progress.seconds + 1
            task, *rest = words.introduction(progress)
            say(task, bold=True)
            say("\n".join(rest))
        self.latest = progress
        self._draw(progress, words.pace(self._first, progress))

    def close(self) -> None:
        pass

    def _draw(self, progress: Progress, pace: list[str]) -> None:
        if progress.seconds >= self._next_line:
            self._next_line = progress.seconds + min(max(1, progress.seconds / 4), 60)
            say(words.DOT.join(pace + words.score(progress)))


class Panel(Lines):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        self._live = Live(console=Console(stderr=True), auto_refresh=False)

    def close(self) -> None:
        self._live.stop()

    def _draw(self, progress: Progress, pace: list[str]) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        width = max(10, min(CURVE_WIDTH, self._live.console.width - MARGINS))
        parts: list[Any] = [Text(), Text(words.DOT.join(words.score(progress)), "bold")]
        if chart := chart_of(progress):
            ticks = [number(chart.high), *[""] * (CURVE_HEIGHT - 2), number(chart.low)]
            for tick, (bars, labels) in zip(ticks, curve(chart, width), strict=True):
                line = Text.assemble((f"{tick:>9} ", "dim"), (bars, "cyan"), no_wrap=True)
                line.append(f" {RULER} {labels}" * bool(labels))
                line.highlight_regex(RULER, "yellow")
                line.highlight_regex(RULER_ON_BAR, "reverse")
                parts.append(line)
        if total := progress.settings.steps:
            parts += [ProgressBar(total, progress.steps, width + 10), Text()]
        parts.append(Text(words.DOT.join(pace)))
        self._live.start()
        self._live.update(Group(*parts), refresh=True)


@contextlib.contextmanager
def display() -> Iterator[Lines]:
    with contextlib.closing(Panel() if is_terminal() else Lines()) as screen:
        yield screen
