"""Logged steps in the form in which the replay holds them."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from dqn_cli.envs.memory import Memory
from dqn_cli.envs.observations import Observations


class Steps(msgspec.Struct):
    """Episodes, one after another. A row has an observation, and the step that led to it."""

    observations: dict[str, np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminated: np.ndarray
    is_step: np.ndarray  # false in an episode's first row

    def __len__(self) -> int:
        return len(self.is_step)

    def cut(self, start: int, stop: int | None = None) -> "Steps":
        """These rows, of which the first now begins an episode."""
        rows = slice(start, stop)
        is_step = self.is_step[rows].copy()
        is_step[:1] = False
        return Steps(
            _rows(self.observations, rows),
            self.actions[rows],
            np.where(is_step, self.rewards[rows], 0),
            self.terminated[rows],
            is_step,
        )

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        seen = [part.observations for part in parts]
        columns = zip(*(msgspec.structs.astuple(part)[1:] for part in parts), strict=True)
        observations = {name: np.concatenate([x[name] for x in seen]) for name in seen[0]}
        return cls(observations, *map(np.concatenate, columns))

    def remembered(self, memory: Memory) -> "Steps":
        """With the memory that an actor would have had. All episodes advance together."""
        traces, rows = np.empty((len(self), memory.size), "f4"), np.flatnonzero(~self.is_step)
        traces[rows] = memory.begin(np, _rows(self.observations, rows))
        goes_on = np.append(self.is_step[1:], False)
        while len(rows := rows[goes_on[rows]] + 1):
            seen = _rows(self.observations, rows)
            traces[rows] = memory.advance(np, traces[rows - 1], self.actions[rows], seen)
        return replace(self, observations=memory.joined(np, self.observations, traces))


def _rows(observations: Observations, rows: slice | np.ndarray) -> Observations:
    return {name: values[rows] for name, values in observations.items()}
