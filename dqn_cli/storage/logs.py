"""The two logs of a run's metrics: metrics.csv, and TensorBoard's event file."""

import contextlib
import csv
import io
import itertools
import logging
import time
from collections.abc import Callable
from pathlib import Path

from dqn_cli.errors import InputError
from dqn_cli.files import write_atomically
from dqn_cli.settings import Settings
from dqn_cli.storage.events import EventFile, own_event_files, read_events

log = logging.getLogger(__name__)

METRICS = "metrics.csv"
COLUMNS = [
    "step",
    "seconds",
    "eval/return",
    "eval/episode_length",
    "eval/episodes",
    "train/episode_return",
    "train/episode_length",
    "train/loss",
    "train/q_mean",
    "train/epsilon",
    "time/steps_per_second",
]

Row = dict[str, float]


def read_rows(folder: Path) -> list[Row]:
    """A run's metrics, without the cells that are empty."""
    try:
        text = (folder / METRICS).read_text("utf-8-sig")
        whole_lines = io.StringIO(text[: text.rfind("\n") + 1])  # a kill may have torn the last
        cells = csv.DictReader(whole_lines)
        rows = [{name: float(cell) for name, cell in row.items() if cell} for row in cells]
        if not all(0 <= row.get(name, -1) < 1e18 for row in rows for name in ("step", "seconds")):
            raise ValueError("a row lacks its step or its seconds")
        return rows
    except FileNotFoundError:
        return []
    except (ValueError, TypeError, csv.Error) as error:
        raise InputError(f"{folder / METRICS} is damaged ({error}).") from None


def recover_rows(folder: Path) -> list[Row]:
    """The rows of a run whose state has none: from its table, or failing that from TensorBoard."""
    with contextlib.suppress(InputError, OSError):
        if rows := read_rows(folder):
            return rows
    return read_events(folder)


class MetricsLog:
    """Shows `rows` in the two logs. The saved state has them too, so a log may fail or be lost."""

    def __init__(self, folder: Callable[[], Path], settings: Settings, rows: list[Row]) -> None:
        self.rows, self._folder, self._settings = rows, folder, settings
        self._columns = list(dict.fromkeys(itertools.chain(COLUMNS, *rows)))
        self._started = time.time() - (rows[-1]["seconds"] if rows else 0)
        self._events: EventFile | None = None
        self._written: dict[Callable, int | None] = {
            self._write_csv: None,
            self._write_events: None,
        }
        self._complained = False
        try:
            read_rows(folder())
        except (InputError, OSError) as error:
            with contextlib.suppress(OSError):  # it may hold the user's own notes
                kept = (folder() / METRICS).replace(folder() / f"metrics.{time.time():.0f}.damaged")
                log.warning("%s It is kept as %s, and written anew.", error, kept.name)
        self.flush()

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if new_columns := [name for name in row if name not in self._columns]:
            self._columns += new_columns
            self._written[self._write_csv] = None
        self.flush()

    def flush(self) -> None:
        """Bring both logs up to date. One that failed is written whole the next time."""
        for write, count in self._written.items():
            try:
                write(self._folder(), count)
                self._written[write] = len(self.rows)
            except OSError as error:
                self._written[write] = None
                if not self._complained:
                    self._complained = True
                    log.warning("Cannot write a log (%s). The run goes on, and tries again.", error)

    def close(self) -> None:
        if self._events:
            self._events.close()

    def _write_csv(self, folder: Path, written: int | None) -> None:
        path, text = folder / METRICS, io.StringIO()
        if written is None or not path.exists():
            csv.writer(text).writerows([self._columns, *map(self._cells, self.rows)])
            write_atomically(path, text.getvalue().encode())
        else:
            with path.open("a", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows(map(self._cells, self.rows[written:]))

    def _write_events(self, folder: Path, written: int | None) -> None:
        superseded = []
        if written is None or not self._events or not (folder / self._events.name).exists():
            self.close()
            superseded, written = own_event_files(folder), 0
            self._events = EventFile(folder, self._settings, self._started)
        for row in self.rows[written:]:
            scalars = {name: value for name, value in row.items() if "/" in name}
            self._events.add(int(row["step"]), self._started + row["seconds"], scalars)
        for path in superseded:
            # A running TensorBoard stalls if its file vanishes, so only the next resume deletes it.
            if path.stat().st_size:
                path.write_bytes(b"")
            else:
                path.unlink()

    def _cells(self, row: Row) -> list[str]:
        return [
            f"{row[name]:.{15 if name == 'step' else 7}g}" if name in row else ""
            for name in self._columns
        ]
