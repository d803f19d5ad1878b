"""Train jobs in worker processes on this machine."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import cloudpickle

from dqn_cli.experiments.jobs import Ended, Event, Job

WAIT_SECONDS = 0.1
QUIET = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "PYTHONUNBUFFERED": "1",
}


class _Worker:
    """It has a session of its own, so that Ctrl-C reaches only the sweep, which passes it on."""

    def __init__(self, inbox: queue.SimpleQueue, cwd: Path | None) -> None:
        self.job: Job | None = None
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", "dqn_cli.experiments.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=QUIET | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            cwd=cwd,
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def give(self, job: Job) -> None:
        self.job = job
        with contextlib.suppress(OSError):  # the listener finds it gone
            cloudpickle.dump((job.name, cloudpickle.dumps(job)), self.process.stdin)
            self.process.stdin.flush()

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def kill(self) -> int:
        """End it and whatever its environment has started. Returns its exit code."""
        self.dismiss()
        with contextlib.suppress(OSError, AttributeError):  # Windows has no process groups
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        return self.process.wait()

    def _listen(self, inbox: queue.SimpleQueue) -> None:
        with self.process.stdout as pipe, contextlib.suppress(EOFError, UnpicklingError):
            while True:
                inbox.put((self, cloudpickle.load(pipe)))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout=2)  # for its own exit code
        inbox.put((self, None))


class LocalPool:
    def __init__(self, size: int, cwd: Path | None = None) -> None:
        self._size, self._cwd = size, cwd
        self._workers: list[_Worker] = []
        self._inbox: queue.SimpleQueue = queue.SimpleQueue()

    def slots(self) -> int:
        return self._size

    def start(self, job: Job) -> None:
        worker = next((worker for worker in self._workers if worker.job is None), None)
        if worker is None:
            self._workers.append(worker := _Worker(self._inbox, self._cwd))
        worker.give(job)

    def events(self) -> list[Event]:
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            while True:
                worker, event = self._inbox.get(block=not events, timeout=WAIT_SECONDS)
                if worker in self._workers:
                    events += self._note(worker, event)
        return events

    def ask_to_stop(self) -> None:
        for worker in self._workers:
            worker.dismiss()

    def close(self) -> None:
        while self._workers:
            self._retire(self._workers[-1])

    def _note(self, worker: _Worker, event: Event | None) -> list[Event]:
        job = worker.job
        if event is None:
            code = self._retire(worker)
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            return [Ended(job.name, f"Its process died with {how}.")] if job else []
        if job and isinstance(event, Ended):
            worker.job = None
            # The user's code may keep state, and a run must be the same as that run alone.
            if event.error or job.has_own_code():
                self._retire(worker)
        return [event]

    def _retire(self, worker: _Worker) -> int:
        self._workers.remove(worker)
        return worker.kill()
