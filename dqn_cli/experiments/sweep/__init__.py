"""Train seeds × settings × environments in parallel, or search the settings."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import InputError, RunError, import_extra
from dqn_cli.experiments.sweep import preflight
from dqn_cli.experiments.sweep.folder import PLAN, claim, read_plan
from dqn_cli.experiments.sweep.jobs import Pool, own_code
from dqn_cli.experiments.sweep.local import LocalPool
from dqn_cli.experiments.sweep.plan import Plan, group_name, make_plan
from dqn_cli.experiments.sweep.scheduler import Scheduler, SweepProgress, SweepRun
from dqn_cli.machine import shell_command
from dqn_cli.storage.run_folder import new_folder
from dqn_cli.usercode import Name

DEFAULT_SEEDS = 5


@dataclasses.dataclass(frozen=True)
class SweepResult:
    run_dir: str
    runs: list[SweepRun]
    failed: int
    seconds: float
    trials: list[dict[str, Any]] | None = None  # this and the rest are of a search
    best: dict[str, Any] | None = None
    best_config: str | None = None


def sweep(
    env: EnvLike | None = None,
    *,
    seeds: int | None = None,
    grid: Mapping[str, Any] | Iterable[str] = (),
    trials: int | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    config: str | Path | None = None,
    run_dir: str | Path | None = None,
    resume: str | Path | None = None,
    on_progress: Callable[[SweepProgress], None] | None = None,
    **settings: Any,
) -> SweepResult:
    """Train `seeds` runs for each point of `grid`, or for `trials` points that Optuna picks.

    `grid` maps settings to lists of values or, for a search, to ranges such as "1e-4..1e-2".
    A run that fails is reported in the result. Calling again does only what is left.
    """
    began = time.monotonic()
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be 1 or more.")
    factory = None if isinstance(env, str) else env
    if resume:
        if env or grid or config or run_dir or settings:
            raise InputError("A resumed sweep keeps its settings. It takes --seeds or --trials.")
        folder = Path(resume).expanduser()
        plan = _resumed_plan(folder, seeds, trials)
    else:
        seeds = DEFAULT_SEEDS if seeds is None else seeds
        plan = make_plan(env, settings, config, grid, seeds, trials)
        folder = Path(run_dir).expanduser() if run_dir else Path("runs") / plan.folder_name()
    if (folder / PLAN).exists():
        plan = replace(plan, version=read_plan(folder).version)
    if plan.trials:
        import_extra("optuna", "search", "--trials")

    forecast = preflight.check(plan, factory, remote=ray is not None)
    with closing(_open_pool(ray, jobs, forecast.jobs)) as pool:
        if factory and not run_dir:  # nothing tells whether it is the same object as last time
            folder = new_folder(folder.parent, folder.name)
        with claim(folder, plan), _resumable(folder):
            for code in _own_code(plan):
                code.remember()
            scheduler = Scheduler(folder, pool, factory)
            if plan.trials:
                found = _search(plan, scheduler, forecast.goal, on_progress)
            else:
                found = _cover_grid(plan, scheduler, on_progress)
    runs = sorted(scheduler.ended.values(), key=lambda run: scheduler.order[run.name])
    failed = sum(run.error is not None for run in runs)
    return SweepResult(str(folder), runs, failed, time.monotonic() - began, **found)


def _cover_grid(plan: Plan, scheduler: Scheduler, on_progress: Any) -> dict[str, Any]:
    for point in plan.points():
        scheduler.add(plan.runs(point, group_name(point)))
    scheduler.run(lambda: len(scheduler.order), on_progress)
    return {}


def _search(
    plan: Plan, scheduler: Scheduler, goal: float | None, on_progress: Any
) -> dict[str, Any]:
    from dqn_cli.experiments.sweep.search import WINNER, Search

    search = Search(plan, scheduler, goal)
    scheduler.run(search.total_runs, on_progress, search.refill)
    winner = search.winner()
    return {
        "trials": [dataclasses.asdict(trial) for trial in search.trials],
        "best": winner and dataclasses.asdict(winner),
        "best_config": winner and str(scheduler.folder / WINNER),
    }


def _open_pool(address: str | None, jobs: int | None, fitting_here: int) -> Pool:
    if address is None:
        return LocalPool(jobs or fitting_here)
    from dqn_cli.experiments.sweep.cluster.pool import RayPool

    return RayPool(address, jobs)


def _resumed_plan(folder: Path, seeds: int | None, trials: int | None) -> Plan:
    plan = read_plan(folder)
    for code in _own_code(plan):  # the folder may come from a stranger
        if not code.is_trusted():
            raise InputError(
                f"This sweep runs the code {code}, so it goes on only if you name that: "
                "repeat the command that started it."
            )
    if trials is not None and not plan.trials:
        raise InputError(f"{folder} holds a grid, not a search. Drop --trials.")
    if any(count is not None and count < 1 for count in (seeds, trials)):
        raise InputError("--seeds and --trials must be 1 or more.")
    return replace(plan, seeds=seeds or plan.seeds, trials=trials or plan.trials)


def _own_code(plan: Plan) -> set[Name]:
    return {name for point in plan.points() for name in own_code(plan.settings | point).values()}


@contextmanager
def _resumable(folder: Path) -> Iterator[None]:
    how = f"To finish, repeat the command, or run: dqn sweep --resume {shell_command(folder)}"
    try:
        yield
    except KeyboardInterrupt as error:
        error.add_note(how)
        raise
    except OSError as error:
        raise RunError(f"The sweep in {folder} cannot go on: {error}. {how}") from error
