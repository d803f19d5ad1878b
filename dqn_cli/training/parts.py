"""The parts of a run that hold state: save them all, and put them back exactly."""

import contextlib
import dataclasses
import logging

import msgspec
import numpy as np

from dqn_cli.agent.agent import Agent, AgentState
from dqn_cli.envs.episodes import Episodes, EpisodesState
from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings
from dqn_cli.settings.notation import inline
from dqn_cli.storage.logs import recover_rows
from dqn_cli.storage.run_folder import CONFIG, RunFolder
from dqn_cli.storage.tensor_file import DAMAGE
from dqn_cli.training.choices import CHANGEABLE
from dqn_cli.training.metrics import Metrics, MetricsState
from dqn_cli.training.validation import stored
from dqn_cli.training.validation.player import Player
from dqn_cli.training.validation.validator import Validator
from dqn_cli.training.yardsticks import Yardsticks
from dqn_cli.usercode import Name

log = logging.getLogger(__name__)


class RunState(msgspec.Struct):
    settings: Settings
    spaces: Spaces
    agent: AgentState
    episodes: EpisodesState
    validation: stored.ValidatorState
    metrics: MetricsState
    seconds: float


class _Reading(msgspec.Struct):
    spaces: Spaces


def saved_spaces(folder: RunFolder) -> Spaces | None:
    """How a run read its spaces. If its state is damaged, `Parts.load` says so."""
    with contextlib.suppress(InputError, msgspec.ValidationError):
        return folder.snapshots.load(_Reading).spaces
    return None


@dataclasses.dataclass
class Parts:
    settings: Settings
    spaces: Spaces
    agent: Agent
    episodes: Episodes
    player: Player
    validator: Validator
    metrics: Metrics
    yardsticks: Yardsticks
    seconds: float = 0  # of training, up to the latest save

    def save(self, folder: RunFolder) -> None:
        saved = RunState(
            self.settings,
            self.spaces,
            self.agent.state(),
            self.episodes.state(),
            stored.state_of(self.validator),
            self.metrics.state(),
            self.seconds,
        )
        folder.snapshots.save(saved, self.agent.replay)

    def load(self, folder: RunFolder) -> Settings:
        """Returns the settings with which the run was saved."""
        way_out = f"To start a new run from its weights, use --init-from {folder.name}"
        try:
            saved = folder.snapshots.load(RunState)
            self._refuse_changes(saved, folder)
            self._load_replay(saved, folder)
            self.agent.restore(saved.agent)
            self.episodes.restore(saved.episodes)
            stored.restore(self.validator, saved.validation, self.settings)
            self.metrics.restore(saved.metrics, lambda: recover_rows(folder.path))
            logged = [row["seconds"] for row in self.metrics.rows[-1:]]
            self.seconds = max([saved.seconds, *logged])
            return saved.settings
        except InputError as error:
            error.add_note(way_out)
            raise
        except (
            *DAMAGE,
            msgspec.ValidationError,
            LookupError,
            ArithmeticError,
            RuntimeError,
        ) as error:
            raise InputError(
                f"The saved state of {folder.name} is damaged ({error!r}). {way_out}"
            ) from error

    def bring_back_episodes(self) -> None:
        if lost := self.agent.rejoin(self.episodes):
            log.warning(
                f"{len(lost)} of {self.settings.n_envs} episodes could not be brought back, and "
                "restart: the environment does not repeat itself for a seed, or its seed was very "
                "long ago. The run goes on, but not exactly as an unbroken one."
            )

    def _refuse_changes(self, saved: RunState, folder: RunFolder) -> None:
        for name, then in msgspec.structs.asdict(saved.settings).items():
            free = name in CHANGEABLE or name == "env"
            if not free and inline(then) != inline(getattr(self.settings, name)):
                raise InputError(
                    f"{folder.name} was trained with {name}: {inline(then)}, and a resumed "
                    f"run keeps that. Put it back in its {CONFIG}."
                )
        if saved.spaces != self.spaces:
            raise InputError(
                f"This environment's spaces differ from those that {folder.name} was trained on."
            )
        # Code may have moved, but another id is another task, even with the same spaces.
        trained_on, env = Name.parse(saved.settings.env), Name.parse(self.settings.env)
        if trained_on != env and not (trained_on.is_code or env.is_code):
            raise InputError(
                f"{folder.name} was trained on {trained_on}, and a resumed run keeps that."
            )

    def _load_replay(self, saved: RunState, folder: RunFolder) -> None:
        replay, counters = self.agent.replay, saved.agent.replay
        limits = {
            "back": replay.capacity,
            "action": self.spaces.actions.outputs,
            "observation.indices": int(self.spaces.observations.categories.sizes.sum()),
        }
        folder.snapshots.segments.load(replay, limits)
        # The kernels follow these numbers too without checking them.
        links = replay.written - counters.latest
        seen = saved.episodes.observations, saved.agent.actor.inputs
        indices = np.append(seen[0].get("indices", 0), seen[1].get("indices", 0))
        if not (
            counters.written == replay.written
            and ((links >= 0) & (links <= 2 * replay.n_envs)).all()
            and ((indices >= 0) & (indices < max(1, limits["observation.indices"]))).all()
        ):
            raise ValueError("an index is out of range")
