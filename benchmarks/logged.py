"""Learn from logged episodes, beside d3rlpy, and as a head start. Fills docs/benchmarks.md.

Each result replaces its own entry in benchmarks/results/, so any one can be taken again alone.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import minari
import numpy as np

import dqn_cli
from benchmarks import blocks, ours, process, results
from benchmarks.tasks import rules
from benchmarks.tasks.dispatch import Dispatch
from benchmarks.tasks.inventory import Inventory
from dqn_cli.envs.actions import ActionLayout

SEEDS, LOGGED, PLAYED = range(800, 803), 100, 100
PEER = process.ROOT / ".venv-d3rlpy" / "bin" / "python"
PEER_TIMES = (1,), (3, 10)  # as multiples of ours. It needs no longer run if it has caught up.
HEAD_START, FEW, HEAD_START_STEPS = "head start", 20, (16, 2000, 5000, 10_000, 20_000, 50_000)
COLUMNS = {
    "rule": "the clean rule",
    "logged": "the log",
    "return": "dqn",
    "seeds": "its seeds",
    "estimate": "its estimate",
    "seconds": "its time",
    "d3rlpy_first": "d3rlpy in that time",
    "d3rlpy": "in up to 10× that",
}


class Log(NamedTuple):
    env: Any
    rule: Callable | None  # None: a policy that dqn has trained
    is_noisy: bool


LOGS = {
    "CartPole, half random": Log("CartPole-v1", rules.cartpole, True),
    "LunarLander, half random": Log("LunarLander-v3", None, True),
    "inventory, half random": Log(Inventory, rules.owners, True),
    "CartPole, clean": Log("CartPole-v1", rules.cartpole, False),
    "inventory, clean": Log(Inventory, rules.owners, False),
    "dispatch, clean": Log(Dispatch, rules.owners, False),
}


def score(player: Any, env: Any, seed: int) -> float:
    return dqn_cli.evaluate(player, env, episodes=PLAYED, seed=seed + ours.FRESH_SEED_OFFSET).mean


def attempt(log: Log, rule: Callable, seed: int, folder: Path) -> dict[str, Any]:
    name, logger = f"{folder.name}-v0", rules.half_at_random(rule) if log.is_noisy else rule
    dqn_cli.evaluate(logger, log.env, episodes=LOGGED, seed=seed, save_episodes=name)
    flags = "--data", name, "--seed", seed, "--run-dir", folder / "run", "--json"
    trained = process.run(ours.DQN, "train", *flags)
    actions = export(minari.load_dataset(name), folder / "log.npz")
    own, peers = score(folder / "run", log.env, seed), list[float]()
    for multiples in PEER_TIMES:
        if max(peers, default=-np.inf) < own:
            marks = [times * trained.seconds for times in multiples]
            process.run(
                PEER, "-m", "benchmarks.peers.d3rlpy_worker", folder, seed, time.time(), *marks
            )
            saved = [peer_rule(folder / f"{i}.npz", actions) for i in range(len(marks))]
            peers += [score(peer, log.env, seed) for peer in saved]
    return {
        "rule": score(rule, log.env, seed),
        "logged": trained.output["logged_return"],
        "estimate": trained.output["estimated_return"],
        "return": own,
        "seconds": trained.seconds,
        "d3rlpy_first": peers[0],
        "d3rlpy": max(peers),
    }


def export(data: Any, file: Path) -> ActionLayout:
    """d3rlpy takes flat observations, one for each step, and actions by their number."""
    actions, episodes = ActionLayout.of(data.action_space, reading="auto"), list(data)

    def numbered(episode: Any) -> np.ndarray:
        return np.ravel_multi_index(episode.actions.reshape(len(episode), -1).T, actions.sizes)

    columns = {
        "observations": [x.observations[:-1].reshape(len(x), -1) for x in episodes],
        "actions": [*map(numbered, episodes)],
        "rewards": [x.rewards.astype("f4") for x in episodes],
        "terminals": [x.terminations for x in episodes],
        "timeouts": [x.truncations & ~x.terminations for x in episodes],
    }
    np.savez(file, action_size=actions.count, **{k: np.concatenate(v) for k, v in columns.items()})
    return actions


def peer_rule(file: Path, actions: ActionLayout) -> Callable:
    """The best legal action of d3rlpy's network."""
    mean, spread, *weights = np.load(file).values()

    def rule(observation: np.ndarray, env: Any) -> Any:
        values = ((observation.ravel() - mean) / spread).astype("f4")
        for layer in range(0, len(weights), 2):
            values = weights[layer] @ (values.clip(0) if layer else values) + weights[layer + 1]
        legal = env.action_masks() if hasattr(env, "action_masks") else True
        best = np.unravel_index(np.where(legal, values, -np.inf).argmax(), actions.sizes)
        return actions.build(map(int, best))

    return rule


def head_start(seed: int, folder: Path) -> dict[str, list[float]]:
    """The latest policy's return at fixed steps, with the logged episodes and without."""
    name, curves = f"{folder.name}-v0", {}
    dqn_cli.evaluate(rules.owners, Dispatch, episodes=FEW, seed=seed, save_episodes=name)
    for label, data in ("with", name), ("without", ""):
        flags: dict[str, Any] = {"data": data, "seed": seed, "run_dir": folder / label}
        for steps in HEAD_START_STEPS:
            run, flags = dqn_cli.train(Dispatch, steps=steps, **flags), {"resume": folder / label}
            curves.setdefault(label, []).append(score(run.last_checkpoint, Dispatch, seed))
    return curves


def measure(name: str, scratch: Path) -> None:
    folders = {seed: Path(tempfile.mkdtemp(dir=scratch)) for seed in SEEDS}
    if name == HEAD_START:
        runs: list[Any] = [head_start(*each) for each in folders.items()]
    else:
        log = LOGS[name]
        rule = log.rule or trained_rule(log.env, scratch / "teacher")
        runs = [attempt(log, rule, *each) for each in folders.items()]
    conditions = results.conditions(Path(sys.executable), ["dqn-cli", "minari"], "cpu")
    results.save("ours", "logged", name, {"runs": runs, **conditions})
    print(name, runs, flush=True)


def trained_rule(env: str, folder: Path) -> Callable:
    policy = dqn_cli.load(dqn_cli.train(env, run_dir=folder).checkpoint)
    return lambda observation, env: policy.act(observation)


def number(value: float) -> str:
    return f"{value:z,.0f}".replace("-", "−")


def write() -> None:
    entries, page = results.load()["ours"].get("logged", {}), process.ROOT / "docs/benchmarks.md"
    rows = []
    for name in filter(entries.__contains__, LOGS):
        runs = entries[name]["runs"]
        seen = {key: sorted(run[key] for run in runs) for key in runs[0]}
        cells = {key: number(statistics.median(values)) for key, values in seen.items()}
        cells["seeds"] = f"{number(seen['return'][0])} to {number(seen['return'][-1])}"
        cells["seconds"] += " s"
        rows.append([name, *(cells[key] for key in COLUMNS)])
    blocks.fill(page, "logged", blocks.table(["log", *COLUMNS.values()], rows))
    if runs := entries.get(HEAD_START, {}).get("runs"):
        rows = [
            [f"{x} the log", *(number(y) for y in np.median([run[x] for run in runs], axis=0))]
            for x in ("with", "without")
        ]
        header = "steps", *(f"{steps:,}" for steps in HEAD_START_STEPS)
        blocks.fill(page, "head-start", blocks.table(header, rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.logged", description=__doc__)
    names = [*LOGS, HEAD_START]
    parser.add_argument("--only", nargs="*", choices=names, default=names)
    parser.add_argument("--core", type=int, default=max(os.sched_getaffinity(0)))
    options = parser.parse_args()
    process.confine(options.core)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MINARI_DATASETS_PATH"] = scratch
        for name in options.only:
            measure(name, Path(scratch))
    write()


if __name__ == "__main__":
    main()
