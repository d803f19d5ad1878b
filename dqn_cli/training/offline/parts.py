"""The parts of a run that has no environment."""

import dataclasses
from contextlib import ExitStack
from typing import Any

from dqn_cli.datasets.dataset import DataSet
from dqn_cli.datasets.loading import load
from dqn_cli.envs.group import Spaces
from dqn_cli.errors import InputError
from dqn_cli.settings import Settings
from dqn_cli.training import choices
from dqn_cli.training.metrics import Metrics
from dqn_cli.training.offline.held_out import HeldOut, HeldOutState
from dqn_cli.training.parts import Parts, RunState

FEWEST_STEPS = 50


@dataclasses.dataclass
class OfflineParts(Parts):
    """Its saved state holds all the logged steps, so a resume needs no data set."""

    held_out: HeldOut = dataclasses.field(init=False)

    @classmethod
    def of(cls, spaces: Spaces, settings: Settings, stack: ExitStack) -> "OfflineParts":
        agent = choices.build_agent(spaces, settings)
        stack.enter_context(agent.q.engine.training())
        return cls(settings, spaces, agent, Metrics(agent))

    def begin(self, data: DataSet | None) -> None:
        assert data
        if min(data.step_count, self.settings.buffer_size) < FEWEST_STEPS:
            raise InputError(
                f"To learn with no environment takes {FEWEST_STEPS} steps or more. Log more "
                "episodes, and leave --buffer-size room for them."
            )
        loaded = load(data, self.spaces, self.settings, self.agent.replay.add_logged, True)
        self.held_out = HeldOut(self.agent, HeldOutState(loaded))
        self.go_on()

    def go_on(self) -> None:
        self.agent.can_save = True

    def has_stalled(self) -> bool:
        return self.held_out.has_stalled()

    def _own_state(self) -> dict[str, Any]:
        return {"held_out": self.held_out.state}

    def _restore_own(self, saved: RunState) -> None:
        if not saved.held_out:
            raise ValueError("it lacks its held-out steps")
        steps, limits = saved.held_out.loaded.held_out, self._index_limits()
        for name, values in (
            ("action", steps.actions),
            ("observation.indices", steps.observations.get("indices")),
        ):
            if values is not None and not 0 <= values.min() <= values.max() < limits[name]:
                raise ValueError("an index is out of range")
        self.held_out = HeldOut(self.agent, saved.held_out)
