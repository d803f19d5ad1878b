"""The running episodes of training: reset as they end, and brought back after a stop."""

import collections
import operator
from typing import Any, NamedTuple

import numpy as np

from dqn_cli.envs import frames
from dqn_cli.envs.group import Group, Outcome
from dqn_cli.envs.observations import Fields
from dqn_cli.envs.seeds import Purpose, episode_seed

MAX_LOGGED_ACTIONS = 32_000  # a lane that was seeded longer ago restarts on a resume
MAX_LOG_SIZE = 4_000_000  # actions of all lanes


class Episode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, float]
    capped: bool = False  # cut short by an evaluation's step cap, or by Atari's frame limit


class Episodes:
    """An environment cannot be saved, but its last seed and the actions since can be played again.

    Times are in ticks of one clock: a tick is a step of every lane.
    """

    def __init__(self, group: Group, seed: int, frame_stack: int) -> None:
        self.group, self._seed, self._depth = group, seed, frame_stack
        self._lanes = list(range(group.size))
        self._clock = self._seeds_drawn = 0
        self._log: collections.deque[tuple[int, ...]] = collections.deque(
            maxlen=min(MAX_LOGGED_ACTIONS, MAX_LOG_SIZE // group.size)
        )
        self._seeds = [0] * group.size
        self._seeded_at = [0] * group.size
        self._began_at = [0] * group.size
        self._returns = [0.0] * group.size
        self.observations: Fields = {}
        self.finished: list[Episode] = []

    def start(self) -> None:
        self.observations = frames.start(self._begin(self._lanes, 0), self._depth)

    def send(self, actions: list[int]) -> None:
        self.group.send(self._lanes, actions)

    def receive(self, actions: list[int]) -> Outcome:
        """Finish the step. If an environment raises, nothing here has changed."""
        outcome, now = self.group.receive(), self._clock + 1
        stacks = frames.push(self.observations, outcome.observations)
        returns = list(map(operator.add, self._returns, outcome.rewards))
        if endings := outcome.endings:
            done = [Episode(returns[i], now - self._began_at[i], endings[i]) for i in endings]
            ended = list(endings)
            stacks = frames.restart(stacks, ended, self._begin(ended, now, self.group.seed_lasts))
            self.finished += done
            for lane in ended:
                returns[lane] = 0.0
        self.observations, self._returns, self._clock = stacks, returns, now
        self._log.append(tuple(actions))
        return outcome

    def bring_back(self) -> list[int]:
        """Play the running episodes again. Restart those that turn out otherwise, and list them."""
        wanted = frames.newest(self.observations)
        seen = {name: np.empty_like(values) for name, values in wanted.items()}
        returns = self._play_again(seen)
        lost = [
            lane
            for lane in self._lanes
            if returns.get(lane) != self._returns[lane]
            or not all(np.array_equal(wanted[name][lane], seen[name][lane]) for name in seen)
        ]
        if lost:
            first = self._begin(lost, self._clock)
            self.observations = frames.restart(self.observations, lost, first)
            for lane in lost:
                self._returns[lane] = 0.0
        return lost

    def state(self) -> dict[str, Any]:
        ages = [self._clock - tick for tick in self._seeded_at]
        needed = max((age for age in ages if age <= len(self._log)), default=0)
        return {
            "clock": self._clock,
            "seeds_drawn": self._seeds_drawn,
            "log": np.array(list(self._log)[len(self._log) - needed :], np.int32),
            "seeds": self._seeds.copy(),
            "seeded_at": self._seeded_at.copy(),
            "began_at": self._began_at.copy(),
            "returns": self._returns.copy(),
            "observations": self.observations,
            "finished": self.finished.copy(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._clock, self._seeds_drawn = state["clock"], state["seeds_drawn"]
        self._log.clear()
        self._log.extend(map(tuple, state["log"].tolist()))
        self._seeds, self._seeded_at = state["seeds"], state["seeded_at"]
        self._began_at, self._returns = state["began_at"], state["returns"]
        self.observations = state["observations"]
        self.finished = [Episode(*episode) for episode in state["finished"]]

    def _begin(self, lanes: list[int], now: int, seed_lasts: int = 0) -> Fields:
        """Reset these lanes, with a new seed for each whose last one is `seed_lasts` ticks old."""
        due = [lane for lane in lanes if now - self._seeded_at[lane] >= seed_lasts]
        seeds = {
            lane: episode_seed(self._seed, Purpose.TRAINING, number)
            for number, lane in enumerate(due, self._seeds_drawn)
        }
        observations = self.group.reset(lanes, list(map(seeds.get, lanes)))
        self._seeds_drawn += len(seeds)
        for lane in lanes:
            self._began_at[lane] = now
        for lane, seed in seeds.items():
            self._seeds[lane], self._seeded_at[lane] = seed, now
        return observations

    def _play_again(self, seen: Fields) -> dict[int, float]:
        """The return of each lane that got through its log. `seen` gets the last observations."""
        log, now, seeded_at = list(self._log), self._clock, self._seeded_at
        returns = {lane: 0.0 for lane in self._lanes if now - seeded_at[lane] <= len(log)}

        def note(lanes: list[int], observations: Fields) -> None:
            for name, values in observations.items():
                seen[name][lanes] = values

        def step(actions: dict[int, int], tick: int) -> None:
            lanes = list(actions)
            self.group.send(lanes, list(actions.values()))
            outcome = self.group.receive()
            note(lanes, outcome.observations)
            for row, lane in enumerate(lanes):
                if tick > self._began_at[lane]:  # before that, it is an earlier episode
                    returns[lane] += outcome.rewards[row]
                    if row in outcome.endings:
                        del returns[lane]
            if ended := [lanes[row] for row in outcome.endings if lanes[row] in returns]:
                note(ended, self.group.reset(ended, [None] * len(ended)))

        # Every lane starts when it first did, so that all arrive together, as Atari's must.
        for tick in range(min((seeded_at[lane] for lane in returns), default=now), now + 1):
            actions = {i: log[tick - now - 1][i] for i in returns if seeded_at[i] < tick}
            if "mask" in seen:  # an episode that has gone otherwise may forbid the logged action
                for lane in [i for i, action in actions.items() if not seen["mask"][i, action]]:
                    del actions[lane], returns[lane]
            if actions:
                step(actions, tick)
            if starting := [lane for lane in returns if seeded_at[lane] == tick]:
                note(starting, self.group.reset(starting, [self._seeds[i] for i in starting]))
        return returns
