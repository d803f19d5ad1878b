"""Worker processes: one of our modules, run as a program and spoken to in pickles.

So the user's script needs no `__main__` guard. A worker has a session of its own, out of reach of
Ctrl-C, and leaves when its pipe closes.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

QUIET = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "PYTHONUNBUFFERED": "1",
}


def start(module: str, cwd: Path | None = None) -> Any:
    """A `Popen` that takes requests on its `stdin`, and answers on its `stdout`."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=QUIET | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        cwd=cwd,
        start_new_session=True,
    )


def take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """In a worker: requests and answers, moved where an environment cannot read or print."""
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers


def send(pipe: IO[bytes], message: Any) -> None:
    with contextlib.suppress(OSError):  # whoever reads from the other side finds it gone
        pickle.dump(message, pipe)
        pipe.flush()
