"""Train jobs on a Ray cluster. Each gets an actor, which runs it in a local pool on its node."""

import contextlib
import dataclasses
import logging
import socket
import time
from typing import Any
from urllib.parse import urlsplit

from dqn_cli import __version__, engines
from dqn_cli.engines.architecture import Architecture
from dqn_cli.errors import InputError, RunError, import_extra
from dqn_cli.experiments.sweep.cluster import transfer
from dqn_cli.experiments.sweep.cluster.node import NodeRun
from dqn_cli.experiments.sweep.jobs import Ended, Event, Job, Warned
from dqn_cli.experiments.sweep.local import WAIT_SECONDS
from dqn_cli.experiments.sweep.preflight import WITHOUT_GPU
from dqn_cli.settings import loading
from dqn_cli.storage.run_folder import CONFIG
from dqn_cli.storage.snapshot import STATE
from dqn_cli.training import choices

log = logging.getLogger(__name__)

ATTEMPTS = 3
CONNECT_SECONDS = 10


@dataclasses.dataclass
class _Placed:
    job: Job
    actor: Any
    attempt: int
    started: bool = False


class RayPool:
    def __init__(self, address: str, size: int | None) -> None:
        self._ray = ray = import_extra("ray", "cluster", "--ray")
        self._size, self._stopping = size, False
        self._calls: dict[Any, _Placed] = {}  # by the one call that each actor is answering
        self._ended: list[Event] = []
        self._gpu_by_point: dict[str, bool] = {}  # asked once for all the seeds of a point
        self._cpus, self._counted = 0, -float("inf")
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            _refuse_if_silent(address)
            try:
                ray.init(address=address, logging_level=logging.ERROR)
            except Exception as error:  # Ray raises many kinds, by version and by kind of address
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from error
        self._actors = ray.remote(NodeRun)

    def slots(self) -> int:
        """Ray queues what does not fit, so this may follow the cluster's size loosely."""
        if self._size is None and time.monotonic() > self._counted + 2:
            self._cpus = int(self._ray.cluster_resources().get("CPU", 0))
            self._counted = time.monotonic()
        return self._size or max(1, self._cpus)

    def start(self, job: Job, attempt: int = 1) -> None:
        cpus = max(job.settings["threads"], job.settings["workers"])
        alive = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        nodes = [node for node in alive if node.get("CPU", 0) >= cpus]
        on_offer = any(node.get("GPU", 0) >= 1 for node in nodes)
        gpu = job.settings.get("device") == "cuda" or (on_offer and self._would_use_gpu(job))
        if not (on_offer if gpu else nodes):
            log.warning(f"Waiting for a node with {cpus} CPU and {gpu:d} GPU to join.")
        actor = self._actors.options(num_cpus=cpus, num_gpus=int(gpu)).remote()
        call = actor.start.remote(__version__, job, transfer.pack(job), gpu)
        self._calls[call] = _Placed(job, actor, attempt)

    def events(self) -> list[Event]:
        events, self._ended = self._ended, []
        calls = list(self._calls)
        if not calls:
            return events
        for call in self._ray.wait(calls, num_returns=len(calls), timeout=WAIT_SECONDS)[0]:
            placed = self._calls.pop(call)
            try:
                events += self._take(placed, *self._ray.get(call))
            except self._ray.exceptions.RayError as error:
                events.append(self._lost(placed, error))
        return events

    def ask_to_stop(self) -> None:
        self._stopping = True
        for call, placed in list(self._calls.items()):
            if not placed.started:  # it may be waiting for a node that never comes
                self._ray.kill(self._calls.pop(call).actor)
                self._ended.append(Ended(placed.job.name, "Stopped."))

    def close(self) -> None:
        while self._calls:
            self._ray.kill(self._calls.popitem()[1].actor)
        if self._connected_here:
            self._ray.shutdown()

    def _would_use_gpu(self, job: Job) -> bool:
        try:
            if (job.folder / STATE).exists():  # a resumed run keeps its device
                return loading.read_file(job.folder / CONFIG).get("device") in ("cuda", "mps")
            point = repr(job.settings | {"seed": None})
            if point not in self._gpu_by_point:
                self._gpu_by_point[point] = _picks_gpu(job)
            return self._gpu_by_point[point]
        except (InputError, RunError):  # the run itself will report it
            return False

    def _take(
        self, placed: _Placed, events: list[Event], saved: transfer.Saved | None
    ) -> list[Event]:
        placed.started = True
        try:
            if saved:
                transfer.store(saved, placed.job)
        except OSError as error:
            job = placed.job
            events = [Ended(job.name, f"Cannot write to {job.folder}: {error.strerror}.")]
        if any(isinstance(event, Ended) for event in events):
            self._ray.kill(placed.actor)
        else:
            self._calls[placed.actor.poll.remote(self._stopping)] = placed
        return events

    def _lost(self, placed: _Placed, error: Exception) -> Event:
        self._ray.kill(placed.actor)
        name = placed.job.name
        raised = isinstance(error, self._ray.exceptions.RayTaskError)
        if raised or self._stopping or placed.attempt == ATTEMPTS:
            return Ended(name, f"Its Ray worker failed: {error}")
        self.start(placed.job, placed.attempt + 1)
        return Warned(f"The Ray worker of {name} died. The run goes on from its last save.")


def _picks_gpu(job: Job) -> bool:
    env, chosen = choices.new_run(job.factory or job.settings["env"], job.settings, None)
    if (device := chosen.get("device", "auto")) != "auto" or chosen.get("engine") == "compiled":
        return device == "mps"  # Ray counts a Mac's as a GPU
    with contextlib.closing(choices.open_task(env, chosen)) as task:
        settings = choices.resolve(task, chosen | WITHOUT_GPU)
        return engines.worth_a_gpu(Architecture.of(task.spaces, settings), settings)


def _refuse_if_silent(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    host = port = None
    with contextlib.suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    if not host or not port:
        raise InputError(f"--ray takes HOST:PORT of the head node, or auto, but got {address!r}.")
    try:
        socket.create_connection((host, port), CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(
            f"No Ray cluster answers at {address} ({error}). Start one with: ray start --head"
        ) from error
