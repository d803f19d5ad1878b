"""Train Pong to +18 on the CPU, and check the policy on new games. Fills docs/benchmarks.md.

The run is kept in runs/, and goes on from there if it was stopped.
"""

import sys
from pathlib import Path

from benchmarks import blocks, ours, plot, process, results
from benchmarks.results import Entry
from dqn_cli.display import several
from dqn_cli.machine import cores
from dqn_cli.storage.logs import read_rows

GOAL, SEED, GAMES = 18, 702, 50
NEW_RUN = "--env", "ALE/Pong-v5", "--until-return", GOAL, "--seed", SEED, "--device", "cpu"
CURVES = "train/episode_return", "eval/return"


def measure(run: Path) -> Entry:
    flags = ("--resume", run) if run.exists() else (*NEW_RUN, "--run-dir", run)
    trained = process.run(ours.DQN, "train", *flags, "--json").output
    check = "--episodes", GAMES, "--seed", SEED + ours.FRESH_SEED_OFFSET
    fresh = process.run(ours.DQN, "eval", "--checkpoint", run, *check, "--json").output
    rows = read_rows(run)
    curves = {
        name: [[row["step"], round(row["seconds"]), row[name]] for row in rows if name in row]
        for name in CURVES
    }
    entry = {name: trained[name] for name in ("steps", "seconds", "solved")}
    entry |= {"fresh_return": fresh["mean"], "games": GAMES, "cores": cores(), **curves}
    return entry | results.conditions(Path(sys.executable), ours.PACKAGES, "cpu")


def in_words(entry: Entry) -> str:
    return (
        f"{'Solved' if entry['solved'] else 'Not solved'} after {entry['steps']:,} steps and "
        f"{entry['seconds'] / 60:.1f} minutes on {several(entry['cores'], 'core')}, which is "
        f"{entry['steps'] / entry['seconds']:,.0f} steps a second with evaluation. The policy then "
        f"scored {entry['fresh_return']:+.1f} over {entry['games']} new games."
    )


def main() -> None:
    process.confine(None)
    results.save("ours", "pong", "cpu", entry := measure(process.ROOT / "runs" / "bench-pong"))
    print(in_words(entry))
    plot.pong(entry, GOAL, process.ROOT / "docs" / "images" / "pong.png")
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "pong", in_words(entry))


if __name__ == "__main__":
    main()
