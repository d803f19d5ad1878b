"""Train Atari games on a GPU, each to a goal within a time limit. Fills docs/benchmarks.md."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks import blocks, ours, process, results
from benchmarks.results import Entry
from dqn_cli.display import number
from dqn_cli.machine import cores
from dqn_cli.storage.logs import read_rows

SEED = 703
# Each game's goal and seconds. The last two goals are Dopamine's Rainbow's at 200M frames.
GAMES = {"Pong": (18, 200), "Breakout": (120, 480), "NameThisGame": (9026, 480)}
KEPT = "steps", "seconds", "solved", "best_return", "best_ci95", "best_episodes"


def measure(game: str, run: Path) -> Entry:
    goal, seconds = GAMES[game]
    flags = "--env", f"ALE/{game}-v5", "--device", "cuda", "--seed", SEED, "--run-dir", run
    limits = "--until-return", goal, "--time-limit", seconds
    trained = process.run(ours.DQN, "train", *flags, "--gpu-defaults", *limits, "--json")
    evaluations = [row for row in read_rows(run) if "eval/return" in row]
    entry = {name: trained.output[name] for name in KEPT}
    entry |= {"process_seconds": round(trained.seconds, 1), "cores": cores()}
    entry["eval/return"] = [[x["step"], round(x["seconds"]), x["eval/return"]] for x in evaluations]
    return entry | results.conditions(Path(sys.executable), ours.PACKAGES, "cuda")


def in_words(entry: Entry) -> str:
    return (
        f"{'Solved' if entry['solved'] else 'Not solved'} after {entry['seconds']:.0f} s, at "
        f"{entry['steps'] / entry['seconds']:,.0f} steps a second with evaluation."
    )


def table(entries: dict[str, Entry]) -> str:
    header = "game", "goal", "return", "95% interval", "games", "solved", "seconds", "steps"
    rows = [
        [
            game,
            number(GAMES[game][0]),
            number(entry["best_return"]) if entry["best_ci95"] else "not tested",
            " to ".join(map(number, entry["best_ci95"] or [])),
            entry["best_episodes"],
            "yes" if entry["solved"] else "no",
            f"{entry['seconds']:.0f}",
            f"{entry['steps']:,}",
        ]
        for game in GAMES
        if (entry := entries.get(game))
    ]
    return blocks.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.atari", description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    process.confine(None)
    for game in parser.parse_args().games:
        with tempfile.TemporaryDirectory() as scratch:
            results.save("ours", "atari", game, measure(game, Path(scratch) / "run"))
    print(text := table(results.load()["ours"]["atari"]))
    blocks.fill(process.ROOT / "docs" / "benchmarks.md", "atari", text)


if __name__ == "__main__":
    main()
