"""Play a run's greedy policies and its yardsticks, on copies of the environment kept for that."""

import contextlib
import time
from collections.abc import Callable

from msgspec.structs import replace

from dqn_cli.agent.actor import Actor
from dqn_cli.agent.agent import Agent
from dqn_cli.envs.episodes import Episode, Episodes
from dqn_cli.envs.group import EnvGroup
from dqn_cli.envs.rules import Rule, RuleLike
from dqn_cli.envs.seeds import Purpose, episode_seed, seeded_globals
from dqn_cli.envs.task import Task
from dqn_cli.envs.thresholds import Threshold
from dqn_cli.errors import InputError
from dqn_cli.inference.rollout import play
from dqn_cli.inference.yardsticks import play_yardstick
from dqn_cli.settings import Settings
from dqn_cli.storage.checkpoint import Checkpoint, policy_of
from dqn_cli.training.validation.statistics import FIRST_ROUND
from dqn_cli.training.yardsticks import BASELINE

TRAINING_COPIES_EACH = 4  # for each Atari game that evaluation plays at once


class Player:
    def __init__(
        self,
        task: Task,
        agent: Agent,
        episodes: Episodes,
        settings: Settings,
        baseline: RuleLike | None,
    ) -> None:
        self._agent, self._episodes, self._settings = agent, episodes, settings
        self._rule = Rule(baseline, task.source) if baseline else None
        self.check_signals: Callable[[], None] = lambda: None
        self._current: Checkpoint | None = None
        self.first_round_seconds = 0.0
        self._group: EnvGroup | None = None
        self._wave = 1  # so many episodes take no longer than one
        self._ahead: dict[tuple[int, Purpose, int], Episode] = {}  # played before their turn
        if settings.eval_env_args and settings.eval_every != 0:
            with contextlib.closing(_held_out(task, settings)) as held_out:
                self._open(held_out)
        else:
            self._open(task)

    def check_rule(self) -> None:
        """Refuse one that cannot be sent to a worker, before anything is written."""
        if self._rule and self._group:
            self._group.follow(self._rule)
            self._group.follow(None)

    def current_policy(self) -> Checkpoint:
        self._ahead, self._current = {}, policy_of(self._agent)
        return self._current

    def play(
        self, policy: Checkpoint, purpose: Purpose, numbers: range, deadline: float
    ) -> list[Episode]:
        """Rounds begin small, so a wave is filled up with the episodes that would come next."""
        if self._wave <= FIRST_ROUND:
            return self._play(policy, purpose, numbers, deadline)
        ahead, name = self._ahead, (id(policy), purpose)
        if missing := [number for number in numbers if (*name, number) not in ahead]:
            wave = range(missing[0], max(numbers.stop, missing[0] + self._wave))
            played = self._play(policy, purpose, wave, deadline)
            ahead |= {(*name, number): x for number, x in zip(wave, played, strict=False)}
        return [ahead[*name, number] for number in numbers if (*name, number) in ahead]

    def _play(
        self, policy: Checkpoint, purpose: Purpose, numbers: range, deadline: float
    ) -> list[Episode]:
        q, s, began = self._agent.q, self._settings, time.monotonic()
        network, group = self._agent.learner.policy_network, self._group or self._episodes.group
        seeds = [episode_seed(s.seed, purpose, number) for number in numbers]
        actor, goes_on = Actor(q, self._played_spaces, network), self._until(deadline)
        with seeded_globals(seeds[0]), contextlib.ExitStack() as stack:
            if policy is not self._current or policy.about.steps != self._agent.steps:
                stack.callback(q.engine.load, network, q.engine.weights(network))
                q.engine.load(network, policy.weights)
            played = play(actor, group, seeds, self.step_cap, goes_on)
        if len(played) == len(numbers) == max(FIRST_ROUND, self._wave):
            self.first_round_seconds = time.monotonic() - began
        return played

    def play_yardstick(self, name: str, numbers: range, deadline: float) -> list[Episode]:
        seeds = [episode_seed(self._settings.seed, Purpose.TEST, number) for number in numbers]
        rule, group = self._rule if name == BASELINE else None, self._group or self._episodes.group
        with seeded_globals(seeds[0]):
            actions, goes_on = self._played_spaces.actions, self._until(deadline)
            return play_yardstick(rule, actions, group, seeds, self.step_cap, goes_on)

    def hand_back(self) -> None:
        """With one environment, evaluation broke into training's episode. Bring that back."""
        if self._group is None:
            self._agent.rejoin(self._episodes)
            self._episodes.start_step(self._agent.actions)

    def close(self) -> None:
        if self._group:
            self._group.close()

    def _until(self, deadline: float) -> Callable[[], bool]:
        def goes_on() -> bool:
            self.check_signals()
            return time.monotonic() < deadline

        return goes_on

    def _open(self, task: Task) -> None:
        s, self.step_cap, self.goal = self._settings, task.step_cap, task.threshold
        self._played_spaces = task.spaces
        self.longest_round = FIRST_ROUND * min(task.step_limit or 0, self.step_cap)  # in steps
        if s.until_return is not None:
            self.goal = Threshold(s.until_return, "--until-return")
        if s.eval_every != 0 and not s.one_instance:
            copies = task.evaluation_copies(s.n_envs)
            if task.atari:  # its copies all step whether they are needed or not
                copies = self._wave = max(FIRST_ROUND, s.n_envs // TRAINING_COPIES_EACH)
            self._group = task.open(copies)


def _held_out(task: Task, settings: Settings) -> Task:
    """The task with the evaluation's own arguments, which may change its step limit too."""
    arguments = settings.env_args | settings.eval_env_args
    settings = replace(settings, env_args=arguments, **task.spaces.reading)
    held_out = Task(task.source.env, settings, like=task.spaces)
    if not held_out.spaces.matches(task.spaces):
        held_out.close()
        raise InputError(
            "eval_env_args changes the observations or the actions, so the network would not fit. "
            "Keep the spaces of training."
        )
    return held_out
