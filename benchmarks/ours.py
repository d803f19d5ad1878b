"""Measure `dqn` through the command that users type."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from benchmarks import process
from benchmarks.workloads import EPISODES, EPSILON, STEADY_SECONDS, WORKLOADS, Workload

DQN = Path(sys.executable).with_name("dqn")
PACKAGES = ("dqn-cli", "numba", "numpy", "scipy", "torch", "gymnasium", "ale-py")
NATURE_HIDDEN = 512
FRESH_SEED_OFFSET = 1_000_000  # Keeps the check's seed apart from every training seed.


def warm_up(task: str) -> None:
    """Compile the kernels, which a user pays for once after installing, not on each run."""
    _train("--env", task, "--seed", 0)


def solve(task: str, seed: int) -> dict[str, Any]:
    """Time a whole untuned process, then check its checkpoint on episodes that it never saw."""
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder) / "run"
        train = process.run(DQN, "train", "--env", task, "--seed", seed, "--run-dir", run, "--json")
        check = ("--episodes", EPISODES, "--seed", seed + FRESH_SEED_OFFSET)
        fresh = process.run(DQN, "eval", "--checkpoint", run, *check, "--json")
    return {
        "seed": seed,
        "solved": bool(train.output["solved"]),
        "seconds": round(train.seconds, 2),
        "steps": train.output["steps"],
        "fresh_return": round(fresh.output["mean"], 2),
        "threshold": gym.spec(task).reward_threshold,
        "peak_mb": train.peak_mb,
        "cpu_share": train.cpu_share,
    }


def work(workload: Workload, engine: str, device: str) -> float:
    flags = _flags(workload, "qr" if workload.quantiles else "dqn", engine, device)
    _train(*flags, "--steps", _first_steps(workload))  # Compiles the kernels.
    return _steady_rate(flags, _first_steps(workload), 1_024, STEADY_SECONDS)


def full_replay(preset: str) -> float:
    """Steps a second with a million stored, on the small network, where sampling shows most."""
    small = WORKLOADS["small"]
    _train(*_flags(small, preset, "compiled", "cpu"), "--steps", _first_steps(small))
    full = replace(small, learning_starts=1_000_000, buffer_size=1_000_000)
    flags = _flags(full, preset, "compiled", "cpu")
    # A longer span, to stand clear of the noise in filling the replay twice.
    return _steady_rate(flags, _first_steps(full), 1_000_000, 4 * STEADY_SECONDS)


def _first_steps(workload: Workload) -> int:
    return workload.learning_starts + 512


def _steady_rate(flags: list[object], first_steps: int, extra_steps: int, span: float) -> float:
    """Subtract a short run from a longer one, so that start-up, warm-up and saving cancel."""
    short = _train(*flags, "--steps", first_steps)
    while True:
        long = _train(*flags, "--steps", first_steps + extra_steps)
        seconds = long["seconds"] - short["seconds"]
        if seconds >= 0.75 * span:
            return round((long["steps"] - short["steps"]) / seconds, 1)
        # A small difference is mostly noise, so grow at most tenfold on its word.
        extra_steps = round(extra_steps * span / max(seconds, span / 10))


def _flags(workload: Workload, preset: str, engine: str, device: str) -> list[object]:
    settings: dict[str, object] = {
        "env": workload.env,
        "preset": preset,
        "engine": engine,
        "device": device,
        "seed": 0,
        "n-envs": 1,
        "batch-size": workload.batch_size,
        "train-freq": workload.train_freq,
        "gradient-steps": workload.gradient_steps,
        "target-update-interval": workload.target_update_interval,
        "learning-rate": workload.learning_rate,
        "learning-starts": workload.learning_starts,
        "buffer-size": workload.buffer_size,
        "eval-every": 0,
        "exploration-steps": 1,
        "exploration-final-eps": EPSILON,
    }
    settings["hidden"] = ",".join(map(str, workload.hidden or [NATURE_HIDDEN]))
    if workload.quantiles:
        settings["atoms"] = workload.quantiles
    if workload.pixels and device == "cpu":
        settings["threads"] = 1
    flags = [item for name, value in settings.items() for item in (f"--{name}", value)]
    return [*flags, "--cuda-graph"] if device == "cuda" else flags


def _train(*flags: object) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        return process.run(DQN, "train", *flags, "--run-dir", Path(folder) / "run", "--json").output
