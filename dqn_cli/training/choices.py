"""From the user's choices to a task, its settings and an agent, refusing bad input on the way."""

import logging
import sys
from pathlib import Path
from typing import Any

from dqn_cli import engines
from dqn_cli.agent.agent import Agent
from dqn_cli.agent.replay.buffer import slot_bytes, slots_on_mps
from dqn_cli.datasets.dataset import DataSet
from dqn_cli.datasets.store import whole_name
from dqn_cli.engines.architecture import Architecture, own_network
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.memory import as_seen_by_network
from dqn_cli.envs.random_play import Play
from dqn_cli.envs.rules import RuleLike, function_of
from dqn_cli.envs.source import EnvLike
from dqn_cli.envs.task import Task
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings, defaults, loading
from dqn_cli.settings.schema import refuse_contradictions
from dqn_cli.storage.checkpoint import LAST
from dqn_cli.storage.run_folder import CONFIG
from dqn_cli.storage.snapshot import STATE
from dqn_cli.training import warm_start
from dqn_cli.training.reports import stored_result
from dqn_cli.usercode import Name, load, needs_two_arguments

log = logging.getLogger(__name__)

FEWEST_SLOTS = 1000  # which suits any frame stack
LIMITS = ("steps", "until_return", "time_limit", "patience")
LIMIT_BY_ENDING = {"steps": "steps", "time": "time_limit", "on_progress": None}
CHANGEABLE = (
    *LIMITS, "best_by", "network", "device", "engine", "workers", "threads", "cuda_graph",
    "bfloat16", "checkpoint_every", "baseline",
)  # fmt: skip


def new_run(
    env: EnvLike | None, flags: dict[str, Any], config_file: str | Path | None
) -> tuple[EnvLike, dict[str, Any]]:
    """The environment and the settings that the user chose."""
    chosen = loading.gather(flags, config_file)
    if env is None:
        env = chosen.get("env", "")
        if not (env or chosen.get("data")) or Name.parse(env).kind == "object":
            raise InputError("Name an environment, as in: dqn train --env CartPole-v1")
    elif chosen.get("data") and chosen.get("env") == "":
        raise InputError(
            f"{config_file} is of a run with no environment, and its settings suit no other. For a "
            f"head start, drop --config and use --data {chosen['data']}"
        )
    if chosen.get("data"):
        chosen["data"] = whole_name(chosen["data"])
    if chosen.get("init_from"):
        chosen = warm_start.with_network_settings(chosen)
    if (factory := own_network(chosen.get("network", "auto"))) and needs_two_arguments(
        load(factory)
    ):
        chosen["network_gives_values"] = True
    return _anchored(env, chosen)


def resumed_run(
    folder: Path, env: EnvLike | None, flags: dict[str, Any]
) -> tuple[EnvLike, dict[str, Any]]:
    """The environment and the settings of a run, with the few changes that a resume may make."""
    stored, changes = loading.read_file(folder / CONFIG), loading.checked(flags)
    new_run_instead = f"start a new run from these weights: --init-from {folder}"
    if (folder / LAST).exists() and not (folder / STATE).exists():
        raise InputError(
            f"The saved state of {folder} has been removed. Instead, {new_run_instead}"
        )
    if changes.get("data"):
        changes["data"] = whole_name(changes["data"])
    if env is not None and not stored.get("env"):
        raise InputError(
            f"{folder} learns from its data alone. To add --env, {new_run_instead} "
            f"--data {stored.get('data')}"
        )
    for name, value in changes.items():
        if name not in CHANGEABLE and value != stored.get(name):
            raise InputError(f"A resumed run keeps its {name}. To change it, {new_run_instead}")
    for name, given in ("env", env), ("network", changes.get("network")):
        if given is None and not (code := Name.parse(stored.get(name, ""))).is_trusted():
            code.require_given(f"--{name}", folder)
    if "baseline" not in changes and not Name.parse(stored.get("baseline", "")).is_trusted():
        _drop_baseline(stored, folder)
    changed = {name for name in LIMITS if changes.get(name, stored.get(name)) != stored.get(name)}
    result = stored_result(folder) if changed - {"patience"} else None
    if result and (ended_by := LIMIT_BY_ENDING.get(result.stopped_by, "until_return")):
        stored[ended_by] = None  # a new limit takes its place
    env = stored.get("env", "") if env is None else env
    return _anchored(env, stored | _new_hardware(stored, changes) | changes)


def baseline_of(given: RuleLike | None, chosen: dict[str, Any]) -> RuleLike | None:
    """The rule to score, checked. A function that was given has only its name in the settings."""
    if not callable(given) and Name.parse(chosen["baseline"]).kind == "object":
        _drop_baseline(chosen, Path())
    if rule := given if callable(given) else chosen["baseline"]:
        function_of(rule)
    return rule or None


def _drop_baseline(values: dict[str, Any], folder: Path) -> None:
    rule, values["baseline"] = Name.parse(values["baseline"]).from_here(folder), ""
    log.warning(f"Going on without the baseline {rule}. Name it to score it.")


def _anchored(env: EnvLike, chosen: dict[str, Any]) -> tuple[EnvLike, dict[str, Any]]:
    """With whole paths, since an environment may change the working directory."""
    network = chosen.get("network", "auto")
    names = {"env": str(Name.of(env)), "network": str(own_network(network) or network)}
    names["baseline"] = str(Name.of(chosen.get("baseline", "")))
    return names["env"] if isinstance(env, str) else env, chosen | names


def _new_hardware(stored: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """What follows from a change of device, be it asked for or forced by this machine."""
    before = stored.get("device")
    device = changes.get("device", before)
    if "device" not in changes and device in ("cuda", "mps"):
        from dqn_cli.engines.torch_device import available_devices

        if device not in available_devices():
            log.warning(f"This machine has no {device} device, so the run goes on on the CPU.")
            device = "cpu"
    afresh = {"device": device, "engine": "auto", "cuda_graph": False, "bfloat16": None}
    return {} if device == before else afresh


def open_task(env: EnvLike, chosen: dict[str, Any], like: Spaces | None = None) -> Task:
    return Task(env, Settings(**chosen), like)


def resolve(
    task: Task, chosen: dict[str, Any], resuming: bool = False, data: DataSet | None = None
) -> Settings:
    """Lay the user's choices over the defaults for this task, and settle what was left to us."""
    values = _defaults(task.spaces, task.play, chosen, task.fixed_copies, bool(task.atari))
    if data:
        data.refuse_misfit(task.spaces, Settings(**chosen))
        values |= defaults.HEAD_START
    slots = values.get("buffer_size", Settings().buffer_size) + (data.slots if data else 0)
    values |= {"buffer_size": min(slots, _most_slots(task.spaces, chosen))} | chosen
    if task.step_seconds >= defaults.SLOW_STEP:
        values |= defaults.SLOW | chosen
    if (copies := task.fixed_copies) and values.setdefault("n_envs", copies) != copies:
        raise InputError(
            f"This batched environment has {copies} copies, so n_envs cannot be "
            f"{values['n_envs']}. Drop --n-envs, or let its factory take num_envs."
        )
    values = defaults.BATCHED | values if task.is_batched else values
    task.warn_of_normaliser() if resuming else task.refuse_normaliser()
    needs_copies = values.get("n_envs") != 1 or values.get("eval_every") != 0
    if values.get("one_instance") or (needs_copies and not task.opens_twice()):
        values |= {"one_instance": True, "workers": 0} | ({} if task.is_batched else {"n_envs": 1})
    settings = _settled(task.spaces, values)
    if not resuming:
        warn_if_too_short(settings, 0)
    return settings


def without_environment(
    data: DataSet | None, chosen: dict[str, Any], like: Spaces | None
) -> tuple[Spaces, Settings]:
    """With no `data`, it is a resumed run, whose spaces and settings are all stored."""
    if not data:
        if not like:
            raise InputError("This run's saved state is damaged. Start a new one with --init-from.")
        return like, _settled(like, chosen)
    spaces = data.spaces(Settings(**chosen), like)
    slots = min(max(data.slots, FEWEST_SLOTS), _most_slots(spaces, chosen))
    values = _defaults(spaces, data.play, chosen) | defaults.OFFLINE | {"buffer_size": slots}
    warn_if_too_short(settings := _settled(spaces, values | chosen | {"search": False}), 0)
    return spaces, settings


def _settled(spaces: Spaces, values: dict[str, Any]) -> Settings:
    refuse_contradictions(settings := Settings(**values))
    return engines.choose(Architecture.of(spaces, settings), settings)


def _most_slots(spaces: Spaces, chosen: dict[str, Any]) -> int:
    fields = as_seen_by_network(spaces, chosen.get("memory", False)).fields
    slots = defaults.REPLAY_BYTES // slot_bytes(fields, len(spaces.actions.spans))
    # On any device of a Mac, since a resumed run may move to MPS.
    return min(slots, slots_on_mps(fields)) if sys.platform == "darwin" else slots


def _defaults(
    spaces: Spaces,
    play: Play,
    chosen: dict[str, Any],
    fixed_copies: int | None = None,
    is_atari: bool = False,
) -> dict[str, Any]:
    layout, memory = spaces.observations, chosen.get("memory", False)
    fields = as_seen_by_network(spaces, memory).fields
    kind: defaults.Kind = "numbers" if "numbers" in fields else "table"
    if layout.of_kind("image"):
        kind = "atari" if is_atari else "image"
    elif layout.boards:
        kind = "player" if any(leaf.has_player for leaf in layout.leaves) else "board"
    elif spaces.items and spaces.items.are_actions:
        kind = "list" if any(step.terminated for step in play(spaces)) else "endless list"
    elif any(leaf.height_axis is not None for leaf in layout.leaves):
        kind = "grid"
    held_out, table_rows = bool(chosen.get("eval_env_args")), int(layout.categories.sizes.sum())
    values = defaults.for_task(kind, spaces.actions.in_parts, held_out, memory, table_rows)
    return values | _picture_defaults(spaces, chosen, fixed_copies)


def _picture_defaults(
    spaces: Spaces, chosen: dict[str, Any], fixed_copies: int | None
) -> dict[str, Any]:
    """Those that follow from the user's other choices."""
    has_pictures = spaces.observations.of_kind("image")
    if not chosen.get("gpu_defaults"):
        is_large = has_pictures and chosen.get("convolutions", "light") != "light"
        return defaults.LARGE_CONVOLUTIONS if is_large else {}
    if not has_pictures:
        raise InputError("gpu_defaults are for pictures, and this task shows none. Drop it.")
    return defaults.GPU_IMAGE | ({"n_envs": fixed_copies} if fixed_copies else {})


def warn_if_too_short(settings: Settings, steps_done: int) -> None:
    steps, first = settings.steps, first_update(settings)
    if steps is not None and max(steps_done, steps + -steps % settings.n_envs) < first:
        log.warning(
            f"--steps {steps} will learn nothing: updates begin after learning_starts, at step "
            f"{first:,}. Raise --steps or lower --learning-starts."
        )


def first_update(settings: Settings) -> int:
    return (settings.learning_starts // settings.train_freq + 1) * settings.train_freq


def build_agent(spaces: Spaces, settings: Settings) -> Agent:
    return Agent(engines.build(Architecture.of(spaces, settings), settings), spaces, settings)
