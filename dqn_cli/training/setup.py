"""From what the user asked for to a task and an agent, refusing bad input before anything is written."""

import logging
from pathlib import Path
from typing import Any

from dqn_cli import config, engines, usercode
from dqn_cli.agent.agent import Agent
from dqn_cli.engines.architecture import BUILT_IN, Architecture
from dqn_cli.engines.base import NETWORKS
from dqn_cli.envs.source import EnvLike, name_of
from dqn_cli.envs.task import Task
from dqn_cli.errors import InputError
from dqn_cli.policy import refuse_misfit
from dqn_cli.settings import Settings, refuse_contradictions
from dqn_cli.storage import checkpoint
from dqn_cli.storage.run_folder import CONFIG
from dqn_cli.training import defaults

log = logging.getLogger(__name__)

CHANGEABLE = (
    "steps", "until_return", "patience", "network", "device", "engine", "workers", "threads",
    "cuda_graph", "checkpoint_every",
)  # fmt: skip
SHAPING = (
    "hidden",
    "layer_norm",
    "dueling",
    "noisy",
    "head",
    "atoms",
    "frame_stack",
    "normalize_observations",
)


def new_run(
    env: EnvLike | None, flags: dict[str, Any], config_file: str | Path | None
) -> tuple[EnvLike, dict[str, Any]]:
    """The environment and the settings that the user chose."""
    chosen = config.gather(flags, config_file)
    if env is None:
        env = chosen.get("env", "")
        if not env or env.startswith("<"):
            raise InputError("Name an environment, as in: dqn train --env CartPole-v1")
    if chosen.get("init_from"):
        trained = checkpoint.load(chosen["init_from"]).about.settings
        usercode.require_named(trained.network, chosen.get("network"), "--network")
        chosen = {name: getattr(trained, name) for name in SHAPING} | chosen
    return env, chosen | {"env": name_of(env)}


def resumed_run(
    folder: Path, env: EnvLike | None, flags: dict[str, Any]
) -> tuple[EnvLike, dict[str, Any]]:
    """The environment and the settings of a run, with the few changes that a resume may make."""
    stored, changes = config.read_file(folder / CONFIG), config.checked(flags)
    for name, value in changes.items():
        if name not in CHANGEABLE and value != stored.get(name):
            raise InputError(
                f"A resumed run keeps its {name}. To change it, start a new run from these weights: --init-from {folder}"
            )
    for name, given in ("env", env), ("network", changes.get("network")):
        if given is None:
            code = stored.get(name, "")
            usercode.require_named(code, usercode.remembered(code), f"--{name}")
    if "device" not in changes and stored.get("device") in ("cuda", "mps"):
        from dqn_cli.engines.torch_device import available_devices

        if stored["device"] not in available_devices():
            log.warning(
                "This machine has no %s device, so the run goes on on the CPU.", stored["device"]
            )
            changes["device"] = "cpu"
    if changes.get("device", stored.get("device")) != stored.get("device"):
        stored["engine"] = "auto"
    env = stored.get("env", "") if env is None else env
    return env, stored | changes | {"env": name_of(env)}


def open_task(env: EnvLike, chosen: dict[str, Any]) -> Task:
    network = chosen.get("network", "auto")
    if network not in BUILT_IN and not usercode.names_file(network):
        raise InputError(
            f"network cannot be {network!r}. It takes auto, mlp, conv or file.py:factory."
        )
    return Task(env, Settings(**chosen))


def resolve(task: Task, chosen: dict[str, Any]) -> Settings:
    """Lay the user's choices over the defaults for this task, and settle what was left to us."""
    values = defaults.for_task(task) | chosen
    values["network"] = usercode.anchored(values.get("network", "auto"))
    needs_copies = values.get("n_envs") != 1 or values.get("eval_every") != 0
    if values.get("one_instance") or (needs_copies and not task.opens_twice()):
        values |= {"one_instance": True, "n_envs": 1, "workers": 0}
    settings = Settings(**values)
    if settings.steps is not None and settings.steps < first_update(settings):
        log.warning(
            "%s steps will learn nothing: updates begin after learning_starts, at step %s. "
            "Raise --steps or lower --learning-starts.",
            f"{settings.steps:,}",
            f"{first_update(settings):,}",
        )
    refuse_contradictions(settings)
    return engines.choose(Architecture.of(task.spaces, settings), settings)


def first_update(settings: Settings) -> int:
    return (settings.learning_starts // settings.train_freq + 1) * settings.train_freq


def build_agent(task: Task, settings: Settings) -> Agent:
    return Agent(
        engines.build(Architecture.of(task.spaces, settings), settings), task.spaces, settings
    )


def start_from(path: str, agent: Agent) -> None:
    """Give a new agent a checkpoint's weights, and keep the scales that they were trained on."""
    saved = checkpoint.load(path)
    refuse_misfit(saved, agent.q.engine, "--init-from needs the same spaces and network.")
    for network in NETWORKS:
        agent.q.engine.load(network, saved.weights)
    scales = {"unit": saved.about.unit, "support": saved.about.support}
    agent.learner.calibration.restore(scales | {"due": 0, "rewarded": True, "fit_inputs": False})
