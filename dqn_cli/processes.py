"""Worker processes: one of our modules, run as a program and spoken to in pickles.

So the user's script needs no `__main__` guard. A worker has a session of its own, out of reach of
Ctrl-C, and leaves when its pipe closes.
"""

import contextlib
import os
import pickle
import signal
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


# A worker that hangs never sees its pipe close, so this program outlives us to kill it.
REAPER = """
import os, signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.stdin.read()
time.sleep(float(sys.argv[1]))
for pid in map(int, sys.argv[2:]):
    try:
        os.killpg(pid, signal.SIGKILL) if hasattr(os, "killpg") else os.kill(pid, signal.SIGTERM)
    except OSError:
        pass
"""


def start(module: str, cwd: Path | None = None) -> Any:
    """A `Popen` that takes requests on its `stdin`, and answers on its `stdout`."""
    return _python(["-P", "-m", module], cwd)


def start_reaper(workers: list[Any], grace_seconds: float) -> Any:
    """A process that kills these workers soon after this one has gone, however it went."""
    return _python(["-IS", "-c", REAPER, str(grace_seconds), *(str(w.pid) for w in workers)])


def kill(process: Any) -> int:
    """End a process and whatever it has started. Returns its exit code."""
    with contextlib.suppress(OSError, AttributeError):  # Windows has no process groups
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    with contextlib.suppress(OSError):
        process.stdin.close()
    return process.wait()


def _python(arguments: list[str], cwd: Path | None = None) -> Any:
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=QUIET | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        cwd=cwd,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same, on Windows
    )


def take_pipes() -> tuple[IO[bytes], IO[bytes]]:
    """In a worker: requests and answers, moved where an environment cannot read or print."""
    signal.signal(signal.SIGINT, lambda *_: None)  # what Ctrl-C means is for the parent to say
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return requests, answers


def send(pipe: IO[bytes], message: Any) -> None:
    with contextlib.suppress(OSError):  # whoever reads from the other side finds it gone
        pickle.dump(message, pipe)
        pipe.flush()
