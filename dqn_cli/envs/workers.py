"""Step slow environments in worker processes, several to a process."""

import contextlib
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from dqn_cli.envs.actions import Choice
from dqn_cli.envs.group import LocalGroup, Spaces, StepResult
from dqn_cli.envs.observations import Observations
from dqn_cli.envs.rules import Rule
from dqn_cli.envs.seeds import seed_globals
from dqn_cli.envs.source import Source
from dqn_cli.errors import BadStep, InputError, RunError, interruptible
from dqn_cli.processes import Channel, Worker, reaping
from dqn_cli.usercode import blame

CLOSE_SECONDS = 5  # for workers to close their environments
BUSY_SECONDS = 2  # for one that is in the middle of a step, and may hang there


class WorkerGroup:
    """Copy i lives in worker i % workers, so that even a few copies use several workers."""

    seed_lasts, truncation_cuts, seeds_together = 0.0, False, False

    def __init__(self, source: Source, spaces: Spaces, size: int, workers: int, seed: int) -> None:
        self.size = size
        # An id that only this process has registered travels as its spec.
        recipe = _pickled((source, source.spec(), spaces), "environment", "Class")
        self._workers = [Worker(_serve) for _ in range(min(workers, size))]
        self._cleanup = contextlib.ExitStack()
        self._cleanup.enter_context(reaping(self._workers, BUSY_SECONDS))
        self._busy = False  # whether we gave up waiting for an answer
        self._asked: dict[int, list[int]] = {number: [] for number in range(len(self._workers))}
        for number, worker in enumerate(self._workers):
            own_copies = range(number, size, len(self._workers))
            worker.send((recipe, len(own_copies), hash((seed, number))))

    def opened(self) -> "WorkerGroup":
        """Wait until the copies are open, which must come before any other use."""
        try:
            self._answers()
        except BaseException:
            self.close()
            raise
        return self

    def reset(self, copies: list[int], seeds: Sequence[int | None]) -> Observations:
        self._ask(LocalGroup.reset, copies, seeds)
        answers, rows = self._answers()
        return _merge(answers, np.argsort(rows))

    def send(self, copies: list[int], actions: list[Choice]) -> None:
        self._ask(_step, copies, actions)

    def receive(self) -> StepResult:
        asked = self._asked
        results, rows = self._answers()
        if len(results) == 1:
            return results[0]
        order = np.argsort(rows)
        rewards, terminated, truncated = (
            np.concatenate([result[i] for result in results])[order].tolist() for i in (1, 2, 3)
        )
        endings = {
            own_rows[row]: numbers
            for own_rows, result in zip(asked.values(), results, strict=True)
            for row, numbers in result.endings.items()
        }
        observations = _merge([result.observations for result in results], order)
        return StepResult(
            observations, rewards, terminated, truncated, dict(sorted(endings.items()))
        )

    def follow(self, rule: Rule | None) -> int:
        return len(self.call(_follow, _pickled(rule, "baseline", "function")))

    def call(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """What `function(its own copies, *arguments)` returns in each worker."""
        self._asked = {number: [] for number in range(len(self._workers))}
        for worker in self._workers:
            worker.send((function, *arguments))
        return self._answers()[0]

    def kill(self) -> None:
        for worker in self._workers:
            worker.stop()

    def close(self) -> None:
        deadline = time.monotonic() + (BUSY_SECONDS if self._busy else CLOSE_SECONDS)
        with self._cleanup:
            for worker in self._workers:
                worker.hang_up()
                worker.stop_listening()  # or a long answer to the last step would hold it up
            for worker in self._workers:
                worker.stop(max(0, deadline - time.monotonic()))

    def _ask(self, function: Callable, copies: list[int], values: Sequence[Any]) -> None:
        count = len(self._workers)
        self._asked = {}
        for row, copy in enumerate(copies):
            self._asked.setdefault(copy % count, []).append(row)
        for number, rows in self._asked.items():
            message = function, [copies[r] // count for r in rows], [values[r] for r in rows]
            self._workers[number].send(message)

    @interruptible
    def _answers(self) -> tuple[list[Any], list[int]]:
        self._busy = True
        try:
            answers = [self._workers[number].receive() for number in self._asked]
        except EOFError:
            raise BadStep("a worker process died. With --workers 0 you may see why") from None
        self._busy = False
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers, [row for rows in self._asked.values() for row in rows]


def _merge(parts: Sequence[Observations], order: np.ndarray) -> Observations:
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def _pickled(value: Any, what: str, label: str) -> bytes:
    try:
        return cloudpickle.dumps(value)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        raise InputError(
            f"The {what} cannot be sent to a worker ({error}). Name it as file.py:{label}, or use "
            "--workers 0."
        ) from error


def _unpickled(data: bytes, what: str) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        raise blame(error, f"Sending the {what} to a worker") from error


def _open(recipe: bytes, size: int, seed: int) -> LocalGroup:
    seed_globals(seed)
    source, spec, spaces = _unpickled(recipe, "environment")
    if spec and not source.name.is_code:
        gym.registry.setdefault(spec.id, spec)
    return LocalGroup([source.make() for _ in range(size)], spaces)


def _step(group: LocalGroup, copies: list[int], actions: list[Choice]) -> StepResult:
    group.send(copies, actions)
    return group.receive()


def _follow(group: LocalGroup, rule: bytes) -> None:
    group.follow(_unpickled(rule, "baseline"))


def _serve(parent: Channel) -> None:
    try:
        group = _open(*parent.receive())
    except (InputError, RunError) as error:
        return parent.send(error)
    with contextlib.closing(group):
        parent.send(None)
        for function, *arguments in parent:
            try:
                parent.send(function(group, *arguments))
            except (InputError, RunError) as error:
                parent.send(error)
