"""--init-from: start a new run from a checkpoint's weights."""

import logging
from typing import Any

from dqn_cli.agent.agent import Agent
from dqn_cli.engines.architecture import Architecture, is_item_scorer, is_noise
from dqn_cli.engines.base import NETWORKS
from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.inference.policy import refuse_misfit
from dqn_cli.settings import Settings
from dqn_cli.storage import checkpoint
from dqn_cli.storage.checkpoint import About, Checkpoint
from dqn_cli.usercode import Name

log = logging.getLogger(__name__)

BODY = ("hidden", "layer_norm", "frame_stack", "memory", "convolutions")  # these shape the weights
SCALES = ("normalize_observations", "log_scales", "normalize_images")
HEAD = (
    "head",
    "atoms",
    "dueling",
    "noisy",
    "read_actions",
    "advantage_learning",
)  # a preset decides these


def with_network_settings(chosen: dict[str, Any]) -> dict[str, Any]:
    """Add the settings that shape the checkpoint's network to those that the user chose."""
    file = checkpoint.find(chosen["init_from"])
    about = checkpoint.load(file).about
    trained, architecture = about.settings, Architecture.of(about.spaces, about.settings)
    if not chosen.get("network"):
        Name.parse(trained.network).require_given("--network", file)
    has_convolutions = architecture.images and not architecture.factory
    for name in BODY if has_convolutions else BODY[:-1]:
        if chosen.get(name, value := getattr(trained, name)) != value:
            raise InputError(
                f"The weights in {file} were trained with {name} {value}, not {chosen[name]}. "
                f"Give {_flag(name, value)}, or drop --init-from."
            )
    names = [*BODY, *SCALES, "read_observations"]
    names += [] if chosen.get("preset") else HEAD
    names += [] if Name.parse(trained.network).is_code else ["network"]
    inherited = {name: getattr(trained, name) for name in names}
    if architecture.log_scales or (architecture.images and architecture.normalizes_images):
        chosen = chosen | {name: inherited[name] for name in SCALES}  # they are among the weights
    return inherited | chosen | {"init_from": str(file.resolve())}


def trained_spaces(chosen: dict[str, Any]) -> Spaces | None:
    return checkpoint.load(file).about.spaces if (file := chosen.get("init_from")) else None


def load(agent: Agent, settings: Settings) -> None:
    """Give a new agent the weights, and keep the scales that they were trained on."""
    saved, engine = checkpoint.load(str(settings.init_from)), agent.q.engine
    before, now = Architecture.of(saved.about.spaces, saved.about.settings), engine.architecture
    same_actions = (before.actions, before.parts) == (now.actions, now.parts)
    if settings.memory and not same_actions:
        raise InputError("Memory holds the actions taken, so --init-from needs the same actions.")
    same_outputs = same_actions and _same_head(saved.about, settings)

    def stays_fresh(name: str) -> bool:
        if is_noise(name) and settings.noisy != saved.about.settings.noisy:
            return True
        return not same_outputs and (engine.architecture.is_output(name) or is_item_scorer(name))

    weights = {name: w for name, w in engine.weights("online").items() if stays_fresh(name)}
    weights |= {name: w for name, w in saved.weights.items() if not stays_fresh(name)}
    way_out = "--init-from needs the same observations and network."
    refuse_misfit(Checkpoint(weights, saved.about), engine, way_out)
    for network in NETWORKS:
        engine.load(network, weights)
    scaling = agent.learner.scaling
    scaling.fits_inputs, scaling.outputs_fitted = False, same_outputs
    if same_outputs:
        agent.q.head.restore(saved.about.head)
    else:
        log.warning("The checkpoint's head or actions differ, so the last layer starts afresh.")


def _same_head(trained: About, settings: Settings) -> bool:
    names = "head", "dueling", "atoms_per_action"
    alike = all(getattr(trained.settings, name) == getattr(settings, name) for name in names)
    return alike and (settings.v_min is None or trained.support == (settings.v_min, settings.v_max))


def _flag(name: str, value: Any) -> str:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name} {','.join(map(str, value)) if isinstance(value, tuple) else value}"
