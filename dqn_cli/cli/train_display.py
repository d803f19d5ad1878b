"""Show a run as it goes: a live panel in a terminal, and plain lines anywhere else."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from dqn_cli.cli.output import is_terminal, number, say
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import Leaf
from dqn_cli.training.reports import Progress

BARS = " ▁▂▃▄▅▆▇█"
CURVE_HEIGHT, CURVE_WIDTH = 5, 60
DOT = " · "


def curve(values: list[float], low: float, high: float, width: int) -> list[str]:
    """A bar chart in text, top line first."""
    heights = (np.array(values) - low) / ((high - low) or 1) * (8 * CURVE_HEIGHT - 1) + 1
    lines = range(CURVE_HEIGHT - 1, -1, -1)
    return [
        "".join(BARS[int(np.clip(h - 8 * line, 0, 8))] for h in heights).ljust(width)
        for line in lines
    ]


def _returns(progress: Progress) -> list[tuple[float, float]]:
    return [(row["step"], row["eval/return"]) for row in progress.rows if "eval/return" in row]


def _score(progress: Progress) -> list[str]:
    parts = [f"greedy return {number(value)}" for _, value in _returns(progress)[-1:]]
    parts += [] if progress.goal is None else [f"goal {number(progress.goal)}"]
    searching = [row for row in progress.rows[-1:] if row.get("search/active")]
    return parts + [f"searching, {row['search/found']:,.0f} states found" for row in searching]


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _several(count: int, thing: str) -> str:
    return f"{count} {thing}{'s' * (count > 1)}"


def _describe(leaf: Leaf) -> str:
    if board := leaf.board:
        held = [f"{_several(board.kind_count, 'kind')} of cell"] * bool(board.kinds)
        held += [f"{_several(len(board.amounts), 'amount')} in each cell"] * bool(board.amounts)
        seen = ", seen from the player" * leaf.has_player
        return f"a {board.height}×{board.width} board with {' and '.join(held)}{seen}"
    if leaf.kind == "image":
        return "a {}×{} image, {} channel(s) (height × width, from shape {})".format(
            *leaf.image_shape, leaf.shape
        )
    if leaf.height_axis is not None:
        return "a {}×{} grid, {} channel(s), read as numbers".format(*leaf.image_shape)
    return _several(leaf.size, "number" if leaf.kind == "numbers" else "discrete value")


def _describe_observations(spaces: Spaces) -> str:
    layout, parts, listed = spaces.observations, [], []
    if (items := spaces.items) and not items.patches:
        listed = [layout.of_kind("numbers")[place] for place, _ in items.axes]
        parts.append("a list of {} items with {} numbers each".format(*items.columns(layout).shape))
        parts[0] += ", one for each action" * items.are_actions
    parts += [_describe(leaf) for leaf in layout.leaves if leaf not in listed]
    shared = ", with an action for each cell" * bool(items and items.patches)
    return ", ".join(parts[:4]) + ", …" * (len(parts) > 4) + shared


def _describe_actions(actions: ActionLayout) -> str:
    parts = len(actions.sizes)
    if actions.in_parts:
        return f"actions in {parts} parts, learnt a part at a time ({actions.outputs:,} values)"
    return f"{actions.count:,} actions" + f", the combinations of {parts} parts" * (parts > 1)


class Lines:
    def __init__(self) -> None:
        self.latest: Progress | None = None
        self._first: Progress | None = None
        self._next_line = 0.0

    def show(self, progress: Progress) -> None:
        if self._first is None:
            self._first, self._next_line = progress, progress.seconds + 1
            self._introduce(progress)
        self.latest = progress
        self._draw(progress)

    def close(self) -> None:
        pass

    def _introduce(self, progress: Progress) -> None:
        s, spaces = progress.settings, progress.spaces
        seen = _describe_observations(spaces)
        stacked = f", last {s.frame_stack} stacked" * (s.frame_stack > 1)
        stacked += ", with memory" * s.memory
        masks = f", masked by {spaces.mask_from}" * bool(spaces.mask_from)
        workers = f" on {progress.workers} worker" * (progress.workers > 0)
        workers += "s" * (progress.workers > 1)
        say(f"{s.env}: {seen}{stacked} → {_describe_actions(spaces.actions)}{masks}", bold=True)
        say(
            f"{s.preset or 'default'} recipe, {s.engine} engine on {s.device}, "
            f"{s.n_envs} environment{'s' * (s.n_envs > 1)}{workers}, seed {s.seed}"
        )
        goal = "No goal" if progress.goal is None else f"Goal {progress.goal:g}"
        say(f"{goal}: {progress.goal_origin}")
        say(f"{'Resuming' if progress.steps else 'Writing to'} {progress.run_dir}")

    def _pace(self, progress: Progress) -> list[str]:
        first, total = self._first or progress, progress.settings.steps
        parts = [f"{progress.steps:,}{f' of {total:,}' if total else ''} steps"]
        speed = (progress.steps - first.steps) / max(progress.seconds - first.seconds, 1e-3)
        parts += [f"{speed:,.0f}/s", _clock(progress.seconds)]
        left = [(total - progress.steps) / speed] if total and speed else []
        if limit := progress.settings.time_limit:
            left.append(first.seconds + limit - progress.seconds)
        if left and min(left) > 0:
            parts.append(f"{_clock(min(left))} left")
        return parts

    def _draw(self, progress: Progress) -> None:
        if progress.seconds >= self._next_line:
            self._next_line = progress.seconds + min(max(1, progress.seconds / 4), 60)
            say(DOT.join(self._pace(progress) + _score(progress)))


class Panel(Lines):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        self._live = Live(console=Console(stderr=True), auto_refresh=False)

    def close(self) -> None:
        self._live.stop()

    def _draw(self, progress: Progress) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        width = max(10, min(CURVE_WIDTH, self._live.console.width - 12))
        parts: list[Any] = [Text(), Text(DOT.join(_score(progress)), "bold")]
        if returns := _returns(progress):
            steps, values = zip(*returns, strict=True)
            scale = [*values, *([] if progress.goal is None else [progress.goal])]
            low, high = min(scale), max(scale)
            columns = np.interp(np.linspace(steps[0], steps[-1], width), steps, values).tolist()
            labels = [number(high), *[""] * (CURVE_HEIGHT - 2), number(low)]
            for label, line in zip(labels, curve(columns, low, high, width), strict=True):
                parts.append(Text.assemble((f"{label:>9} ", "dim"), (line, "cyan")))
        if total := progress.settings.steps:
            parts += [ProgressBar(total, progress.steps, width + 10), Text()]
        parts.append(Text(DOT.join(self._pace(progress))))
        self._live.start()
        self._live.update(Group(*parts), refresh=True)


@contextlib.contextmanager
def display() -> Iterator[Lines]:
    with contextlib.closing(Panel() if is_terminal() else Lines()) as screen:
        yield screen
