"""Train jobs in worker processes on this machine."""

import contextlib
import pickle
import queue
import subprocess
import threading
from pathlib import Path

import cloudpickle

from dqn_cli import processes
from dqn_cli.experiments.jobs import Ended, Event, Job

WAIT_SECONDS = 0.1


class _Worker:
    def __init__(self, inbox: queue.SimpleQueue, cwd: Path | None) -> None:
        self.job: Job | None = None
        self.process = processes.start("dqn_cli.experiments.worker", cwd)
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def give(self, job: Job) -> None:
        self.job = job
        processes.send(self.process.stdin, (job.name, cloudpickle.dumps(job)))

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def _listen(self, inbox: queue.SimpleQueue) -> None:
        with self.process.stdout as pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                inbox.put((self, pickle.load(pipe)))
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
        return processes.kill(worker.process)
