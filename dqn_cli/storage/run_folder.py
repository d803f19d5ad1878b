"""A run's folder: claimed by one process at a time, and never overwritten by another run."""

import itertools
import json
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from dqn_cli.errors import InputError, WriteError
from dqn_cli.files import is_occupied, remove_leftovers, write_atomically
from dqn_cli.settings import Settings, notation
from dqn_cli.storage.snapshot import STATE, Snapshots

log = logging.getLogger(__name__)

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


def set_aside(path: Path) -> Path:
    """Give a run that is not training a new name, beside its old one."""
    if Path.cwd().is_relative_to(path := path.resolve()):
        refuse_if_taken(path)
    RunFolder.reopen(path).close()
    with _writing("Choose another --run-dir."):
        aside = _unused_folder(path.with_name(f"{path.name}_earlier"))
        aside.rmdir()
        return path.rename(aside)


def new_folder(parent: Path, label: str) -> Path:
    """A folder named after this label and the time, which no other process has got."""
    label = re.sub(r"[^\w.-]+", "_", label).strip("_.-")[:60]
    return _unused_folder(parent / f"{label}_{time.strftime('%Y%m%d-%H%M%S')}")


def _unused_folder(wanted: Path) -> Path:
    wanted.parent.mkdir(parents=True, exist_ok=True)
    for attempt in itertools.count(1):
        path = wanted if attempt == 1 else wanted.with_name(f"{wanted.name}_{attempt}")
        with suppress(FileExistsError):
            path.mkdir()
            break
    return path


class RunFolder:
    """The folder that this process has locked, under whatever name it has by now."""

    def __init__(self, given: Path, home: Path) -> None:
        """`home` is the working directory from which `given` was meant."""
        self._given = given
        self._claim(home / given)
        self.snapshots = Snapshots(lambda: self.path)

    @property
    def path(self) -> Path:
        if not (self._marker.closed or self._is_at(self._path)):
            self._follow()
        return self._path

    @property
    def name(self) -> Path:
        """`path` as the user gave it, for as long as that leads here."""
        return self._given if self._is_at(self._given) else self.path

    @classmethod
    def create(cls, given: Path | None, label: str, home: Path) -> "RunFolder":
        with _writing("Choose another --run-dir."):
            given = given or new_folder(home / "runs", label).relative_to(home)
            (home / given).mkdir(parents=True, exist_ok=True)
            folder = cls(given, home)
        refuse_if_taken(folder.name)
        return folder

    @classmethod
    def reopen(cls, path: Path) -> "RunFolder":
        if not is_run(path):
            raise InputError(f"{path} is not a run: it has no {CONFIG}. Give the run's folder.")
        with _writing("Resume a copy of the run, in a folder of your own."):
            folder = cls(path, Path.cwd())
            remove_leftovers(path)
        return folder

    def write(self, writer: Callable[[], None]) -> None:
        """Call `writer`, and again if the folder was moved from under it."""
        try:
            before = self.path
            try:
                writer()
            except OSError:
                if self.path == before:
                    raise
                writer()
        except OSError as error:
            kept = " The last save is whole." if (self._path / STATE).exists() else ""
            place = self._given if self._is_at(self._given) else self._path
            raise WriteError(
                f"Cannot write to {place}: {error.strerror or error}.{kept}"
            ) from error

    def write_config(self, settings: Settings) -> None:
        write_atomically(self.path / CONFIG, notation.to_yaml(settings).encode())

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_atomically(self.path / SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")

    def close(self) -> None:
        self.snapshots.segments.close()
        self._release()

    def _claim(self, path: Path) -> None:
        # The operating system frees the lock when its process dies, however that happens.
        lock = filelock.FileLock(path / LOCK, blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{self._given} is in use by another dqn process. Stop that one first."
            ) from None
        self._path, self._lock = path, lock
        self._marker = (path / LOCK).open("rb")  # stays the same file wherever its folder goes

    def _release(self) -> None:
        self._marker.close()
        self._lock.release()

    def _is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(os.fstat(self._marker.fileno()), (path / LOCK).stat())
        except OSError:
            return False

    def _follow(self) -> None:
        """Find the folder where it was moved to, or make a new one if it is gone."""
        import psutil

        for file in psutil.Process().open_files():
            if self._is_at(folder := Path(file.path).parent):
                log.warning("The run's folder was moved to %s, and the run goes on there.", folder)
                self._path = folder
                return
        name = f"{self._path.name}_rescued"  # the old name may be meant for another run
        try:
            folder = _unused_folder(self._path.with_name(name))
        except OSError:
            folder = Path(tempfile.mkdtemp(prefix=name))
        log.warning("The folder %s is gone, so the run goes on in %s.", self._path, folder)
        self._release()
        self._claim(folder)


@contextmanager
def _writing(way_out: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {error.filename}: {error.strerror}. {way_out}"
        ) from error
