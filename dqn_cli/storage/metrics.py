"""A run's metrics, written to metrics.csv and TensorBoard alike."""

import csv
import io
import itertools
import time
from pathlib import Path

from dqn_cli.errors import InputError
from dqn_cli.files import write_atomically
from dqn_cli.settings import Settings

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
        raise InputError(f"{folder / METRICS} is damaged ({error}). Mend or remove it.") from None


class MetricsLog:
    """Starts from `rows`, so that what a stopped run logged after its last save is dropped."""

    def __init__(self, folder: Path, settings: Settings, rows: list[Row]) -> None:
        from dqn_cli.storage.events import EventFile

        self.rows, self._path = rows, folder / METRICS
        self._columns = list(dict.fromkeys(itertools.chain(COLUMNS, *rows)))
        self._rewrite()
        self._started = time.time() - (rows[-1]["seconds"] if rows else 0)
        superseded = list(folder.glob("events.out.tfevents.*"))
        self._events = EventFile(folder, settings, self._started)
        for row in rows:
            self._add_event(row)
        for path in superseded:
            # A running TensorBoard stalls if its file vanishes, so only the next resume deletes it.
            if path.stat().st_size:
                path.write_bytes(b"")
            else:
                path.unlink()

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if new_columns := [name for name in row if name not in self._columns]:
            self._columns += new_columns
            self._rewrite()
        else:
            with self._path.open("a", encoding="utf-8", newline="") as file:
                csv.writer(file).writerow(self._cells(row))
        self._add_event(row)

    def close(self) -> None:
        self._events.close()

    def _add_event(self, row: Row) -> None:
        scalars = {name: value for name, value in row.items() if "/" in name}
        self._events.add(int(row["step"]), self._started + row["seconds"], scalars)

    def _rewrite(self) -> None:
        text = io.StringIO()
        csv.writer(text).writerows([self._columns, *map(self._cells, self.rows)])
        write_atomically(self._path, text.getvalue().encode())

    def _cells(self, row: Row) -> list[str]:
        return [
            f"{row[name]:.{15 if name == 'step' else 7}g}" if name in row else ""
            for name in self._columns
        ]
