"""The one way from observations to actions, for training, evaluation, a policy and its export."""

import copy
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from dqn_cli.agent.choosing import make_chooser, masked
from dqn_cli.agent.q_function import QFunction
from dqn_cli.engines.base import Device, Network
from dqn_cli.envs.actions import Choice
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import (
    Array,
    Observations,
    legal_actions,
    row_count,
    rows_of,
)
from dqn_cli.errors import InputError


class ActorState(msgspec.Struct):
    inputs: dict[str, np.ndarray]


class Actor:
    """Chooses actions for several episodes, a row each, and keeps what lasts through them.

    That is the memory, and the frame stack, [rows, frames, ...] with the newest last. A new
    episode's stack repeats its first frame.
    """

    def __init__(
        self,
        q: QFunction,
        spaces: Spaces,
        network: Network,
        noise: bool = False,
        host: Device | None = None,
    ) -> None:
        """`spaces` are the environment's, which may want a combination of what `q` has in parts.

        The stacks stay on `q`'s device, so that only new frames go there, unless `host` is given.
        """
        self._device = host or q.engine.device
        self._q, self._layout, self._network, self._noise = q, spaces.observations, network, noise
        self._actions, parts = spaces.actions, q.engine.architecture.parts
        self._combinations = replace(spaces.actions, in_parts=bool(parts)).outputs_of_shown()
        self._frame_stack = q.engine.architecture.frame_stack
        self._memory = q.engine.architecture.memory
        self._chooser = make_chooser(host or Device(), parts)
        self.inputs: Observations = {}  # what the network is to see now

    def see(self, observations: Observations, actions: Sequence[Choice] = ()) -> Observations:
        """Take in what `actions` led to, or the first observations.

        Returns them with memory, on the device.
        """
        frames = self._device.put_all(self._remembering(observations, actions))
        self.inputs = self._stacked(frames)
        return frames

    def restart(self, observations: Observations, rows: list[int]) -> None:
        """Begin new episodes in these rows, and leave the others as they are."""
        device = self._device
        if self._frame_stack == 1 and not self._memory:
            self.inputs = device.put_all(observations)
            return
        first = device.put_all(self._remembering(rows_of(observations, rows), ()))
        if self._frame_stack == 1:  # these are also what `see` returned
            self.inputs = copy.deepcopy(self.inputs)
        places = device.put(np.array(rows))
        for name, values in first.items():
            self.inputs[name][places] = values if self._frame_stack == 1 else values[:, None]

    def newest_frames(self) -> Observations:
        if self._frame_stack == 1:
            return self.inputs
        return {name: values[:, -1] for name, values in self.inputs.items()}

    def legal(self) -> np.ndarray | None:
        """The mask that came with the newest frames, on the host."""
        legal = legal_actions(self.inputs)
        return None if legal is None else self._device.get(legal)

    def keep(self, rows: list[int]) -> None:
        """Forget the episodes of all other rows."""
        device, kept = self._device, self._device.put(np.array(rows, int))
        self.inputs = {name: device.take(x, kept) for name, x in self.inputs.items() if rows}

    def inputs_for(self, raw: Any, actions: Sequence[Choice] = ()) -> Observations:
        """What the network would see after raw observations, or after ready stacks of them.

        `raw` is a list, or a batch as a `VectorEnv` gives it.
        """
        leaf, frames = self._layout.leaves[0], self._frame_stack
        if frames > 1 and not leaf.path and np.shape(raw)[1:] == (frames, *leaf.shape):
            if not self._memory:
                rows = self._layout.encode(np.concatenate(raw))
                return {name: x.reshape(-1, frames, *x.shape[1:]) for name, x in rows.items()}
            raw = np.asarray(raw)[:, -1]
        observations = self._layout.encode(raw, batched=not isinstance(raw, list))
        if actions and (frames > 1 or self._memory) and len(actions) != row_count(observations):
            raise InputError(
                f"The policy remembers {len(actions)} episodes, and was given "
                f"{row_count(observations)}. Call policy.reset() first."
            )
        return self._stacked(self._remembering(observations, actions))

    def q_values(self, inputs: Observations) -> Array:
        """A row each, in the environment's reward units, and in the layout that users see."""
        values = self._q.values(self._network, inputs, self._noise)
        if self._q.gap_share:
            values = self._chooser.narrowed(values, self._q.gap_share)
        shown = values if self._combinations is None else values[:, self._combinations].mean(axis=2)
        return self._q.head.in_rewards(shown)

    def greedy(self, legal: Array | None = None) -> list[Choice]:
        """Each row's best legal action. Unless `legal` is given, the observations have the mask."""
        legal = self.legal() if legal is None else legal
        if self._combinations is not None and not self._actions.in_parts:
            return self._best_combinations(legal).tolist()
        return self.best(self.outputs(), legal)

    def outputs(self) -> Array:
        """The network's values for what is seen now, in its own units."""
        return self._q.values(self._network, self.inputs, self._noise)

    def best(self, outputs: Array, legal: Array | None) -> list[Choice]:
        return self._chooser.best(outputs, legal).tolist()

    def greedy_in_parts(self, legal: Array | None) -> list[Choice]:
        """`greedy` for actions in parts, under a mask that has a flag for each combination."""
        assert self._combinations is not None
        return self._combinations[self._best_combinations(legal)].tolist()

    def state(self) -> ActorState:
        return ActorState(self._device.get_all(self.inputs))

    def restore(self, state: ActorState) -> None:
        self.inputs = self._device.put_all(state.inputs)

    def _best_combinations(self, legal: Array | None) -> np.ndarray:
        return masked(np, self.q_values(self.inputs), legal).argmax(axis=1)

    def _remembering(self, observations: Observations, actions: Sequence[Choice]) -> Observations:
        if not (memory := self._memory):
            return observations
        if not actions:
            return memory.joined(np, observations, memory.begin(np, observations))
        outputs, before = np.array(actions), self._device.get(memory.within(self.newest_frames()))
        if self._combinations is not None and not self._actions.in_parts:
            outputs = self._combinations[outputs]
        return memory.joined(np, observations, memory.advance(np, before, outputs, observations))

    def _stacked(self, observations: Observations) -> Observations:
        if self._frame_stack == 1:
            return observations
        frames, stacks = self._frame_stack, {}
        for name, values in observations.items():
            earlier = (
                [self.inputs[name][:, 1:]] if self.inputs else [values[:, None]] * (frames - 1)
            )
            stacks[name] = self._device.xp.concatenate([*earlier, values[:, None]], axis=1)
        return stacks
