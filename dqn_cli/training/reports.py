"""What a run tells its caller, while it goes and when it ends."""

import dataclasses
import shlex
from pathlib import Path

from dqn_cli.engines.architecture import BUILT_IN
from dqn_cli.envs.group import Spaces
from dqn_cli.settings import Settings
from dqn_cli.storage.metrics import Row


@dataclasses.dataclass(frozen=True)
class Progress:
    run_dir: Path
    settings: Settings
    spaces: Spaces
    workers: int
    steps: int
    seconds: float
    goal: float | None
    rows: list[Row]  # the metrics so far


@dataclasses.dataclass(frozen=True)
class Result:
    run_dir: str
    checkpoint: str  # the best
    last_checkpoint: str
    steps: int
    updates: int
    target_syncs: int
    seconds: float
    steps_per_second: float
    solved: bool | None  # None without a goal, or without evaluations
    goal: float | None
    best_return: float | None
    best_episodes: int
    best_steps: int
    stopped_by: str  # solved, steps, plateau or cap
    device: str
    engine: str


def command(words: list[str], settings: Settings) -> str:
    """A dqn command for a shell, naming the user's own code, as reopening a run requires."""
    if ":" in settings.env:
        words = [*words, "--env", settings.env]
    if settings.network not in BUILT_IN:
        words = [*words, "--network", settings.network]
    return shlex.join(["dqn", *words])
