"""Measure sweeps and compare, and fill their block of docs/benchmarks.md.

Run it on a quiet machine: python -m benchmarks.sweeps
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import blocks, process
from dqn_cli.storage import checkpoint

CORES, SEEDS, LONG_STEPS = 2, 10, 60_000
SHORT_RUNS = ("--steps", 20_000, "--grid", "gamma=0.9,0.95,0.98,0.99", "--seeds", 50)


def dqn(*arguments: object) -> process.Finished:
    return process.run(sys.executable, "-m", "dqn_cli", *arguments, "--json")


def cartpole(command: str, folder: Path, *arguments: object) -> process.Finished:
    return dqn(command, "--env", "CartPole-v1", "--run-dir", folder, *arguments)


def same_weights(*runs: Path) -> bool:
    ours, theirs = (checkpoint.load(run / checkpoint.LAST).weights for run in runs)
    return all(np.array_equal(ours[name], theirs[name]) for name in ours)


def spread(values: list[float], form: str) -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def speed_up(
    folder: Path, repeats: int, *arguments: object
) -> tuple[list[process.Finished], list[float]]:
    """The parallel sweeps, and the share of a linear speed-up that each reached."""
    sweeps, shares = [], []
    for n in range(repeats):
        serial, parallel = (
            cartpole("sweep", folder / f"{n}-{jobs}", "--seeds", SEEDS, "--jobs", jobs, *arguments)
            for jobs in (1, CORES)
        )
        sweeps.append(parallel)
        shares.append(serial.seconds / parallel.seconds / CORES)
    return sweeps, shares


def measure(scratch: Path, repeats: int) -> list[tuple[str, str]]:
    for seed in range(SEEDS):  # this also compiles the kernels
        cartpole("train", scratch / f"alone/seed-{seed}", "--seed", seed)
    quick, quick_shares = speed_up(scratch / "quick", repeats)
    _, long_shares = speed_up(scratch / "long", repeats, "--steps", LONG_STEPS)
    seconds, parallel = [sweep.seconds for sweep in quick], quick[-1]
    solved = sum(run["solved"] for run in parallel.output["runs"])
    same = sum(
        same_weights(Path(run["run_dir"]), scratch / "alone" / run["name"])
        for run in parallel.output["runs"]
    )
    many = cartpole("sweep", scratch / "many", *SHORT_RUNS).output
    reading = [dqn("compare", many["run_dir"]).seconds for _ in range(repeats)]
    return [
        (f"Seconds for {SEEDS} seeds of CartPole ({solved} solved)", spread(seconds, ".1f")),
        ("Share of linear speed-up over `--jobs 1`, for that sweep", spread(quick_shares, ".0%")),
        (f"The same with {LONG_STEPS:,} steps a run", spread(long_shares, ".0%")),
        ("Seeds whose weights equal those of `dqn train` alone", f"{same} of {SEEDS}"),
        (f"Seconds for `dqn compare` on {len(many['runs'])} runs", spread(reading, ".1f")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--page", type=Path, default=process.ROOT / "docs/benchmarks.md")
    options = parser.parse_args()
    process.confine(None)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory() as scratch:
        rows = measure(Path(scratch), options.repeats)
    heading = f"Median (range) of {options.repeats}"
    table = blocks.table(
        [f"Whole commands, on {len(os.sched_getaffinity(0))} cores", heading], rows
    )
    print(table)
    blocks.fill(options.page, "sweeps", table)


if __name__ == "__main__":
    main()
