"""The agent as the loop sees it: it acts, observes and learns."""

import operator
from typing import Any

from dqn_cli.agent.bootstrap import legal_actions
from dqn_cli.agent.exploration import Explorer
from dqn_cli.agent.learner import Learner
from dqn_cli.agent.q_function import QFunction
from dqn_cli.agent.replay import ReplayBuffer
from dqn_cli.engines.base import Engine
from dqn_cli.envs import frames
from dqn_cli.envs.group import Outcome, Spaces
from dqn_cli.envs.observations import Fields
from dqn_cli.settings import Settings


class Agent:
    def __init__(self, engine: Engine, spaces: Spaces, settings: Settings) -> None:
        s = self._settings = settings
        self.q = QFunction(engine, settings)
        self.replay = ReplayBuffer(
            s.buffer_size,
            spaces.fields,
            n_envs=s.n_envs,
            gamma=s.gamma,
            n_steps=s.n_steps,
            frame_stack=s.frame_stack,
            greedy_windows=s.greedy_windows,
            device=engine.device,
            seed=s.seed,
        )
        self.learner = Learner(self.q, self.replay, settings)
        self.explorer = Explorer(settings, spaces.actions.count)
        self.steps = 0
        self.actions: list[int] = []  # chosen, and not yet observed
        self._greedy: list[bool] = []
        self.whole = False  # whether its state may be saved: not while it changes

    def act(self, observations: Fields) -> None:
        best = self.q.greedy("online", observations, noise=True)
        self.actions = self.explorer.act(best, legal_actions(observations), self.steps)
        self._greedy = [action == greedy for action, greedy in zip(self.actions, best, strict=True)]
        self.whole = True

    def observe(self, observations: Fields, outcome: Outcome) -> None:
        self.whole = False  # until it has acted again
        rewards, terminated = outcome.rewards, outcome.terminated
        if self._settings.clip_rewards:
            rewards = [max(-1.0, min(1.0, reward)) for reward in rewards]
        if self._settings.life_loss_ends and outcome.life_lost:
            terminated = [a or b for a, b in zip(terminated, outcome.life_lost, strict=True)]
        ended = [*map(operator.or_, outcome.terminated, outcome.truncated)]
        step = self.actions, rewards, terminated, ended, self._greedy
        self.replay.extend(frames.newest(observations), outcome.observations, *step)
        if outcome.endings:
            self.explorer.restart(outcome.endings)
        self.steps += len(rewards)
        self.explorer.observe(rewards, terminated, self.steps)

    def learn(self) -> None:
        self.whole = False
        self.learner.learn(self.steps)
        self.whole = True

    def abandon(self, lanes: list[int], observations: Fields) -> None:
        """These lanes were reset in mid-episode, and now show `observations`."""
        self.whole = False
        self.replay.end_episodes(lanes)
        self.explorer.restart(lanes)
        self.act(observations)

    def state(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "actions": self.actions,
            "greedy": self._greedy,
            "replay": self.replay.state(),
            "learner": self.learner.state(),
            "explorer": self.explorer.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.actions, self._greedy = state["steps"], state["actions"], state["greedy"]
        self.replay.restore(state["replay"])
        self.learner.restore(state["learner"])
        self.explorer.restore(state["explorer"])
        self.whole = True
