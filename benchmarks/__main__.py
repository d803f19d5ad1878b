"""Measure dqn and its peers, then write the tables and the plot of docs/benchmarks.md.

Each result replaces its own entry in benchmarks/results/, so any one can be taken again alone.
"""

import argparse
import os
import sys

from benchmarks import process
from benchmarks.measure import Plan, measure
from benchmarks.peers import launch
from benchmarks.results import PEERS, SIDES
from benchmarks.workloads import TASKS, WORKLOADS

PARTS = ("solve", "work", "replay", "report")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    if not hasattr(os, "sched_setaffinity"):
        parser.error("pinning to one core needs Linux")
    cores = sorted(os.sched_getaffinity(0))
    add = parser.add_argument
    add("--only", nargs="+", choices=SIDES, default=list(SIDES), help="sides to measure")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="'report' alone measures nothing")
    add("--tasks", nargs="+", choices=TASKS, default=TASKS, help="tasks of the 'solve' part")
    add("--workloads", nargs="+", choices=WORKLOADS, help="workloads of the 'work' part")
    add("--first-seed", type=int, default=100, help="the first of our seeds (default: 100)")
    add("--seeds", type=int, default=10, help="how many seeds we run (default: 10)")
    add("--core", type=int, default=cores[-1], help="the core to run on (default: the last)")
    add("--device", choices=("cpu", "cuda"), default="cpu", help="'cuda' runs Pong, on all cores")
    options = parser.parse_args()

    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if options.core not in cores:
        parser.error(f"--core must be one of {cores}")
    if options.device == "cuda":
        options.parts = [part for part in options.parts if part in ("work", "report")]
        options.only = [side for side in options.only if side in ("ours", "sb3")]
    if set(options.parts) <= {"report"}:
        options.only = []
    if set(options.only) & set(PEERS) and not launch.PYTHON.exists():
        parser.error("the peers are not installed: run `make bench`, or pass `--only ours`")
    return options


def main() -> int:
    options = parse()
    on_gpu = options.device == "cuda"
    process.confine(None if on_gpu else options.core)
    plan = Plan(
        parts=options.parts,
        tasks=options.tasks,
        workloads=options.workloads or (["pong"] if on_gpu else list(WORKLOADS)),
        seeds=range(options.first_seed, options.first_seed + options.seeds),
        device=options.device,
    )
    failures = sum(measure(side, plan) for side in options.only)
    if "report" in options.parts:
        # Imported late: a child's peak memory is never reported as less than its parent's.
        from benchmarks import report

        report.write()
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
