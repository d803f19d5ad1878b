"""The running episodes of training: reset as they end, and brought back after a stop."""

import collections
import math
import operator
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from dqn_cli.envs.actions import Choice
from dqn_cli.envs.group import EnvGroup
from dqn_cli.envs.observations import Observations, with_rows
from dqn_cli.envs.seeds import Purpose, episode_seed
from dqn_cli.settings import Settings

MAX_LOGGED_ACTIONS = 32_000  # an episode that needs a longer log restarts on a resume
MAX_LOG_SIZE = 4_000_000  # numbers, over all copies


class Episode(NamedTuple):
    total_reward: float
    length: int
    info: dict[str, float]
    capped: bool = False  # cut short by an evaluation's step cap, or by Atari's frame limit
    terminated: bool = False  # known only in evaluation


def total_steps(episodes: Sequence[Episode]) -> int:
    return sum(episode.length for episode in episodes)


class Step(NamedTuple):
    """One step of every copy, as the agent is to learn from it."""

    actions: list[Choice]
    rewards: list[float]
    terminal: list[bool]  # whether nothing that follows counts: the discount is 0
    next_observations: Observations  # where an episode ended, its true final observation
    ended: list[int]  # the copies whose episodes ended, be it by termination or by truncation
    latest: Observations  # what to act on next: where an episode ended, the next one's first
    idle: Sequence[int] = ()  # copies that were only reset now, a tick after their ending


class EpisodesState(msgspec.Struct):
    clock: int
    seeds_drawn: int
    log: np.ndarray  # [ticks, copies]: the latest actions
    seeds: list[int]
    seeded_at: list[int]
    began_at: list[int]
    returns: list[float]
    observations: dict[str, np.ndarray]
    finished: list[Episode]


class Episodes:
    """An environment cannot be saved, but its last seed and the actions since can be played again.

    Times are in ticks of one clock: a tick is a step of every copy.
    """

    def __init__(self, group: EnvGroup, settings: Settings, parts: int = 1) -> None:
        """`parts` is how many numbers an action takes to log."""
        self.group, self._settings = group, settings
        self._copies = list(range(group.size))
        self._clock = self._seeds_drawn = 0
        self._seed_lasts, most_ticks = group.seed_lasts, MAX_LOGGED_ACTIONS
        if settings.gpu_defaults and 0 < group.seed_lasts < math.inf:
            # A GPU would wait for these slow seeds as long as it learns. It does without them,
            # and so a late resume restarts the episodes.
            self._seed_lasts, most_ticks = math.inf, int(group.seed_lasts)
        self._log: collections.deque[tuple[Choice, ...]] = collections.deque(
            maxlen=min(most_ticks, MAX_LOG_SIZE // (group.size * parts))
        )
        self._seeds = [0] * group.size
        self._seeded_at = [0] * group.size
        self._began_at = [0] * group.size
        self._returns = [0.0] * group.size
        self.observations: Observations = {}
        self.finished: list[Episode] = []
        self._actions: list[Choice] = []
        self.waits = collections.deque([0.0], maxlen=64)  # seconds, for each of the latest ticks

    def start(self) -> None:
        self.observations = self._begin(self._copies, 0)

    def start_step(self, actions: list[Choice]) -> None:
        self._actions = actions
        self.group.send(self._copies, actions)

    def finish_step(self) -> Step:
        """Wait for the step, and reset the copies that end. If one raises, nothing has changed."""
        began = time.perf_counter()
        result, now = self.group.receive(), self._clock + 1
        self.waits.append(time.perf_counter() - began)
        latest, ended = result.observations, list(result.endings)
        returns = list(map(operator.add, self._returns, result.rewards))
        if ended:
            done = [Episode(returns[i], now - self._began_at[i], result.endings[i]) for i in ended]
            latest = with_rows(latest, ended, self._begin(ended, now, self._seed_lasts))
            self.finished += done
            for copy in ended:
                returns[copy] = 0.0
        for copy in result.idle:
            self._began_at[copy] = now
        self.observations, self._returns, self._clock = latest, returns, now
        self._log.append(tuple(self._actions))

        rewards, terminal = result.rewards, result.terminated
        if self._settings.clip_rewards:
            rewards = [-1.0 if x < -1 else 1.0 if x > 1 else x for x in rewards]
        if result.life_lost and self._settings.life_loss_ends:
            terminal = list(map(operator.or_, terminal, result.life_lost))
        return Step(
            self._actions, rewards, terminal, result.observations, ended, latest, result.idle
        )

    def longest_running(self) -> int:
        return self._clock - min(self._began_at)

    def has_any_ended(self) -> bool:
        return any(self._began_at)

    def bring_back(self) -> list[int]:
        """Play the running episodes again. Restart those that turn out otherwise, and list them."""
        if lost := self.not_repeated_by(self.group):
            lost = self._copies if self.group.seeds_together else lost
            self.observations = with_rows(self.observations, lost, self._begin(lost, self._clock))
            for copy in lost:
                self._returns[copy] = 0.0
        return lost

    def not_repeated_by(self, group: EnvGroup) -> list[int]:
        """Play the running episodes again in this group, and list those that turn out otherwise."""
        wanted = self.observations
        seen = {name: np.empty_like(values) for name, values in wanted.items()}
        returns = self._play_again(group, seen) if self._is_worth_replaying() else {}
        return [
            copy
            for copy in self._copies
            if returns.get(copy) != self._returns[copy]
            or not all(np.array_equal(wanted[name][copy], seen[name][copy]) for name in seen)
        ]

    def move_to(self, group: EnvGroup) -> None:
        """Take the step that has been started, and all later ones, in a group that stands alike."""
        self.group = group
        self.start_step(self._actions)

    def state(self) -> EpisodesState:
        ages = [self._clock - tick for tick in self._seeded_at]
        needed = max((age for age in ages if age <= len(self._log)), default=0)
        return EpisodesState(
            clock=self._clock,
            seeds_drawn=self._seeds_drawn,
            log=np.array(list(self._log)[len(self._log) - needed :], np.int32),
            seeds=self._seeds.copy(),
            seeded_at=self._seeded_at.copy(),
            began_at=self._began_at.copy(),
            returns=self._returns.copy(),
            observations=self.observations,
            finished=self.finished.copy(),
        )

    def restore(self, state: EpisodesState) -> None:
        self._clock, self._seeds_drawn = state.clock, state.seeds_drawn
        self._log.clear()
        self._log.extend(map(tuple, state.log.tolist()))
        self._seeds, self._seeded_at = state.seeds, state.seeded_at
        self._began_at, self._returns = state.began_at, state.returns
        self.observations, self.finished = state.observations, state.finished

    def _begin(self, copies: list[int], now: int, seed_lasts: float = 0) -> Observations:
        """Reset these copies, with a new seed for each whose last one is `seed_lasts` ticks old."""
        due = [copy for copy in copies if now - self._seeded_at[copy] >= seed_lasts]
        seeds = {
            copy: episode_seed(self._settings.seed, Purpose.TRAINING, number)
            for number, copy in enumerate(due, self._seeds_drawn)
        }
        observations = self.group.reset(copies, list(map(seeds.get, copies)))
        self._seeds_drawn += len(seeds)
        for copy in copies:
            self._began_at[copy] = now
        for copy, seed in seeds.items():
            self._seeds[copy], self._seeded_at[copy] = seed, now
        return observations

    def _is_worth_replaying(self) -> bool:
        """A batch can only be played again from its one seed: too far after each evaluation."""
        if not (self.group.seeds_together and self._settings.one_instance):
            return True
        return self._clock - self._seeded_at[0] <= 2 * self.longest_running()

    def _play_again(self, group: EnvGroup, seen: Observations) -> dict[int, float]:
        """The return of each copy that got through its log. `seen` gets the last observations."""
        log, now, seeded_at = list(self._log), self._clock, self._seeded_at
        returns = {copy: 0.0 for copy in self._copies if now - seeded_at[copy] <= len(log)}

        def note(copies: list[int], observations: Observations) -> None:
            for name, values in observations.items():
                seen[name][copies] = values

        def step(actions: dict[int, Choice], tick: int) -> None:
            copies = list(actions)
            group.send(copies, list(actions.values()))
            result = group.receive()
            note(copies, result.observations)
            for row, copy in enumerate(copies):
                if tick > self._began_at[copy]:  # before that, it is an earlier episode
                    returns[copy] += result.rewards[row]
                    if row in result.endings:
                        del returns[copy]
            if ended := [copies[row] for row in result.endings if copies[row] in returns]:
                note(ended, group.reset(ended, [None] * len(ended)))

        # Every copy starts when it first did, so that all arrive together, as Atari's must.
        for tick in range(min((seeded_at[copy] for copy in returns), default=now), now + 1):
            actions = {i: log[tick - now - 1][i] for i in returns if seeded_at[i] < tick}
            if "mask" in seen:  # an episode that has gone otherwise may forbid the logged action
                for copy in [
                    i for i, action in actions.items() if not seen["mask"][i, action].all()
                ]:
                    del actions[copy], returns[copy]
            if actions:
                step(actions, tick)
            if starting := [copy for copy in returns if seeded_at[copy] == tick]:
                note(starting, group.reset(starting, [self._seeds[i] for i in starting]))
        return returns
