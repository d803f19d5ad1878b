"""Take the chosen measurements of one side, and save each as it finishes."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import ours, results
from benchmarks.peers import launch
from benchmarks.process import CommandError
from benchmarks.results import Entry
from benchmarks.workloads import WORKLOADS

PEER_SEEDS = range(3)


@dataclass(frozen=True)
class Plan:
    parts: list[str]
    tasks: list[str]
    workloads: list[str]
    seeds: range
    device: str


def measure(side: str, plan: Plan) -> int:
    """Return the number of failures. One failure does not cost the rest of a long run."""
    if side == "ours":
        conditions = results.conditions(Path(sys.executable), ours.PACKAGES, plan.device)
    else:
        conditions = results.conditions(launch.PYTHON, launch.PACKAGES[side], plan.device)
    failures = 0
    for part, name, take in _measurements(side, plan):
        try:
            results.save(side, part, name, take() | conditions)
        except CommandError as error:
            failures += 1
            _log(side, name, f"FAILED, so any earlier result stands. {error}")
    return failures


def _measurements(side: str, plan: Plan) -> Iterator[tuple[str, str, Callable[[], Entry]]]:
    if "solve" in plan.parts:
        for task in plan.tasks:
            yield "solve", task, partial(_solve, side, task, plan.seeds)
    if "work" in plan.parts:
        part = "gpu" if plan.device == "cuda" else "work"
        for name in plan.workloads:
            if side == "ours" or launch.supports(side, name, plan.device):
                yield part, name, partial(_work, side, name, plan.device)
    if "replay" in plan.parts and side == "ours":
        yield "replay", "million", _replay


def _solve(side: str, task: str, seeds: range) -> Entry:
    if side == "ours":
        ours.warm_up(task)
    runs = []
    for seed in seeds if side == "ours" else PEER_SEEDS:
        runs.append(ours.solve(task, seed) if side == "ours" else launch.solve(side, task, seed))
        _log(side, task, runs[-1])
    return {"runs": runs}


def _work(side: str, name: str, device: str) -> Entry:
    if side == "ours":
        workload = WORKLOADS[name]
        engines = ["torch"] if workload.pixels or device == "cuda" else ["compiled", "torch"]
        rates = {engine: ours.work(workload, engine, device) for engine in engines}
        entry = {"steps_per_second": rates}
    else:
        entry = launch.work(side, name, device)
    _log(side, name, entry)
    return entry


def _replay() -> Entry:
    rates = {preset: ours.full_replay(preset) for preset in ("dqn", "prioritized")}
    _log("ours", "full replay", rates)
    return {"steps_per_second": rates}


def _log(side: str, name: str, outcome: object) -> None:
    print(f"{side} {name}: {outcome}", file=sys.stderr, flush=True)
