"""Worker processes: one of our functions in a Python of its own, spoken to in pickles.

A worker never imports the user's script, so the script needs no `__main__` guard. It has a session
of its own, out of reach of Ctrl-C, and leaves when its pipe closes.
"""

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

# Set by the `dqn` command. Any other program may hold state that a worker would not see.
is_own_program = False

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


class Channel:
    """One end of the two pipes between a worker and its parent."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # the other end has gone, as `receive` will tell
            pickle.dump(message, self._outgoing)
            self._outgoing.flush()

    def receive(self) -> Any:
        """Raises EOFError if the other end has gone."""
        try:
            return pickle.load(self._incoming)
        except pickle.UnpicklingError:  # in the middle of a message
            raise EOFError from None

    def __iter__(self) -> Iterator[Any]:
        with contextlib.suppress(EOFError):
            while True:
                yield self.receive()

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self._outgoing.close()

    def stop_listening(self) -> None:
        self._incoming.close()


class Worker(Channel):
    """Calls `serve` with the other end of this channel."""

    def __init__(self, serve: Callable[[Channel], None], cwd: Path | None = None) -> None:
        self.process = _python(["-P", "-m", __name__, serve.__module__, serve.__name__], cwd)
        super().__init__(self.process.stdout, self.process.stdin)
        weakref.finalize(self, self.process.stdout.close)  # late, as a thread may be reading

    def stop(self, grace_seconds: float = 0) -> int:
        """Hang up, wait so long, then kill it and all that it started. Returns its exit code."""
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=grace_seconds)
        with contextlib.suppress(OSError, AttributeError):  # Windows has no process groups
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        return self.process.wait()


@contextlib.contextmanager
def reaping(workers: Sequence[Worker], grace_seconds: float) -> Iterator[None]:
    """If this process is killed meanwhile, these workers are too, after so many seconds."""
    pids = [str(worker.process.pid) for worker in workers]
    with _python(["-IS", "-c", REAPER, str(grace_seconds), *pids]) as reaper:
        try:
            yield
        finally:
            reaper.kill()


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


def _be_a_worker(module: str, function: str) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # what Ctrl-C means is for the parent to say
    # The pipes move to where the user's code cannot read or print.
    channel = Channel(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(EOFError):
        getattr(importlib.import_module(module), function)(channel)


if __name__ == "__main__":
    _be_a_worker(*sys.argv[1:])
