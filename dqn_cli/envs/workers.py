"""Step slow environments in worker processes, several to a process."""

import contextlib
import pickle
import subprocess
import time
from collections.abc import Sequence
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np

from dqn_cli import processes
from dqn_cli.envs.group import LocalGroup, Outcome, Spaces
from dqn_cli.envs.observations import Fields
from dqn_cli.envs.seeds import seed_globals
from dqn_cli.envs.source import Source
from dqn_cli.errors import BadStep, InputError, RunError, interruptible
from dqn_cli.usercode import blame

CLOSE_SECONDS = 5  # for idle workers to close their environments
BUSY_SECONDS = 1  # for one that is in the middle of a step, and may hang there


class WorkerGroup:
    """Lane i lives in worker i % workers, so that a few running lanes still spread out."""

    seed_lasts, truncation_cuts = 0, False

    def __init__(self, source: Source, spaces: Spaces, size: int, workers: int, seed: int) -> None:
        self.size = size
        try:  # an id that only this process has registered travels as its spec
            recipe = cloudpickle.dumps((source, source.spec(), spaces))
        except (TypeError, ValueError, pickle.PicklingError) as error:
            raise InputError(
                f"The environment cannot be sent to a worker ({error}). Name it as "
                "file.py:Class, or use --workers 0."
            ) from error
        self._workers = [processes.start(__name__) for _ in range(min(workers, size))]
        self._reaper = processes.start_reaper(self._workers, BUSY_SECONDS)
        self._busy = True
        self._asked: dict[int, list[int]] = {number: [] for number in range(len(self._workers))}
        try:
            for number, worker in enumerate(self._workers):
                own_lanes = range(number, size, len(self._workers))
                processes.send(worker.stdin, (recipe, len(own_lanes), hash((seed, number))))
            self._answers()  # each says that its environments are open
        except BaseException:
            self.close()
            raise

    def reset(self, lanes: list[int], seeds: Sequence[int | None]) -> Fields:
        self._ask("reset", lanes, seeds)
        answers, rows = self._answers()
        return _merge(answers, np.argsort(rows))

    def send(self, lanes: list[int], actions: list[int]) -> None:
        self._ask("step", lanes, actions)

    def receive(self) -> Outcome:
        asked = self._asked
        outcomes, rows = self._answers()
        order = np.argsort(rows)
        rewards, terminated, truncated = (
            np.concatenate([outcome[i] for outcome in outcomes])[order].tolist() for i in (1, 2, 3)
        )
        endings = {
            own_rows[row]: numbers
            for own_rows, outcome in zip(asked.values(), outcomes, strict=True)
            for row, numbers in outcome.endings.items()
        }
        observations = _merge([outcome.observations for outcome in outcomes], order)
        return Outcome(observations, rewards, terminated, truncated, dict(sorted(endings.items())))

    def close(self) -> None:
        for worker in self._workers:
            with contextlib.suppress(OSError):
                worker.stdin.close()
            worker.stdout.close()
        deadline = time.monotonic() + (BUSY_SECONDS if self._busy else CLOSE_SECONDS)
        for worker in self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(timeout=max(0, deadline - time.monotonic()))
            processes.kill(worker)
        processes.kill(self._reaper)
        self._reaper.stdout.close()

    def _ask(self, command: str, lanes: list[int], values: Sequence[int | None]) -> None:
        count = len(self._workers)
        self._asked, self._busy = {}, True
        for row, lane in enumerate(lanes):
            self._asked.setdefault(lane % count, []).append(row)
        for number, rows in self._asked.items():
            message = command, [lanes[r] // count for r in rows], [values[r] for r in rows]
            processes.send(self._workers[number].stdin, message)

    @interruptible
    def _answers(self) -> tuple[list[Any], list[int]]:
        try:
            answers = [pickle.load(self._workers[number].stdout) for number in self._asked]
        except (EOFError, pickle.UnpicklingError):
            raise BadStep("a worker process died. With --workers 0 you may see why") from None
        self._busy = False
        for answer in answers:
            if isinstance(answer, Exception):
                raise answer
        return answers, [row for rows in self._asked.values() for row in rows]


def _merge(parts: Sequence[Fields], order: np.ndarray) -> Fields:
    return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}


def _open(recipe: bytes, size: int, seed: int) -> LocalGroup:
    seed_globals(seed)
    try:
        source, spec, spaces = pickle.loads(recipe)
    except Exception as error:
        raise blame(error, "Sending the environment to a worker") from error
    if spec and ":" not in source.env:
        gym.registry.setdefault(spec.id, spec)
    return LocalGroup([source.make() for _ in range(size)], spaces)


def _serve() -> None:
    requests, answers = processes.take_pipes()
    try:
        group = _open(*pickle.load(requests))
    except (InputError, RunError) as error:
        return processes.send(answers, error)
    with contextlib.closing(group):
        answer: Any = None
        while True:
            processes.send(answers, answer)
            command, lanes, values = pickle.load(requests)
            try:
                if command == "step":
                    group.send(lanes, values)
                answer = group.receive() if command == "step" else group.reset(lanes, values)
            except (InputError, RunError) as error:
                answer = error


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        _serve()
