"""Look for new states on purpose, when training has stopped making progress.

A second Q-function learns from the same replay what novelty each action leads to. An episode that
searches acts on a mix of the two (Badia et al. 2020), so the policy's values never see a bonus.
"""

import operator
from collections.abc import Iterable

import msgspec
import numpy as np

from dqn_cli.agent.actor import Actor
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.agent.search.bouts import Bouts
from dqn_cli.agent.search.curiosity import Curiosity, CuriosityState
from dqn_cli.envs.actions import Choice
from dqn_cli.settings import Settings

WARM_UPS = 5  # a run gets so many times the steps of its first exploration before it may search
LIGHTEST, HEAVIEST = 0.05, 300  # novelty's weight beside the policy's values
LONGEST_EPISODE = 1000  # steps, after which an episode counts as a new one here


class Running(msgspec.Struct):
    """The episode of each copy."""

    returns: list[float]
    began_at: list[int]
    weights: list[float]  # of novelty; 0 for an episode that does not search


class SearchState(msgspec.Struct):
    running: Running
    bouts: Bouts
    curiosity: CuriosityState | None


class Search:
    """Until its first bout, it only adds up rewards."""

    def __init__(self, q: QFunction, replay: ReplayBuffer, settings: Settings) -> None:
        s = self._settings = settings
        self._q, self._replay = q, replay
        self._running = Running([0.0] * s.n_envs, [0] * s.n_envs, [0.0] * s.n_envs)
        self._curiosity: Curiosity | None = None
        self.bouts = Bouts.from_step(WARM_UPS * (s.learning_starts + s.exploration_steps))

    def observe(self, rewards: list[float], ended: list[int], steps: int) -> None:
        """Take in a step of every copy. A bout may begin or end with it."""
        running, too_old = self._running, steps - LONGEST_EPISODE * len(rewards)
        running.returns = list(map(operator.add, running.returns, rewards))
        if min(running.began_at) <= too_old:
            ended = [i for i, at in enumerate(running.began_at) if at <= too_old or i in ended]
        if ended:
            for copy in ended:
                self.bouts.note(running.returns[copy], searched=running.weights[copy] > 0)
            self.restart(ended, steps)
        if self._curiosity and self.bouts.searching:
            self._curiosity.steps += len(rewards)
        if steps >= self.bouts.due:
            self._review(steps)

    def _review(self, steps: int) -> None:
        bouts = self.bouts
        bouts.review(steps, self._curiosity.novelty.found if self._curiosity else 0)
        if not bouts.searching:
            self._running.weights = [0.0] * self._settings.n_envs
            return
        self._curiosity = self._curiosity or self._new_curiosity()
        novelty = self._curiosity.novelty
        novelty.leave_out_noise()
        if bouts.began_at == steps:  # what plain play has seen is no find of this bout
            novelty.catch_up()
            bouts.found = novelty.found

    def restart(self, copies: Iterable[int], steps: int) -> None:
        """These copies begin a new episode. In a bout, each draws how much it is to search."""
        running = self._running
        for copy in copies:
            running.returns[copy], running.began_at[copy] = 0.0, steps
            if self.bouts.searching:
                chance, height = np.random.default_rng([self._settings.seed, steps, copy]).random(2)
                weight = float(LIGHTEST * (HEAVIEST / LIGHTEST) ** height)
                running.weights[copy] = weight if chance > self.bouts.plain_share else 0.0

    def steer(self, actor: Actor) -> tuple[list[Choice], list[Choice]]:
        """In a bout: each copy's greedy action, and the one that it takes instead."""
        assert self._curiosity
        values, legal = actor.outputs(), actor.legal()
        mixed = values + self._curiosity.values(actor, np.array(self._running.weights)[:, None])
        return actor.best(values, legal), actor.best(mixed, legal)

    def learn(self) -> None:
        if self._curiosity:
            self._curiosity.learn()

    def metrics(self) -> dict[str, float]:
        """Nothing before the first bout."""
        if not self._curiosity:
            return {}
        active, found = int(self.bouts.searching), self._curiosity.novelty.found
        return {"search/active": active, "search/found": found}

    def state(self) -> SearchState:
        curiosity = self._curiosity.state() if self._curiosity else None
        return SearchState(self._running, self.bouts, curiosity)

    def restore(self, state: SearchState) -> None:
        self._running, self.bouts = state.running, state.bouts
        if state.curiosity:
            self._curiosity = self._new_curiosity()
            self._curiosity.restore(state.curiosity)

    def _new_curiosity(self) -> Curiosity:
        return Curiosity(self._q, self._replay, self._settings)
