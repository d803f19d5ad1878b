"""How well each recipe learns: the ablation and the presets of docs/benchmarks.md.

Steps and returns do not depend on the machine's load, so the runs share all its cores.
"""

import argparse
import logging
import math
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import dqn_cli
from benchmarks import blocks
from dqn_cli.exact import solve

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
STEP_LIMIT = 100_000
GOALS = {"CartPole-v1": 475, "Acrobot-v1": -100, "MountainCar-v0": -110, "LunarLander-v3": 200}
TABULAR_STEPS = {
    "FrozenLake-v1": 30_000,
    "FrozenLake8x8-v1": 60_000,
    "CliffWalking-v1": 30_000,
    "Taxi-v4": 40_000,
}
ABLATIONS: dict[str, dict[str, Any]] = {
    "every part": {},
    "no LayerNorm": {"layer_norm": False},
    "no dueling head": {"dueling": False},
    "no double Q: the default": {"double": False},
    "one-step targets": {"n_steps": 1},
    "windows not cut": {"greedy_windows": False},
    "one ε, 0.05": {"exploration_top_eps": 0, "exploration_final_eps": 0.05},
    "no held actions": {"exploration_hold": 1},
    "ε does not wait": {"exploration_waits": False},
    "raw observations": {"normalize_observations": False},
    "raw values": {"scale_values": False},
    "no gradient clipping": {"max_grad_norm": 0},
    "no weight average": {"average_steps": 0},
}
PRESETS = (
    "default",
    "dqn",
    "double",
    "dueling",
    "prioritized",
    "c51",
    "qr",
    "munchausen",
    "rainbow",
)


def score(task: str, seed: int, settings: dict[str, Any]) -> float:
    """Steps to solve the task, infinite if it stays unsolved; or a tabular task's exact return."""
    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        settings = settings | {"seed": seed, "run_dir": folder}
        if task in GOALS:
            run = dqn_cli.train(task, steps=STEP_LIMIT, until_return=GOALS[task], **settings)
            return run.steps if run.solved else math.inf
        # The last policy, since choosing the best would hide a recipe that is unsteady.
        dqn_cli.train(task, steps=TABULAR_STEPS[task], eval_every=0, **settings)
        return solve(checkpoint=folder, max_steps=200 if "Cliff" in task else None).policy_return


def cell(task: str, scores: list[float]) -> str:
    if task not in GOALS:
        return f"{statistics.fmean(scores):.3g}"
    median, solved = statistics.median(scores), sum(map(math.isfinite, scores))
    steps = f"{median / 1000:.0f}k" if math.isfinite(median) else "–"
    return steps if solved == len(scores) else f"{steps} ({solved}/{len(scores)})"


def measure(
    recipes: dict[str, dict[str, Any]], tasks: list[str], seeds: range, jobs: int | None
) -> str:
    rows = []
    with ProcessPoolExecutor(jobs) as pool:
        runs = {
            (name, task): [pool.submit(score, task, seed, settings) for seed in seeds]
            for name, settings in recipes.items()
            for task in tasks
        }
        for name in recipes:
            cells = [cell(task, [run.result() for run in runs[name, task]]) for task in tasks]
            rows.append([name, *cells])
            print(*rows[-1], sep=" | ", flush=True)
    header = ["recipe", *(task.rpartition("-")[0] for task in tasks)]
    return f"{blocks.table(header, rows)}\n\nSeeds {seeds[0]} to {seeds[-1]}."


def main() -> None:
    ablations = {name: {"double": True} | change for name, change in ABLATIONS.items()}
    tables = {
        "ablation": (ablations, [*GOALS, *TABULAR_STEPS]),
        "presets": ({name: {"preset": name} for name in PRESETS}, list(GOALS)),
    }
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int, help="processes (default: one a core)")
    options = parser.parse_args()
    for name in options.tables:
        blocks.fill(
            PAGE, name, measure(*tables[name], range(200, 200 + options.seeds), options.jobs)
        )


if __name__ == "__main__":
    main()
