"""Three tasks that no default was tuned on, reported against their optimum.

Run with: python -m benchmarks.held_out
"""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dqn_cli
from benchmarks import blocks
from benchmarks.tasks.solvable import Hilltop, Maze, Solvable, Workshop

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
SEEDS = range(5)
EPISODES = 1000
TASKS = (Workshop, Maze, Hilltop)


def measure(task: type[Solvable], seeds: Sequence[int], **settings: Any) -> list[str]:
    """A row of the table. A score of 0% is a random policy's, and 100% the optimum."""
    worst, best = task().random_return(), task().optimum()
    runs, returns = [], []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            chosen: dict[str, Any] = task.settings | settings | {"max_episode_steps": task.horizon}
            runs.append(dqn_cli.train(task, run_dir=Path(folder) / "run", seed=seed, **chosen))
            returns.append(dqn_cli.evaluate(runs[-1].checkpoint, task, episodes=EPISODES).mean)
    scores = sorted((value - worst) / (best - worst) for value in returns)
    return [
        task.title,
        *(f"{value:.4g}" for value in (worst, best, statistics.median(returns))),
        f"{statistics.median(scores):.0%} ({scores[0]:.0%} to {scores[-1]:.0%})",
        f"{statistics.median(run.steps for run in runs):,.0f}",
        f"{statistics.median(run.seconds for run in runs):.1f}",
    ]


def main(page: Path = PAGE, seeds: Sequence[int] = SEEDS, **settings: Any) -> None:
    header = ["task", "random", "optimum", "ours", "of the way to the optimum", "steps", "seconds"]
    table = blocks.table(header, [measure(task, seeds, **settings) for task in TASKS])
    note = (
        f"Default settings. Medians over {len(seeds)} seeds, with the worst and the best seed in "
        f"brackets. Each run's best checkpoint plays {EPISODES:,} new episodes."
    )
    blocks.fill(page, "held-out", f"{table}\n\n{note}")


if __name__ == "__main__":
    main()
