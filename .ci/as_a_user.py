"""Use every command and every extra once, from an empty folder and with an empty kernel cache.

It needs no test tools, which would bring requirements of their own into the environment.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

BIN = Path(sys.executable).parent
SECONDS = 180
BRIEF = "--steps 400 --learning-starts 200 --n-envs 2 --eval-every 200 --eval-max-steps 20"


def dqn(arguments: str, code: int = 0) -> str:
    began, command = time.monotonic(), [BIN / "dqn", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS)
    print(f"{time.monotonic() - began:5.1f} s  dqn {arguments}", flush=True)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr if code else done.stdout


def result(arguments: str) -> dict:
    return json.loads(dqn(f"{arguments} --json"))


def ask_for_help() -> None:
    assert "sweep" in dqn("--help")
    for command in ("train", "eval", "exact", "sweep", "compare", "export"):
        assert "--json" in dqn(f"{command} --help")
    assert "Did you mean" in dqn("train CartPole-v1", code=2)


def train_and_use_a_policy() -> None:
    run = result("train --env CartPole-v1 --run-dir pole")
    assert run["solved"]
    assert result(f"train --resume pole --steps {run['steps'] + 800}")["steps"] > run["steps"]
    assert result("eval --checkpoint pole --episodes 10")["mean"] > 400
    dqn("eval --checkpoint pole --episodes 1 --max-steps 20 --video film.mp4")
    dqn("export --checkpoint pole --output policy.onnx")
    assert Path("film.mp4").stat().st_size and Path("policy.onnx").stat().st_size


def train_briefly() -> None:
    for choice in (
        "CartPole-v1 --engine torch --preset rainbow",
        "ALE/Pong-v5",
        "MinAtar/Breakout-v1",
        "LunarLander-v3 --workers 1",
        "FrozenLake-v1 --run-dir lake",
    ):
        assert result(f"train --env {choice} {BRIEF}")["updates"]
    assert result("exact --checkpoint lake")


def learn_from_a_log() -> None:
    dqn("eval --checkpoint pole --episodes 2 --save-episodes pole-v0")
    assert result("train --data pole-v0 --steps 200")["estimated_return"]


def sweep_and_compare() -> None:
    sweep = f"sweep --env CartPole-v1 --seeds 2 {BRIEF}"
    assert result(f"{sweep} --grid n_steps=1,5 --run-dir grid")["failed"] == 0
    dqn("compare grid --plot curves.png")
    assert Path("curves.png").stat().st_size
    assert result(f"{sweep} --trials 2 --grid learning_rate=1e-4..1e-2")["best"]


def open_tensorboard() -> None:
    command = [BIN / "tensorboard", "--logdir=pole", "--host=127.0.0.1", "--port=0"]
    command.append("--load_fast=false")  # the fast loader is a second server, with its own port
    browser = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    log, deadline = Path("tensorboard.log"), time.monotonic() + SECONDS
    with log.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file) as server:
        try:
            tags: dict = {}
            while "eval/return" not in tags.get(".", {}):
                time.sleep(0.2)
                said = log.read_text()
                assert server.poll() is None and time.monotonic() < deadline, said
                if address := re.search(r"http://127\.0\.0\.1:\d+/", said):
                    with browser.open(f"{address[0]}data/plugin/scalars/tags", timeout=30) as page:
                        tags = json.load(page)
        finally:
            server.kill()
    print("TensorBoard serves the run's curves.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["DQN_CACHE_DIR"] = str(Path(folder, "cache"))
        os.environ["MINARI_DATASETS_PATH"] = str(Path(folder, "data-sets"))
        os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
        ask_for_help()
        train_and_use_a_policy()
        train_briefly()
        learn_from_a_log()
        sweep_and_compare()
        open_tensorboard()
