"""Train jobs in worker processes on this machine."""

import contextlib
import queue
import threading
from pathlib import Path

import cloudpickle

from dqn_cli.experiments.sweep.jobs import Ended, Event, Job
from dqn_cli.experiments.sweep.worker import serve
from dqn_cli.processes import Worker

WAIT_SECONDS = 0.1
EXIT_SECONDS = 2  # for a worker that has hung up to show its own exit code


class LocalPool:
    def __init__(self, size: int, cwd: Path | None = None) -> None:
        self._size, self._cwd = size, cwd
        self._jobs: dict[Worker, Job | None] = {}
        self._inbox: queue.SimpleQueue[tuple[Worker, Event | None]] = queue.SimpleQueue()

    def slots(self) -> int:
        return self._size

    def start(self, job: Job) -> None:
        worker = next((worker for worker, busy in self._jobs.items() if not busy), None)
        if worker is None:
            worker = Worker(serve, self._cwd)
            threading.Thread(target=self._listen, args=(worker,), daemon=True).start()
        self._jobs[worker] = job
        worker.send((job.name, cloudpickle.dumps(job)))

    def events(self) -> list[Event]:
        events: list[Event] = []
        with contextlib.suppress(queue.Empty):
            while True:
                worker, event = self._inbox.get(block=not events, timeout=WAIT_SECONDS)
                if worker in self._jobs:
                    events += self._note(worker, event)
        return events

    def ask_to_stop(self) -> None:
        for worker in self._jobs:
            worker.hang_up()

    def close(self) -> None:
        while self._jobs:
            self._jobs.popitem()[0].stop()

    def _listen(self, worker: Worker) -> None:
        for event in worker:
            self._inbox.put((worker, event))
        self._inbox.put((worker, None))

    def _note(self, worker: Worker, event: Event | None) -> list[Event]:
        job = self._jobs[worker]
        if event is None:
            del self._jobs[worker]
            code = worker.stop(EXIT_SECONDS)
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            return [Ended(job.name, f"Its process died with {how}.")] if job else []
        if job and isinstance(event, Ended):
            self._jobs[worker] = None
            # The user's code may keep state, and a run must be the same as that run alone.
            if event.error or job.has_own_code():
                del self._jobs[worker]
                worker.stop()
        return [event]
