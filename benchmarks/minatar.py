"""Train on MinAtar's five games for a million steps, with the defaults. Fills docs/benchmarks.md.

Each result replaces its own entry in benchmarks/results/, so any one can be taken again alone.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

import dqn_cli
from benchmarks import blocks, process, results

# DQN after 5 million steps, read off the plots of Young and Tian (2019).
PUBLISHED = {"Asterix": 17, "Breakout": 10, "Freeway": 50, "Seaquest": 20, "SpaceInvaders": 44}
STEPS, SEEDS, EPISODES = 1_000_000, range(700, 703), 100


def attempt(game: str, seed: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = dqn_cli.train(f"MinAtar/{game}-v1", steps=STEPS, seed=seed, run_dir=folder)
        return {"return": dqn_cli.evaluate(folder, episodes=EPISODES).mean, "seconds": run.seconds}


def measure(game: str) -> None:
    runs = [attempt(game, seed) for seed in SEEDS]
    conditions = results.conditions(Path(sys.executable), ["dqn-cli"], "cpu")
    results.save("ours", "minatar", game, {"runs": runs, **conditions})
    print(game, runs, flush=True)


def write() -> None:
    rows = []
    for game, entry in results.load()["ours"].get("minatar", {}).items():
        returns, seconds = (sorted(run[x] for run in entry["runs"]) for x in ("return", "seconds"))
        spread, took = (
            f"{returns[0]:.0f} to {returns[-1]:.0f}",
            f"{statistics.median(seconds):.0f} s",
        )
        rows.append([game, f"{statistics.median(returns):.0f}", spread, took, PUBLISHED[game]])
    header = ["game", "dqn at 1M steps", "its seeds", "its time", "published DQN at 5M"]
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "minatar", blocks.table(header, rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.minatar", description=__doc__)
    parser.add_argument("--games", nargs="*", choices=PUBLISHED, default=PUBLISHED)
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    options = parser.parse_args()
    process.confine(options.core)
    for game in options.games:
        measure(game)
    write()


if __name__ == "__main__":
    main()
