"""A sweep's folder: held by one process at a time, and never shared with a different sweep."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import msgspec

from dqn_cli import keyed_json
from dqn_cli.errors import InputError
from dqn_cli.experiments.sweep.plan import Plan, digest
from dqn_cli.files import is_occupied, write_atomically
from dqn_cli.storage.run_folder import LOCK

PLAN = "sweep.json"


def read_plan(folder: Path) -> Plan:
    try:
        return msgspec.convert(keyed_json.loads((folder / PLAN).read_bytes()), Plan)
    except (OSError, ValueError, TypeError, msgspec.ValidationError) as error:
        raise InputError(f"{folder} is not a sweep: it has no readable {PLAN}.") from error


@contextmanager
def claim(folder: Path, plan: Plan) -> Iterator[None]:
    lock = filelock.FileLock(folder / LOCK, blocking=False)
    try:
        try:
            _refuse_if_taken(folder, plan)
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            _refuse_if_taken(folder, plan)  # another sweep may have come and gone meanwhile
            write_atomically(folder / PLAN, keyed_json.dumps(plan, indent=2).encode() + b"\n")
        except filelock.Timeout:
            raise InputError(f"{folder} is in use by another sweep. Stop that one first.") from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {folder}: {error.strerror}. Choose another --run-dir."
            ) from error
        yield
    finally:
        lock.release()


def _refuse_if_taken(folder: Path, plan: Plan) -> None:
    if (folder / PLAN).exists():
        old, new = read_plan(folder).identity(), plan.identity()
        differing = [
            name
            for name in old | new
            if name not in old.keys() & new.keys() or digest(old[name]) != digest(new[name])
        ]
        if differing:
            raise InputError(
                f"{folder} holds a sweep that differs in {', '.join(differing)}. "
                f"Choose another --run-dir, or finish that sweep: dqn sweep --resume {folder}"
            )
    elif is_occupied(folder):
        raise InputError(f"{folder} is neither empty nor a sweep. Choose another --run-dir.")
