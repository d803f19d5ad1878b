"""Run a command that prints one JSON object, under the same conditions for every side."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")


class CommandError(Exception):
    """A measured command failed."""


@dataclass(frozen=True)
class Finished:
    output: dict[str, Any]
    seconds: float
    peak_mb: int
    cpu_share: float  # Well below 1 if something else took turns on the core.


def confine(core: int | None) -> None:
    """Set the conditions that every later child inherits. `None` leaves it all the cores."""
    # These would keep OpenBLAS from choosing the best kernels for the processor.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if core is not None:
        os.sched_setaffinity(0, {core})
        os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))


def run(*arguments: object) -> Finished:
    command = [str(argument) for argument in arguments]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=ROOT, stdout=stdout, stderr=stderr) as child:
            # Unlike Popen.wait, wait4 gives the peak memory of this one child.
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
            child.returncode = os.waitstatus_to_exitcode(status)
        stdout.seek(0)
        stderr.seek(0)
        if child.returncode:
            raise CommandError(
                f"{shlex.join(command)} exited with {child.returncode}:\n{stderr.read()[-2000:]}"
            )
        peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        cpu_share = round((usage.ru_utime + usage.ru_stime) / seconds, 2)
        return Finished(json.load(stdout), seconds, round(peak_bytes / 1e6), cpu_share)
