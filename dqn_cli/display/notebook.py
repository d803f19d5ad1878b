"""Show a run in a notebook's cell, as it goes."""

import html
import sys
from typing import TYPE_CHECKING

from dqn_cli.display import closing, number, words
from dqn_cli.display.chart import Chart, chart_of

if TYPE_CHECKING:
    from dqn_cli.training.reports import Progress, Result

REDRAW_SECONDS = 0.5
LEFT, TOP, WIDTH, HEIGHT, RIGHT, LINE = 70, 12, 440, 160, 150, 15  # pixels
CURVE_COLOUR = "#2b8cbe"


def is_open() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


class Cell:
    """One output, which is drawn over. Its colours are the page's own, light or dark."""

    def __init__(self) -> None:
        from IPython.display import DisplayHandle

        self._output, self._is_shown = DisplayHandle(), False
        self._first: Progress | None = None
        self._latest: Progress | None = None
        self._next_drawing = 0.0

    def show(self, progress: "Progress") -> None:
        self._first, self._latest = self._first or progress, progress
        if progress.seconds >= self._next_drawing:
            self._next_drawing = progress.seconds + REDRAW_SECONDS
            line = words.DOT.join(words.pace(self._first, progress) + words.score(progress))
            self._draw(progress, line, [])

    def end(self, result: "Result") -> None:
        if self._latest:
            sentences = [" ".join(closing.scores(result)), *result.advice]
            self._draw(self._latest, closing.headline(result), sentences)

    def _draw(self, progress: "Progress", headline: str, sentences: list[str]) -> None:
        about, chart = words.introduction(self._first or progress), chart_of(progress)
        page = [
            f'<div style="opacity: 0.75">{"<br>".join(map(html.escape, about))}</div>',
            svg(chart) if chart else "",
            f"<p><b>{html.escape(headline)}</b></p>",
            *(f"<p>{html.escape(sentence)}</p>" for sentence in sentences),
        ]
        bundle = {
            # These classes keep MathJax from reading a name with dollars as a formula.
            "text/html": f'<div class="tex2jax_ignore mathjax_ignore">{"".join(page)}</div>',
            "text/plain": "\n".join([*about, headline, *sentences]),
        }
        (self._output.update if self._is_shown else self._output.display)(bundle, raw=True)
        self._is_shown = True


def svg(chart: Chart) -> str:
    def y(value: float) -> float:
        return TOP + HEIGHT * (chart.high - value) / (chart.high - chart.low)

    def label(x: float, y: float, text: str, anchor: str = "end") -> str:
        return f'<text x="{x}" y="{y + 4:.0f}" text-anchor="{anchor}">{text}</text>'

    right, bottom, last = LEFT + WIDTH, TOP + HEIGHT, chart.steps[-1] or 1
    points = zip(chart.steps, chart.returns, strict=True)
    curve = [f"{LEFT + WIDTH * step / last:.1f},{y(value):.1f}" for step, value in points]
    shapes = [
        f'<path d="M{LEFT},{TOP} V{bottom} H{right}" fill="none" stroke="gray"/>',
        label(LEFT - 6, TOP, number(chart.high)),
        label(LEFT - 6, bottom, number(chart.low)),
        label(right, bottom + LINE, f"{last:,.0f} steps"),
        label(LEFT, bottom + LINE, "greedy return", "start"),
    ]
    place: float = -LINE
    for name, level in sorted(chart.levels.items(), key=lambda item: -item[1]):
        place = max(y(level), place + LINE)  # labels keep clear of each other
        shapes += [
            f'<path d="M{LEFT},{y(level):.1f} H{right}" stroke="gray" stroke-dasharray="4 4"/>',
            label(right + 8, place, f"{name} {number(level)}", "start"),
        ]
    shapes.append(
        f'<path d="M{curve[0]} L{" ".join(curve)}" fill="none" stroke="{CURVE_COLOUR}" '
        'stroke-width="2.5" stroke-linecap="round" stroke-linejoin="round"/>'
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{right + RIGHT}" role="img" '
        f'height="{bottom + 3 * LINE}" font-size="12" fill="currentColor">{"".join(shapes)}</svg>'
    )
