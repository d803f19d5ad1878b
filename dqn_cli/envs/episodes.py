"""The running episodes of training: reset as they end, and brought back after a stop."""

from typing import Any, NamedTuple

import numpy as np

from dqn_cli.envs import frames
from dqn_cli.envs.group import Group, Outcome
from dqn_cli.envs.observations import Fields
from dqn_cli.envs.seeds import Purpose, episode_seed

MAX_LOGGED_ACTIONS = 30_000  # an episode longer than this restarts on a resume


class Episode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, float]
    capped: bool = False  # cut short by an evaluation's step cap


class Episodes:
    """An environment cannot be saved, but its episode's seed and actions can be played again."""

    def __init__(self, group: Group, seed: int, frame_stack: int) -> None:
        self.group, self._seed, self._depth = group, seed, frame_stack
        self._lanes = list(range(group.size))
        self._started = 0
        self._seeds = [0] * group.size
        self._drawn: list[int] = []
        self._actions: list[list[int]] = [[] for _ in self._lanes]
        self._lengths = [0] * group.size
        self._returns = [0.0] * group.size
        self.observations: Fields = {}
        self.finished: list[Episode] = []

    def start(self) -> None:
        self.observations = frames.start(self._reset(self._lanes), self._depth)
        self._open(self._lanes)

    def send(self, actions: list[int]) -> None:
        self.group.send(self._lanes, actions)

    def receive(self, actions: list[int]) -> Outcome:
        """Finish the step. If an environment raises, nothing here has changed."""
        outcome = self.group.receive()
        stacks = frames.push(self.observations, outcome.observations)
        if ended := list(outcome.endings):
            stacks = frames.restart(stacks, ended, self._reset(ended))
        self.observations = stacks
        for lane, log in enumerate(self._actions):
            self._returns[lane] += outcome.rewards[lane]
            self._lengths[lane] += 1
            if len(log) < MAX_LOGGED_ACTIONS:
                log.append(actions[lane])
        for lane, info in outcome.endings.items():
            self.finished.append(Episode(self._returns[lane], self._lengths[lane], info))
        self._open(ended)
        return outcome

    def bring_back(self) -> list[int]:
        """Play the running episodes again. Restart those that turn out otherwise, and list them."""
        lost = {lane for lane in self._lanes if self._lengths[lane] > len(self._actions[lane])}
        seen = {name: np.empty_like(v) for name, v in frames.newest(self.observations).items()}
        returns = [0.0] * len(self._lanes)

        def note(lanes: list[int], observations: Fields) -> None:
            for name, values in observations.items():
                seen[name][lanes] = values

        # Short episodes start late, so that all arrive together, as lockstep Atari lanes must.
        for left in range(max(map(len, self._actions)), -1, -1):
            alive = [lane for lane in self._lanes if lane not in lost]
            if starting := [lane for lane in alive if self._lengths[lane] == left]:
                note(starting, self.group.reset(starting, [self._seeds[i] for i in starting]))
            if left and (moving := [lane for lane in alive if self._lengths[lane] >= left]):
                self.group.send(moving, [self._actions[lane][-left] for lane in moving])
                outcome = self.group.receive()
                note(moving, outcome.observations)
                lost.update(moving[row] for row in outcome.endings)
                for lane, reward in zip(moving, outcome.rewards, strict=True):
                    returns[lane] += reward
        for name, values in frames.newest(self.observations).items():
            lost.update(i for i in self._lanes if not np.array_equal(values[i], seen[name][i]))
        lost.update(lane for lane in self._lanes if returns[lane] != self._returns[lane])
        if restarted := sorted(lost):
            self.observations = frames.restart(self.observations, restarted, self._reset(restarted))
            self._open(restarted)
        return restarted

    def state(self) -> dict[str, Any]:
        return {
            "started": self._started,
            "seeds": self._seeds.copy(),
            "actions": {str(i): np.array(log, np.int32) for i, log in enumerate(self._actions)},
            "lengths": self._lengths.copy(),
            "returns": self._returns.copy(),
            "observations": self.observations,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._started, self._seeds = state["started"], state["seeds"]
        self._actions = [state["actions"][str(lane)].tolist() for lane in self._lanes]
        self._lengths, self._returns = state["lengths"], state["returns"]
        self.observations = state["observations"]

    def _reset(self, lanes: list[int]) -> Fields:
        numbers = range(self._started, self._started + len(lanes))
        self._drawn = [episode_seed(self._seed, Purpose.TRAINING, number) for number in numbers]
        return self.group.reset(lanes, self._drawn)

    def _open(self, lanes: list[int]) -> None:
        """Start the records of lanes that `_reset` has just reset."""
        for row, lane in enumerate(lanes):
            self._seeds[lane], self._actions[lane] = self._drawn[row], []
            self._lengths[lane], self._returns[lane] = 0, 0.0
        self._started += len(lanes)
