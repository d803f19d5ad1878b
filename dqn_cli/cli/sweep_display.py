"""Show a sweep as it goes: a line for each run that ends, and in a terminal a live panel too."""

import contextlib
import datetime
from collections.abc import Iterator

from dqn_cli.cli.output import is_terminal, printable, say
from dqn_cli.experiments.sweep.jobs import Advanced
from dqn_cli.experiments.sweep.scheduler import SweepProgress, SweepRun

QUIET_SECONDS, FRAME_SECONDS = 30, 0.2


def _outcome(run: SweepRun) -> str:
    if run.error:
        return f"failed: {run.error.splitlines()[-1]}"
    best = "" if run.best_return is None else f", best return {run.best_return:,.5g}"
    return f"{run.steps:,} steps{best}{', solved' * bool(run.solved)}"


def _state(run: Advanced) -> str:
    latest = "" if run.latest_return is None else f", greedy return {run.latest_return:,.4g}"
    return f"{run.steps:,} steps{latest}" if run.steps else "starting"


def _status(progress: SweepProgress) -> str:
    failed = sum(run.error is not None for run in progress.ended)
    parts = [
        f"{len(progress.ended)} of {progress.total} runs",
        *[f"{failed} failed"] * bool(failed),
    ]
    return "  ·  ".join([*parts, str(datetime.timedelta(seconds=int(progress.seconds)))])


class SweepLines:
    def __init__(self) -> None:
        self._told: int | None = None
        self._shown_at = 0.0

    def show(self, progress: SweepProgress) -> None:
        if self._told is None:
            before = sum(run.done_before for run in progress.ended)
            done = f", {before} of them done before" * bool(before)
            say(f"{progress.total} runs in {progress.run_dir}{done}", bold=True)
            self._told = 0
        for number, run in enumerate(progress.ended[self._told :], self._told + 1):
            if not run.done_before:
                line = f"[{number}/{progress.total}] {run.name}: {_outcome(run)}"
                say(line, fg="red" if run.error else None)
        self._told = len(progress.ended)
        self._draw(progress)

    def close(self) -> None:
        pass

    def _draw(self, progress: SweepProgress) -> None:
        if progress.seconds >= self._shown_at + max(QUIET_SECONDS, progress.seconds / 10):
            self._shown_at = progress.seconds
            steps = sum(run.steps for run in progress.running)
            say(f"{_status(progress)}  ·  {len(progress.running)} running, {steps:,} steps in")


class SweepPanel(SweepLines):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True)

    def close(self) -> None:
        self._live.stop()

    def _draw(self, progress: SweepProgress) -> None:
        from rich.console import Group
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        if progress.seconds < self._shown_at + FRAME_SECONDS:
            return
        self._shown_at = progress.seconds
        runs, total = Table.grid(padding=(0, 2)), Table.grid(padding=(0, 2))
        for run in progress.running[: max(1, self._live.console.height - 4)]:
            runs.add_row(Text(printable(run.name), "cyan"), Text(_state(run)))
        total.add_row(ProgressBar(progress.total, len(progress.ended), 30), Text(_status(progress)))
        self._live.start()
        self._live.update(Group(Text(), runs, total), refresh=True)


@contextlib.contextmanager
def display() -> Iterator[SweepLines]:
    with contextlib.closing(SweepPanel() if is_terminal() else SweepLines()) as screen:
        yield screen
