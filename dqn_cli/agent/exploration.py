"""ε-greedy, with a ladder of ε (Horgan et al. 2018) and held actions (Dabney et al. 2021)."""

import bisect
import itertools
import random
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from dqn_cli.envs.actions import Choice
from dqn_cli.settings import Settings

HOLD_POWER = 2.0  # a random action is held for n steps with odds of 1 / n to this power
SEARCH_POWER = 1.3  # longer holds while there is nothing to exploit
LOWEST_RUNG = 1e-3  # a geometric ladder cannot start from 0
RUNG_CHANGE = 1e-3  # the chance of a new ε at each step, for episodes that never end


class ExplorerState(msgspec.Struct):
    random: np.ndarray
    final_eps: list[float]
    first_reward: float | None
    decay_start: int | None
    held: list[int]
    steps_held: list[int]


class Explorer:
    """The ladder splits a range of ε into a band for each copy, from which its episodes draw.

    Each part of an action explores on its own. The lists here have a place for each part of each
    copy, and an action that is learnt jointly is one part.
    """

    def __init__(self, settings: Settings, spans: list[range]) -> None:
        """`spans` has the outputs among which each part chooses."""
        self._settings, self._spans = settings, spans
        places = settings.n_envs * len(spans)
        self._random = random.Random(settings.seed)
        holds = range(1, settings.exploration_hold + 1)
        self._hold_odds, self._search_odds = (
            list(itertools.accumulate(n**-power for n in holds))
            for power in (HOLD_POWER, SEARCH_POWER)
        )
        self._final_eps = [settings.exploration_final_eps] * places
        self._held = [0] * places
        self._steps_held = [0] * places
        self._first_reward: float | None = None
        self._decay_start = None if settings.exploration_waits else settings.learning_starts
        self.restart(range(settings.n_envs))

    def epsilon(self, steps: int) -> float:
        """The mean over the environments."""
        decay = self._decay(steps)
        return decay + (1 - decay) * sum(self._final_eps) / len(self._final_eps)

    def act(self, greedy: list[Choice], legal: np.ndarray | None, steps: int) -> list[Choice]:
        decay, chance, parts = self._decay(steps), self._random.random, len(self._spans)
        actions = greedy.copy() if parts == 1 else list(itertools.chain(*greedy))
        odds = self._search_odds if self._decay_start is None else self._hold_odds
        held, steps_held, rest, rare = self._held, self._steps_held, 1 - decay, 1 - RUNG_CHANGE
        for place, final_eps in enumerate(self._final_eps):
            if steps_held[place] and (legal is None or legal[place // parts, held[place]]):
                steps_held[place] -= 1
                actions[place] = held[place]
            elif (draw := chance()) < decay + rest * final_eps:
                actions[place] = held[place] = self._random.choice(self._options(place, legal))
                steps_held[place] = bisect.bisect(odds, chance() * odds[-1], 0, len(odds) - 1)
            elif draw > rare:
                self._draw_epsilon(place)
        if parts == 1:
            return actions
        return [actions[start : start + parts] for start in range(0, len(actions), parts)]

    def observe(
        self, rewards: list[float], terminal: list[bool], steps: int, idle: Sequence[int] = ()
    ) -> None:
        """Let ε start to fall once a reward differs from the first, or a step is terminal."""
        if self._decay_start is None:
            if self._first_reward is None:
                self._first_reward = rewards[0]
            paid = (reward for copy, reward in enumerate(rewards) if copy not in idle)
            if any(terminal) or any(reward != self._first_reward for reward in paid):
                self.stop_waiting(steps)

    def stop_waiting(self, steps: int) -> None:
        if self._decay_start is None:
            self._decay_start = max(steps, self._settings.learning_starts)

    def restart(self, copies: Iterable[int]) -> None:
        """These copies begin a new episode."""
        parts = len(self._spans)
        for copy in copies:
            for place in range(copy * parts, (copy + 1) * parts):
                self._draw_epsilon(place)

    def state(self) -> ExplorerState:
        return ExplorerState(
            random=np.array(self._random.getstate()[1], np.uint32),
            final_eps=self._final_eps.copy(),
            first_reward=self._first_reward,
            decay_start=self._decay_start,
            held=self._held.copy(),
            steps_held=self._steps_held.copy(),
        )

    def restore(self, state: ExplorerState) -> None:
        self._random.setstate((random.Random.VERSION, tuple(state.random.tolist()), None))
        self._final_eps, self._held, self._steps_held = (
            state.final_eps,
            state.held,
            state.steps_held,
        )
        self._first_reward, self._decay_start = state.first_reward, state.decay_start

    def _options(self, place: int, legal: np.ndarray | None) -> Sequence[int]:
        copy, part = divmod(place, len(self._spans))
        span = self._spans[part]
        if legal is None:
            return span
        return (span.start + legal[copy, span.start : span.stop].nonzero()[0]).tolist()

    def _draw_epsilon(self, place: int) -> None:
        low = max(self._settings.exploration_final_eps, LOWEST_RUNG)
        high, self._steps_held[place] = self._settings.exploration_top_eps, 0
        if high > low:
            height = (place + self._random.random()) / len(self._final_eps)
            self._final_eps[place] = low * (high / low) ** height

    def _decay(self, steps: int) -> float:
        """1 through the warm-up, then falling in a straight line to 0."""
        if self._decay_start is None:
            return 1.0
        passed = (steps - self._decay_start) / self._settings.exploration_steps
        return 1.0 if passed < 0 else max(0.0, 1 - passed)
