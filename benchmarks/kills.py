"""Kill real runs at random moments, resume them, and compare them with an unbroken run.

    python -m benchmarks.kills [--kills 100] [--seed 0]

Each run is killed about ten times on its way. It saves often, so that many kills land in a save,
and its replay is small, so that the ring wraps.
"""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dqn_cli.storage import checkpoint
from dqn_cli.storage.run_folder import is_run, read_summary

ENVS = ("CartPole-v1", "LunarLander-v3")
OPTIONS = "--steps 8000 --hidden 32,32 --buffer-size 3000 --checkpoint-every 160 --eval-every 1500"
KILLS_A_RUN = 10
DURING_START_UP = 0.15  # the share of kills that do not wait for training to begin


class Tally(NamedTuple):
    kills: int
    in_a_write: int
    runs: int
    differing: int


def start(env: str, folder: Path) -> subprocess.Popen:
    fresh = ["--env", env, "--run-dir", str(folder), *OPTIONS.split()]
    words = ["--resume", str(folder)] if is_run(folder) else fresh
    command = [sys.executable, "-m", "dqn_cli", "train", *words]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)


def wait_for_training(process: subprocess.Popen) -> None:
    for line in process.stderr or ():
        if line.startswith(("Writing to", "Resuming")):
            return


def was_killed(process: subprocess.Popen) -> bool:
    """Wait for the end. Anything but our kill or a success is a lost run."""
    messages = process.communicate()[1]
    if process.returncode not in (0, -signal.SIGKILL):
        raise SystemExit(f"A run was lost:\n{messages}")
    return process.returncode != 0


def same_policies(one: Path, other: Path) -> bool:
    for name in (checkpoint.BEST, checkpoint.LAST):
        a, b = (checkpoint.load(folder / name) for folder in (one, other))
        if a.about != b.about or not all(
            np.array_equal(w, b.weights[k]) for k, w in a.weights.items()
        ):
            return False
    return True


def check(env: str, kills: int, scratch: Path, chance: random.Random) -> Tally:
    began, process = time.monotonic(), start(env, unbroken := scratch / "unbroken")
    wait_for_training(process)
    start_up = time.monotonic() - began
    was_killed(process)
    stretch = 2 * read_summary(unbroken)["result"]["seconds"] / KILLS_A_RUN
    done = in_a_write = runs = differing = 0
    while done < kills:
        folder = scratch / str(runs)
        while True:
            process = start(env, folder)
            if done < kills:
                if chance.random() < DURING_START_UP:
                    time.sleep(chance.uniform(0.5, 1) * start_up)
                else:
                    wait_for_training(process)
                    time.sleep(chance.uniform(0, stretch))
                process.kill()
            if not was_killed(process):
                break
            done += 1
            in_a_write += any(folder.rglob(".*tmp*"))
        runs += 1
        differing += not same_policies(unbroken, folder)
    return Tally(done, in_a_write, runs, differing)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance, differing = random.Random(options.seed), 0
    for number, env in enumerate(ENVS):
        with tempfile.TemporaryDirectory() as scratch:
            share = len(range(number, options.kills, len(ENVS)))
            tally = check(env, share, Path(scratch), chance)
        print(json.dumps({"env": env} | tally._asdict()), flush=True)
        differing += tally.differing
    sys.exit(f"{differing} runs differ from the unbroken one." if differing else 0)


if __name__ == "__main__":
    main()
