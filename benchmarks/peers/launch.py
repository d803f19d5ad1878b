"""Start the peers' worker, one process a measurement."""

import time
from typing import Any

from benchmarks import process
from benchmarks.workloads import WORKLOADS

PYTHON = process.ROOT / ".venv-peers" / "bin" / "python"
WORKER = (PYTHON, "-m", "benchmarks.peers.worker")
PACKAGES = {
    "sb3": ("stable-baselines3", "sb3-contrib", "rl-zoo3", "torch", "gymnasium", "ale-py"),
    "sbx": ("sbx-rl", "rl-zoo3", "jax", "gymnasium", "ale-py"),
    "ppo": ("stable-baselines3", "rl-zoo3", "torch", "gymnasium"),
}


def supports(side: str, name: str, device: str) -> bool:
    """PPO does other work. SBX has no QR-DQN, and its JAX is installed for the CPU alone."""
    return side == "sb3" or (side == "sbx" and device == "cpu" and not WORKLOADS[name].quantiles)


def solve(side: str, task: str, seed: int) -> dict[str, Any]:
    # The worker's clock starts here, so it counts start-up and imports, as ours does.
    finished = process.run(*WORKER, "solve", side, task, seed, time.time())
    usage = {"peak_mb": finished.peak_mb, "cpu_share": finished.cpu_share}
    return {"seed": seed, **finished.output, **usage}


def work(side: str, name: str, device: str) -> dict[str, Any]:
    finished = process.run(*WORKER, "work", side, name, device)
    rate = round(finished.output["steps_per_second"], 1)
    return {"steps_per_second": {side: rate}, "cpu_share": finished.cpu_share}
