"""Learning curves with bands, a panel for each environment."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli.errors import InputError, import_extra
from dqn_cli.experiments.compare.groups import RunGroup
from dqn_cli.experiments.estimates import interval, iqm
from dqn_cli.files import replacing
from dqn_cli.usercode import Name

FORMATS = (".png", ".pdf", ".svg")
POINTS, COLUMNS = 120, 3
# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
DASHES = ["-", "--", "-.", ":"]
STYLE = {
    "text.parse_math": False,  # a $ in a label is text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
}


def checked_path(given: str | Path) -> Path:
    import_extra("matplotlib", "plot", "--plot")
    path = Path(given).expanduser()
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"--plot takes a file that ends in {', '.join(FORMATS)}, not {path}")
    return path


def draw(groups: list[RunGroup], thresholds: dict[str, float | None], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    labels = list(dict.fromkeys(group.label for group in groups))
    columns = min(COLUMNS, len(thresholds))
    rows = math.ceil(len(thresholds) / columns)
    style: Any = STYLE
    with rc_context(style):
        figure = Figure((1.4 + 3.4 * columns, 3 * rows), layout="constrained")
        lines = {}
        for number, (env, threshold) in enumerate(thresholds.items(), 1):
            axes = figure.add_subplot(rows, columns, number)
            own = [group for group in groups if group.env == env]
            for group in own:
                lines[group.label] = _draw_group(axes, group, labels.index(group.label))
            _dress(axes, env, threshold, sorted({len(group.runs) for group in own}))
        if len(labels) > 1:
            across = max(1, min(len(labels), int(40 * columns / (6 + max(map(len, labels))))))
            place: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": across}
            figure.legend(list(lines.values()), list(lines), frameon=False, **place)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as temporary:
                kind = path.suffix[1:].lower()
                figure.savefig(temporary, format=kind, dpi=200, bbox_inches="tight")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def _draw_group(axes: Any, group: RunGroup, number: int) -> Any:
    curves = [run.curve for run in group.runs]
    first, last = min(c.steps[0] for c in curves), max(c.steps[-1] for c in curves)
    steps = np.linspace(first, last, POINTS)
    returns = np.stack([curve.at(steps) for curve in curves], axis=-1)
    colour, dash = COLOURS[number % len(COLOURS)], DASHES[number % len(DASHES)]
    if band := interval(iqm, [returns]):
        axes.fill_between(steps, *band, color=colour, alpha=0.18, linewidth=0)
    marker = "o" if first == last else None
    return axes.plot(steps, iqm(returns), color=colour, linestyle=dash, marker=marker)[0]


def _dress(axes: Any, env: str, threshold: float | None, seeds: list[int]) -> None:
    from matplotlib.ticker import EngFormatter

    if threshold is not None:
        axes.axhline(threshold, color="0.45", linewidth=0.8, linestyle=(0, (1, 2)))
    count = str(seeds[0]) if len(seeds) == 1 else f"{seeds[0]} to {seeds[-1]}"
    name = Name.parse(env)
    title = str(name.at(Path(name.place).name)) if name.kind == "file" else env
    axes.set_title(f"{title} ({count} seed{'s' * (seeds != [1])})")
    axes.set(xlabel="Environment steps", ylabel="Greedy return (IQM, 95% interval)")
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
