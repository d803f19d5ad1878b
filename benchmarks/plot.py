"""The plots of docs/benchmarks.md."""

import itertools
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import summary
from benchmarks.results import SIDES, Entry, Results
from benchmarks.workloads import TASKS
from dqn_cli.display import several

COLOURS = {"ours": "#0072b2", "sb3": "#a6a6a6", "sbx": "#e6b566", "ppo": "#7fc4a9"}
INK = "#333333"
TALLEST = 2.1  # of a bar in the chart of the field tasks


def time_to_solve(results: Results, file: Path) -> None:
    """A bar for each median and a dot for each seed."""
    figure = Figure(figsize=(8, 5.6), dpi=130, layout="constrained")
    panels = figure.subplots(len(TASKS), sharex=True)
    for axes, task in zip(panels, TASKS, strict=True):
        for row, side in enumerate(SIDES):
            time = summary.median_time(results, side, task)
            if time is None:
                continue
            runs = summary.runs(results, side, task)
            axes.barh(row, time.seconds, height=0.8, color=COLOURS[side])
            for run in runs:
                marker = "." if run["solved"] else "x"
                axes.plot(run["seconds"], row, marker, color=INK, markersize=4)
            label = str(time)
            if side == "ours" and (ratio := summary.speed_up(results, task)):
                label += f" ({ratio:.1f}× the speed of the fastest peer)"
            end = max(run["seconds"] for run in runs)
            axes.annotate(label, (end, row), (7, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(SIDES)), list(SIDES.values()))
        axes.set_ylim(len(SIDES) - 0.5, -0.5)
        axes.set_title(task, loc="left", fontsize=10, fontweight="bold", pad=2)
        axes.margins(x=0.1)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.tick_params(length=0)
    panels[-1].set_xlim(left=0)
    panels[-1].set_xlabel("Seconds to solve on one core (bar: median, dot: seed, ×: unsolved seed)")
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file)


def field(shares: dict[str, dict[str, float]], file: Path) -> None:
    """Two bars for each task. One that is cut off has its height written on it."""
    figure = Figure(figsize=(9, 3), dpi=130, layout="constrained")
    axes = figure.subplots()
    for side, shift, label in ("ours", -0.2, "dqn"), ("ppo", 0.2, "Stable-Baselines3's PPO"):
        heights = [each[side] for each in shares.values()]
        places = [place + shift for place in range(len(heights))]
        cut = [min(height, TALLEST) for height in heights]
        bars = axes.bar(places, cut, 0.4, color=COLOURS[side], label=label)
        axes.bar_label(bars, [f"{x:.1f}×" * (x > TALLEST) for x in heights], fontsize=8)
    for level in 0, 1:
        axes.axhline(level, color=INK, linewidth=0.8, linestyle=":" if level else "-")
    axes.set_xticks(
        range(len(shares)), list(shares), rotation=35, ha="right", rotation_mode="anchor"
    )
    axes.set_yticks([0, 1], ["random play", "the owner's rule"])
    axes.margins(x=0.01, y=0.08)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    axes.legend(frameon=False, loc="upper center")
    figure.savefig(file)


def pong(entries: list[Entry], goal: float, file: Path) -> None:
    figure = Figure(figsize=(8, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for entry, colour in zip(entries, itertools.cycle(COLOURS.values())):
        styles = {
            "eval/return": {"label": f"evaluation, {several(entry['cores'], 'core')}"},
            "train/episode_return": {"label": "its training", "linestyle": "", "alpha": 0.2},
        }
        for name, style in styles.items():
            _, seconds, returns = zip(*entry[name], strict=True)
            axes.plot([x / 60 for x in seconds], returns, marker=".", color=colour, **style)
    axes.axhline(goal, color=INK, linewidth=0.8, linestyle=":")
    axes.set_xlabel("Minutes")
    axes.set(ylabel="Pong's score", ylim=(-21.5, 21.5), xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(file)
