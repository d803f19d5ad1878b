"""Set up each point of a sweep as a run would, so that bad input is refused before any starts."""

import dataclasses
from contextlib import closing
from typing import Any

from dqn_cli import usercode
from dqn_cli.agent.replay.buffer import slot_bytes
from dqn_cli.datasets.dataset import DataSet
from dqn_cli.envs.source import EnvLike
from dqn_cli.errors import InputError, RunError
from dqn_cli.experiments.sweep.plan import Plan
from dqn_cli.machine import cores, free_bytes
from dqn_cli.settings.grid import describe
from dqn_cli.training import choices, warm_start
from dqn_cli.usercode import Name

PROCESS_BYTES = 200_000_000
WITHOUT_GPU = {"device": "cpu", "cuda_graph": False}  # the nodes may have one that we lack


@dataclasses.dataclass(frozen=True)
class Forecast:
    goal: float | None
    jobs: int  # how many such runs fit this machine's cores and memory


def check(plan: Plan, factory: EnvLike | None, remote: bool) -> Forecast:
    """An environment that raises at every point is refused; otherwise only those runs fail."""
    found, faults = [], []
    for point in plan.points():
        *_, flags = plan.runs(point, "").values()
        try:
            found.append(_check_run(factory or flags["env"], flags, remote, bool(plan.trials)))
        except InputError as error:
            raise InputError(f"With {describe(point)}: {error}" if point else str(error)) from None
        except RunError as error:
            faults.append(error)
    if not found:
        raise InputError(str(faults[0]))
    return Forecast(found[0].goal, min(forecast.jobs for forecast in found))


def _check_run(env: EnvLike, flags: dict[str, Any], remote: bool, scored: bool) -> Forecast:
    env, chosen = choices.new_run(env, flags | (WITHOUT_GPU if remote else {}), None)
    if (name := Name.parse(chosen["env"])).kind == "file":
        try:
            usercode.load(name)
        except RunError as error:
            raise InputError(str(error)) from None
    choices.baseline_of(None, chosen)
    with closing(choices.open_task(env, chosen)) as task:
        data = DataSet(chosen["data"]) if chosen.get("data") else None
        s = choices.resolve(task, chosen, data=data)
        if scored and s.eval_every == 0:
            raise InputError(
                "A search scores runs by their evaluations, so eval_every cannot be 0."
            )
        if s.device == "cpu" and not remote:  # a GPU's memory is left to the runs
            agent = choices.build_agent(task.spaces, s)
            if s.init_from:
                warm_start.load(agent, s)
    if s.eval_env_args:
        choices.open_task(env, chosen | {"env_args": s.env_args | s.eval_env_args}).close()
    slots = min(s.buffer_size, (s.steps or s.buffer_size) + (data.slots if data else 0))
    memory = PROCESS_BYTES + slots * slot_bytes(task.spaces.fields)
    by_cores = cores() // max(s.threads or 1, s.workers or 1)
    return Forecast(task.threshold.value, max(1, min(by_cores, free_bytes() // memory)))
