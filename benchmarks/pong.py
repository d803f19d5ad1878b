"""Train Pong to +18 on the CPU, and check the policy on new games. Fills docs/benchmarks.md.

Each number of cores gives a run of its own, which is kept in runs/ and goes on if it was stopped.
"""

import sys
from pathlib import Path

from benchmarks import blocks, ours, plot, process, results
from benchmarks.results import Entry
from dqn_cli.display import several
from dqn_cli.machine import cores
from dqn_cli.storage.logs import read_rows

GOAL, SEED, GAMES, MOST_STEPS = 18, 702, 50, 2_000_000
NEW_RUN = "--env", "ALE/Pong-v5", "--until-return", GOAL, "--seed", SEED, "--device", "cpu"
CURVES = "train/episode_return", "eval/return"


def measure(run: Path) -> Entry:
    flags = ("--resume", run) if run.exists() else (*NEW_RUN, "--run-dir", run)
    trained = process.run(ours.DQN, "train", *flags, "--steps", MOST_STEPS, "--json").output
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


def write() -> None:
    entries = list(results.load()["ours"]["pong"].values())
    plot.pong(entries, GOAL, process.ROOT / "docs" / "images" / "pong.png")
    print(text := "\n".join(f"- {in_words(entry)}" for entry in entries))
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "pong", text)


def main() -> None:
    process.confine(None)
    label = several(cores(), "core")
    results.save("ours", "pong", label, measure(process.ROOT / "runs" / f"bench-pong-{cores()}"))
    write()


if __name__ == "__main__":
    main()
