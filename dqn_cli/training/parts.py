"""The parts of a run that hold state: save them all, and put them back exactly."""

import abc
import contextlib
import dataclasses
from typing import Any

import msgspec
import numpy as np

from dqn_cli.agent.agent import Agent, AgentState
from dqn_cli.datasets.dataset import DataSet
from dqn_cli.envs.episodes import EpisodesState
from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings
from dqn_cli.settings.notation import inline
from dqn_cli.storage.logs import recover_rows
from dqn_cli.storage.run_folder import CONFIG, RunFolder
from dqn_cli.storage.tensor_file import DAMAGE
from dqn_cli.training.choices import CHANGEABLE
from dqn_cli.training.metrics import Metrics, MetricsState
from dqn_cli.training.offline.held_out import HeldOutState
from dqn_cli.training.validation import stored
from dqn_cli.usercode import Name

MOST_STEPS = 10_000_000


class RunState(msgspec.Struct):
    settings: Settings
    spaces: Spaces
    agent: AgentState
    metrics: MetricsState
    seconds: float
    # With an environment:
    episodes: EpisodesState | None
    validation: stored.ValidatorState | None
    # And with none:
    held_out: HeldOutState | None


class _Reading(msgspec.Struct):
    spaces: Spaces


def saved_spaces(folder: RunFolder) -> Spaces | None:
    """How a run read its spaces. If its state is damaged, `Parts.load` says so."""
    with contextlib.suppress(InputError, msgspec.ValidationError):
        return folder.snapshots.load(_Reading).spaces
    return None


@dataclasses.dataclass
class Parts(abc.ABC):
    settings: Settings
    spaces: Spaces
    agent: Agent
    metrics: Metrics
    seconds: float = dataclasses.field(default=0, kw_only=True)  # of training, up to the last save

    @property
    def goal(self) -> float | None:
        return None

    @abc.abstractmethod
    def begin(self, data: DataSet | None) -> None:
        """Get ready for the first step of a new run."""

    @abc.abstractmethod
    def go_on(self) -> None:
        """Get ready for the next step, after `load`."""

    @abc.abstractmethod
    def has_stalled(self) -> bool: ...

    @abc.abstractmethod
    def _own_state(self) -> dict[str, Any]:
        """The fields of a `RunState` that only this kind of run has."""

    @abc.abstractmethod
    def _restore_own(self, saved: RunState) -> None: ...

    def limit_reached(self) -> str:
        """Why the run ends at this step whatever the time, or nothing if it goes on."""
        s, steps = self.settings, self.agent.steps
        if s.steps is not None:
            return "steps" if steps >= s.steps else ""
        if s.time_limit is not None:
            return ""
        return "plateau" if self.has_stalled() else "cap" if steps >= MOST_STEPS else ""

    def save(self, folder: RunFolder) -> None:
        shared = self.settings, self.spaces, self.agent.state(), self.metrics.state(), self.seconds
        state = RunState(*shared, episodes=None, validation=None, held_out=None)
        folder.snapshots.save(
            msgspec.structs.replace(state, **self._own_state()), self.agent.replay
        )

    def load(self, folder: RunFolder) -> Settings:
        """Returns the settings with which the run was saved."""
        way_out = f"To start a new run from its weights, use --init-from {folder.name}"
        try:
            saved = folder.snapshots.load(RunState)
            self._refuse_changes(saved, folder)
            self._load_replay(saved, folder)
            self.agent.restore(saved.agent)
            self._restore_own(saved)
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

    def _index_limits(self) -> dict[str, int]:
        return {
            "back": self.agent.replay.capacity,
            "action": self.spaces.actions.outputs,
            "observation.indices": int(self.spaces.observations.categories.sizes.sum()),
        }

    def _load_replay(self, saved: RunState, folder: RunFolder) -> None:
        replay, counters, limits = self.agent.replay, saved.agent.replay, self._index_limits()
        folder.snapshots.segments.load(replay, limits)
        # The kernels follow these numbers too without checking them.
        links = replay.written - counters.latest
        seen = saved.episodes.observations if saved.episodes else {}, saved.agent.actor.inputs
        indices = np.append(seen[0].get("indices", 0), seen[1].get("indices", 0))
        if not (
            counters.written == replay.written
            and ((links >= 0) & (links <= 2 * replay.n_envs)).all()
            and ((indices >= 0) & (indices < max(1, limits["observation.indices"]))).all()
        ):
            raise ValueError("an index is out of range")
