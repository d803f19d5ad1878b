"""A run's folder: claimed by one process at a time, and never overwritten by another run."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from dqn_cli import config
from dqn_cli.errors import InputError
from dqn_cli.files import is_occupied, remove_leftovers, write_atomically
from dqn_cli.settings import Settings
from dqn_cli.storage.snapshot import Snapshots

CONFIG, SUMMARY, LOCK = "config.yaml", "run.json", ".lock"


def is_run(path: Path) -> bool:
    return os.path.isfile(path / CONFIG)  # noqa: PTH113  (pathlib raises if it may not look)


def read_summary(path: Path) -> dict[str, Any]:
    """Versions and device, and under "result" how the run ended, once it has."""
    try:
        return dict(json.loads((path / SUMMARY).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def refuse_if_taken(path: Path) -> None:
    if is_run(path):
        raise InputError(
            f"{path} already holds a run. Choose another --run-dir, or use --resume {path}"
        )
    with _writing("Choose another --run-dir."):
        taken = is_occupied(path)
    if taken:
        raise InputError(f"{path} is not an empty folder. Choose another --run-dir.")


def new_folder(parent: Path, env: str) -> Path:
    """A folder named after the environment and the time, which no other process has got."""
    label = re.sub(r"[^\w.-]+", "_", env.rpartition(":")[2]).strip("_.-")[:60]
    name = f"{label}_{time.strftime('%Y%m%d-%H%M%S')}"
    parent.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        path = parent / (name if attempt == 1 else f"{name}_{attempt}")
        try:
            path.mkdir()
            break
        except FileExistsError:
            continue
    return path


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.snapshots = Snapshots(path)
        # The operating system frees the lock when its process dies, however that happens.
        self._lock = filelock.FileLock(path / LOCK, blocking=False)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{path} is in use by another dqn process. Stop that one first."
            ) from None

    @classmethod
    def create(cls, path: Path | None, env: str) -> "RunFolder":
        with _writing("Choose another --run-dir."):
            path = path or new_folder(Path("runs"), env)
            path.mkdir(parents=True, exist_ok=True)
            folder = cls(path)
        refuse_if_taken(path)
        return folder

    @classmethod
    def reopen(cls, path: Path) -> "RunFolder":
        if not is_run(path):
            raise InputError(f"{path} is not a run: it has no {CONFIG}. Give the run's folder.")
        with _writing("Resume a copy of the run, in a folder of your own."):
            folder = cls(path)
            remove_leftovers(path)
        return folder

    def write_config(self, settings: Settings) -> None:
        write_atomically(self.path / CONFIG, config.to_yaml(settings).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.path / SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")

    def close(self) -> None:
        self.snapshots.segments.close()
        self._lock.release()


@contextmanager
def _writing(way_out: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {error.filename}: {error.strerror}. {way_out}"
        ) from error
