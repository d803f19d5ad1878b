"""Measure a policy on new episodes."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from msgspec.structs import replace

from dqn_cli.datasets import store
from dqn_cli.datasets.recorder import recording
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.group import EnvGroup, LocalGroup, closing_env
from dqn_cli.envs.rules import Rule, RuleLike, function_of
from dqn_cli.envs.seeds import Purpose, episode_seed, seeded_globals
from dqn_cli.envs.source import EnvLike
from dqn_cli.envs.task import Task
from dqn_cli.errors import BadStep, InputError, RunError
from dqn_cli.inference.policy import Policy, load
from dqn_cli.inference.rollout import play
from dqn_cli.inference.yardsticks import Yardstick, play_yardstick
from dqn_cli.settings import Settings
from dqn_cli.usercode import Name

MAX_EPISODES = 10_000_000


def mean_infos(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each number of the last infos, averaged over the episodes that have it."""
    columns: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.info.items():
            columns.setdefault(name, []).append(value)
    return {name: statistics.fmean(values) for name, values in columns.items()}


@dataclasses.dataclass(frozen=True)
class Evaluation:
    mean: float
    std: float
    ci95: tuple[float, float] | None  # of the mean, by Student's t; None for one episode
    returns: list[float]
    mean_length: float
    capped: int  # episodes that we cut at `step_cap`
    step_cap: int
    info: dict[str, float]
    threshold: float | None
    baseline_return: float | None = None
    baseline: Yardstick | None = None

    @classmethod
    def of(
        cls, episodes: Sequence[Episode], step_cap: int, threshold: float | None
    ) -> "Evaluation":
        from scipy.special import stdtrit

        returns = [episode.total_reward for episode in episodes]
        count, mean = len(returns), statistics.fmean(returns)
        std = float(np.std(returns, ddof=1)) if count > 1 else 0.0
        margin = float(stdtrit(count - 1, 0.975)) * std / math.sqrt(count)
        return cls(
            mean,
            std,
            (mean - margin, mean + margin) if count > 1 else None,
            returns,
            statistics.fmean(episode.length for episode in episodes),
            sum(episode.capped for episode in episodes),
            step_cap,
            mean_infos(episodes),
            threshold,
        )


def open_task(
    policy: Policy, env: EnvLike | None, env_args: dict[str, Any] | None, **changes: Any
) -> Task:
    """The environment to try a policy on, checked to have the spaces that it was trained on."""
    source = policy.source(env, env_args)
    settings = replace(
        policy.settings,
        env_args=source.arguments,
        batched=False,
        **policy.spaces.reading,
        **changes,
    )
    task = Task(source.env, settings, like=policy.spaces)
    seen, items = policy.spaces.observations, policy.spaces.items
    if not settings.env and seen.can_read(task.spaces.observations):  # a log's bounds are guesses
        task.spaces = replace(task.spaces, observations=seen, items=items)
    if not task.spaces.matches(policy.spaces):
        task.close()
        raise InputError(
            f"This environment's observations or actions differ from those of "
            f"{policy.settings.env or policy.settings.data}, on which the checkpoint was trained. "
            "Check --env and --env-arg."
        )
    return task


def evaluate(
    checkpoint: str | Path | Policy | Callable[[Any, Any], Any] | None,
    env: EnvLike | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_args: dict[str, Any] | None = None,
    max_steps: int | None = None,
    n_envs: int | None = None,
    baseline: RuleLike | None = None,
    save_episodes: str | None = None,
) -> Evaluation:
    """Play greedy episodes on seeds that training never uses.

    A rule, `function(observation, env)`, may be the `baseline` or take the checkpoint's place. With
    no checkpoint, the baseline plays alone. `save_episodes` is the id of a new Minari data set.
    """
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES:,}.")
    for name, value in ("max_steps", max_steps), ("n_envs", n_envs):
        if value is not None and value < 1:
            raise InputError(f"{name} must be 1 or more.")
    if baseline:
        function_of(baseline)
    if save_episodes is not None:
        store.refuse_id(save_episodes)
    player: Any = load(checkpoint) if isinstance(checkpoint, str | Path) else checkpoint
    if player is None:
        player, baseline = baseline, None
    settings = player.settings if isinstance(player, Policy) else Settings()
    seeds = [episode_seed(seed, Purpose.EVALUATION, number) for number in range(episodes)]
    changes = {"seed": seed, "eval_max_steps": max_steps or settings.eval_max_steps}
    opener: Callable[..., Task] = open_task if isinstance(player, Policy) else _open_for_rule
    with (
        seeded_globals(seeds[0]),
        contextlib.closing(opener(player, env, env_args, **changes)) as task,
    ):
        task.warn_of_normaliser()
        try:
            with contextlib.ExitStack() as stack:
                if save_episodes:
                    env = stack.enter_context(closing_env(_single(task)))
                    with recording(env, task, save_episodes, _name_of(player)) as recorded:
                        played = _play(player, task, LocalGroup([recorded], task.spaces), seeds)
                    group: EnvGroup = LocalGroup([env], task.spaces)
                else:
                    group = _open(task, settings, n_envs, episodes)
                    stack.callback(group.close)
                    played = _play(player, task, group, seeds)
                by_rule = _play(baseline, task, group, seeds) if baseline else []
        except BadStep as error:
            raise RunError(f"In evaluation, {error}.") from None
    result = Evaluation.of(played, task.step_cap, task.threshold.value)
    if not by_rule:
        return result
    returns = [episode.total_reward for episode in by_rule]
    rule = Yardstick.of(returns, result.returns, same=not task.is_batched)
    return dataclasses.replace(result, baseline_return=rule.mean, baseline=rule)


def _open(task: Task, settings: Settings, n_envs: int | None, episodes: int) -> EnvGroup:
    alone = settings.one_instance or not task.opens_twice()
    usual = task.evaluation_copies(settings.n_envs)
    copies = min(n_envs or usual, episodes) if task.is_batched or not alone else 1
    return task.open(copies, local=alone)


def _single(task: Task) -> gym.Env:
    if task.is_batched:
        raise InputError("A batched environment's episodes cannot be saved. Name a single one.")
    return task.take_one()


def _name_of(player: Policy | RuleLike) -> str:
    return "dqn" if isinstance(player, Policy) else Name.of(player).label


def _open_for_rule(
    rule: RuleLike, env: EnvLike | None, env_args: dict[str, Any] | None, **changes: Any
) -> Task:
    function_of(rule)
    if env is None:
        raise InputError("A rule does not say where it is to play. Name an environment with --env.")
    # No network reads these spaces, and a rule may choose continuous actions.
    plain: Any = {"read_observations": "plain", "discretize": 2}
    return Task(env, Settings(env_args=env_args or {}, **plain, **changes))


def _play(
    player: Policy | RuleLike, task: Task, group: EnvGroup, seeds: list[int]
) -> list[Episode]:
    if isinstance(player, Policy):
        return play(player.new_actor(task.spaces), group, seeds, task.step_cap)
    with seeded_globals(seeds[0]):
        rule = Rule(player, task.source)
        return play_yardstick(rule, task.spaces.actions, group, seeds, task.step_cap)
