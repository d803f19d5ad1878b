"""Learn from mirrored and turned boards too, so that one step teaches up to eight.

The task may not be symmetric after all. So a turned board carries a flag that says how it was
turned, and the network can learn what differs. A board that is played on never has one.
"""

from typing import Any

import numpy as np

from dqn_cli.agent.replay import Batch
from dqn_cli.engines.base import Device
from dqn_cli.envs.group import Spaces


class Mirroring:
    def __init__(self, spaces: Spaces, device: Device) -> None:
        self._device, layout = device, spaces.observations
        self._turns: list[tuple[Any, ...]] = []
        for leaf in layout.boards if len(layout.boards) == 1 else []:
            assert leaf.board
            own, symmetries = layout.columns[leaf], leaf.board.symmetries
            for flag, symmetry in zip(own[len(own) - len(symmetries) :], symmetries, strict=True):
                if spaces.actions.in_parts or len(symmetry.actions) != spaces.actions.outputs:
                    continue  # it came with the weights, from a task with other actions
                columns = np.arange(layout.fields["numbers"].shape[0])
                columns[own] = own.start + leaf.board.turned(symmetry)
                orders = columns, np.array(symmetry.actions), np.argsort(symmetry.actions)
                self._turns.append((flag, *map(device.put, orders)))

    def turn(self, batch: Batch) -> None:
        """Turn the rows in place, each way in turn. Their targets stay as they were."""
        seen, take = batch.observations, self._device.take_columns
        for start, (flag, columns, new_actions, old_actions) in enumerate(self._turns, 1):
            rows = slice(start, None, len(self._turns) + 1)
            seen["numbers"][rows] = take(seen["numbers"][rows], columns)
            seen["numbers"][rows, ..., flag] = 1
            batch.actions[rows] = new_actions[batch.actions[rows]]
            if "mask" in seen:
                seen["mask"][rows] = take(seen["mask"][rows], old_actions)
