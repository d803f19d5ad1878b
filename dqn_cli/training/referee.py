"""Evaluate the agent during training, and keep its best policy."""

import contextlib
import logging
import statistics
from collections.abc import Callable
from typing import Any

import msgspec

from dqn_cli.agent.agent import Agent
from dqn_cli.envs.episodes import Episode, Episodes
from dqn_cli.envs.group import Group
from dqn_cli.envs.observations import Fields
from dqn_cli.envs.seeds import Purpose, episode_seed
from dqn_cli.envs.task import Task
from dqn_cli.errors import InputError
from dqn_cli.evaluate import mean_infos, play
from dqn_cli.settings import Settings
from dqn_cli.storage.checkpoint import About, Checkpoint
from dqn_cli.training.judge import FIRST_ROUND, Judge, next_evaluation

log = logging.getLogger(__name__)


def episode_metrics(prefix: str, episodes: list[Episode], return_name: str) -> dict[str, float]:
    if not episodes:
        return {}
    infos = {f"{prefix}/info/{name}": value for name, value in mean_infos(episodes).items()}
    return infos | {
        f"{prefix}/{return_name}": statistics.fmean(e.total_reward for e in episodes),
        f"{prefix}/episode_length": statistics.fmean(e.length for e in episodes),
    }


def _held_out(task: Task, settings: Settings) -> Task:
    """The task with the evaluation's own arguments, which may change its step limit too."""
    arguments = settings.env_args | settings.eval_env_args
    held_out = Task(task.source.env, msgspec.structs.replace(settings, env_args=arguments))
    if not held_out.spaces.matches(task.spaces):
        held_out.close()
        raise InputError(
            "eval_env_args changes the observations or the actions, so the network would not fit. "
            "Keep the spaces of training."
        )
    return held_out


class Referee:
    def __init__(self, task: Task, agent: Agent, episodes: Episodes, settings: Settings) -> None:
        self._task, self._agent, self._episodes, self._settings = task, agent, episodes, settings
        self.goal = task.threshold if settings.until_return is None else settings.until_return
        self.judge = Judge(due=next_evaluation(0, settings))
        self.best: Checkpoint | None = None
        self._said: set[str] = set()
        self._group: Group | None = None
        self._step_cap = task.step_cap
        if settings.eval_every == 0 or settings.one_instance:
            return
        # Atari's lanes all step whether they are needed or not.
        lanes = FIRST_ROUND if task.atari else task.evaluation_lanes(settings.n_envs)
        if settings.eval_env_args:
            with contextlib.closing(_held_out(task, settings)) as held_out:
                self._group, self._step_cap = held_out.open(lanes), held_out.step_cap
        else:
            self._group = task.open(lanes)

    def current(self) -> Checkpoint:
        about = About(self._settings, self._task.spaces, self._agent.steps, **self._agent.q.state())
        return Checkpoint(self._agent.learner.policy_weights(), about)

    def evaluate(self, check_signals: Callable[[], None], final: bool = False) -> dict[str, float]:
        """Try the current policy, and return the metrics. If this raises, nothing has changed."""
        agent, s, step_cap = self._agent, self._settings, self._step_cap
        policy, network = self.current(), agent.learner.policy_network

        def choose(stacks: Fields) -> list[int]:
            check_signals()
            return agent.q.greedy(network, stacks)

        def play_numbered(numbers: range) -> list[Episode]:
            seeds = [episode_seed(s.seed, Purpose.VALIDATION, number) for number in numbers]
            return play(choose, self._group or self._episodes.group, seeds, s.frame_stack, step_cap)

        def play_best(numbers: range) -> list[Episode]:
            agent.q.engine.load(network, (self.best or policy).weights)
            try:
                return play_numbered(numbers)
            finally:
                agent.q.engine.load(network, policy.weights)

        played, is_best = self.judge.try_policy(
            play_numbered, play_best, agent.steps, self.goal, s, final
        )
        if is_best:
            self.best = policy
        if self._group is None and not final:  # it was the training environment that played
            if lost := self._episodes.bring_back():
                agent.abandon(lost, self._episodes.observations)
            self._episodes.send(agent.actions)
        metrics = episode_metrics("eval", played, "return") | {"eval/episodes": len(played)}
        if capped := sum(episode.capped for episode in played):
            metrics["eval/capped"] = capped
            self._say_once(
                "capped",
                f"Evaluation cut {capped} of {len(played)} episodes at {step_cap:,} steps "
                "(--eval-max-steps).",
            )
        if (name := s.best_by.removeprefix("-")) != "return" and f"eval/info/{name}" not in metrics:
            self._say_once(
                "best_by",
                f"No episode's last info had the number {name!r}, so --best-by counts it as 0.",
            )
        return metrics

    def state(self) -> dict[str, Any]:
        best = self.best and {
            "weights": self.best.weights,
            "about": msgspec.to_builtins(self.best.about),
        }
        return {"judge": msgspec.to_builtins(self.judge), "best": best, "goal": self.goal}

    def restore(self, state: dict[str, Any]) -> None:
        self.judge = msgspec.convert(state["judge"], Judge)
        self.judge.solved &= state["goal"] == self.goal
        if best := state["best"]:
            about = msgspec.convert(best["about"], About)
            self.best = Checkpoint(
                best["weights"], msgspec.structs.replace(about, settings=self._settings)
            )

    def close(self) -> None:
        if self._group:
            self._group.close()

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning(message)
