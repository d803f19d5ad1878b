"""All that a run needs to go on exactly: gather it, and put it back."""

import dataclasses
import logging
from typing import Any

import msgspec
import numpy as np

from dqn_cli.agent.agent import Agent
from dqn_cli.config import inline
from dqn_cli.envs.episodes import Episodes
from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings
from dqn_cli.storage.metrics import recover_rows
from dqn_cli.storage.run_folder import CONFIG, RunFolder
from dqn_cli.storage.tensor_file import DAMAGE
from dqn_cli.training.metrics import Metrics
from dqn_cli.training.setup import CHANGEABLE
from dqn_cli.training.validation import stored
from dqn_cli.training.validation.player import Player
from dqn_cli.training.validation.validator import Validator

log = logging.getLogger(__name__)


@dataclasses.dataclass
class State:
    settings: Settings
    spaces: Spaces
    agent: Agent
    episodes: Episodes
    player: Player
    validator: Validator
    metrics: Metrics
    seconds: float = 0  # of training, up to the latest save

    def save(self, folder: RunFolder) -> None:
        saved = {
            "settings": self.settings,
            "spaces": self.spaces,
            "agent": self.agent.state(),
            "episodes": self.episodes.state(),
            "validation": stored.state_of(self.validator),
            "metrics": self.metrics.state(),
            "seconds": self.seconds,
        }
        folder.snapshots.save(saved, self.agent.replay)

    def load(self, folder: RunFolder) -> None:
        way_out = f"To start a new run from its weights, use --init-from {folder.name}"
        try:
            saved = folder.snapshots.load_state()
            self._refuse_changes(saved, folder)
            self._load_replay(saved, folder)
            self.agent.restore(saved["agent"])
            self.episodes.restore(saved["episodes"])
            stored.restore(self.validator, saved["validation"], self.settings)
            self.metrics.restore(saved["metrics"], lambda: recover_rows(folder.path))
            logged = [row["seconds"] for row in self.metrics.rows[-1:]]
            self.seconds = max([float(saved["seconds"]), *logged])
        except InputError as error:
            error.add_note(way_out)
            raise
        except (*DAMAGE, LookupError, ArithmeticError, RuntimeError) as error:
            raise InputError(
                f"The saved state of {folder.name} is damaged ({error!r}). {way_out}"
            ) from error

    def bring_back_episodes(self) -> None:
        if lost := self.episodes.bring_back():
            log.warning(
                f"{len(lost)} of {self.settings.n_envs} episodes could not be brought back, and "
                "restart: the environment does not repeat itself for a seed, or they were very "
                "long. The run goes on, but not exactly as an unbroken one."
            )
            self.agent.abandon(lost, self.episodes.observations)

    def _refuse_changes(self, saved: dict[str, Any], folder: RunFolder) -> None:
        now = msgspec.to_builtins(self.settings)
        for name, then in saved["settings"].items():
            free = name in CHANGEABLE or name == "env"
            if not free and inline(then) != inline(now.get(name, then)):
                raise InputError(
                    f"{folder.name} was trained with {name}: {inline(then)}, and a resumed "
                    f"run keeps that. Put it back in its {CONFIG}."
                )
        if msgspec.convert(saved["spaces"], Spaces) != self.spaces:
            raise InputError(
                f"This environment's spaces differ from those that {folder.name} was trained on."
            )
        # Code may have moved, but another id is another task, even with the same spaces.
        trained_on, env = saved["settings"]["env"], self.settings.env
        if trained_on != env and not set(trained_on + env) & set(":<"):
            raise InputError(
                f"{folder.name} was trained on {trained_on}, and a resumed run keeps that."
            )

    def _load_replay(self, saved: dict[str, Any], folder: RunFolder) -> None:
        replay, counters = self.agent.replay, saved["agent"]["replay"]
        limits = {
            "back": replay.capacity,
            "action": self.spaces.actions.count,
            "observation.indices": int(self.spaces.observations.categories[1].sum()),
        }
        folder.snapshots.segments.load(replay, limits)
        # The kernels follow these numbers too without checking them.
        links = replay.written - counters["latest"]
        indices = saved["episodes"]["observations"].get("indices", np.zeros(0))
        if not (
            counters["written"] == replay.written
            and ((links >= 0) & (links <= 2 * replay.n_envs)).all()
            and ((indices >= 0) & (indices < limits["observation.indices"])).all()
        ):
            raise ValueError("an index is out of range")
