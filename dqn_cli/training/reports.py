"""What a run tells its caller, while it goes and when it ends."""

import dataclasses
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from dqn_cli import __version__
from dqn_cli.envs.group import Spaces
from dqn_cli.inference.yardsticks import Yardstick
from dqn_cli.machine import shell_command
from dqn_cli.settings import Settings
from dqn_cli.storage.checkpoint import BEST, LAST
from dqn_cli.storage.logs import Row
from dqn_cli.storage.run_folder import read_summary
from dqn_cli.usercode import Name, needs_two_arguments

LIBRARIES = ("numpy", "gymnasium", "llvmlite", "torch", "ale_py")


@dataclasses.dataclass(frozen=True)
class Progress:
    run_dir: Path
    settings: Settings
    spaces: Spaces
    steps: int
    seconds: float
    rows: list[Row]  # the metrics so far
    new_rows: list[Row]  # those since the last report
    goal_origin: str  # where the goal comes from, or why there is none
    goal: float | None = None
    yardsticks: dict[str, float] = dataclasses.field(default_factory=dict)  # their returns so far
    workers: int = 0
    is_batched: bool = False
    detour: str = ""  # what it does instead of taking steps


OnProgress = Callable[[Progress], Any] | Callable[[Progress, list[Row]], Any]


def listener(on_progress: Any) -> Callable[[Progress], bool]:
    """It says whether to stop. Only `True` does, since loggers return all sorts of things."""
    takes_rows = needs_two_arguments(on_progress)

    def listen(progress: Progress) -> bool:
        answer = on_progress(progress, progress.new_rows) if takes_rows else on_progress(progress)
        return answer is True or answer is np.True_

    return listen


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
    best_return: float | None  # over new episodes, which had no part in picking the policy
    best_episodes: int
    best_steps: int
    stopped_by: str  # solved, steps, time, plateau, cap or on_progress
    device: str
    engine: str
    best_ci95: list[float] | None = None
    hidden_disasters: int = 0  # those of training, if the episodes were too few to rule them out
    random_return: float | None = None
    baseline_return: float | None = None
    yardsticks: dict[str, Yardstick] = dataclasses.field(default_factory=dict)  # more of those two
    advice: list[str] = dataclasses.field(default_factory=list)
    # With no environment, nothing is measured:
    estimated_return: float | None = None
    logged_return: float | None = None  # the mean of the data set's episodes


def summary(settings: Settings, goal: float | None, fingerprint: str | None) -> dict[str, Any]:
    """What run.json says of a run, beside its result."""
    used = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
    return {
        "versions": {"dqn": __version__, "python": platform.python_version()} | used,
        "platform": f"{platform.system()} {platform.machine()}",
        "device": settings.device,
        "engine": settings.engine,
        "goal": goal,
        "fingerprint": fingerprint,
    }


def result_paths(folder: Path) -> dict[str, Any]:
    """The fields of a `Result` that depend on where its folder is."""
    paths = {"run_dir": folder, "checkpoint": folder / BEST, "last_checkpoint": folder / LAST}
    return {name: str(path) for name, path in paths.items()}


def stored_result(folder: Path) -> Result | None:
    """How a run ended, if it has, with paths that follow its folder to where it is now."""
    try:
        result = msgspec.convert(read_summary(folder).get("result"), Result)
    except msgspec.ValidationError:
        return None
    return dataclasses.replace(result, **result_paths(folder))


def command(words: list[object], settings: Settings) -> str:
    """A dqn command for a shell, naming the user's own code, as reopening a run requires."""
    for option, text in ("--env", settings.env), ("--network", settings.network):
        if (name := Name.parse(text)).is_importable:
            words = [*words, option, name.from_here()]
    return shell_command("dqn", *words)
