"""Measure a policy on new episodes."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.seeds import Purpose, episode_seed, seeded_globals
from dqn_cli.envs.source import EnvLike
from dqn_cli.envs.task import Task
from dqn_cli.errors import BadStep, InputError, RunError
from dqn_cli.inference.policy import Policy, load
from dqn_cli.inference.rollout import play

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
        policy.settings, env_args=source.arguments, **policy.spaces.reading, **changes
    )
    task = Task(source.env, settings, like=policy.spaces)
    if not task.spaces.matches(policy.spaces):
        task.close()
        raise InputError(
            f"This environment's observations or actions differ from those of "
            f"{policy.settings.env}, on which the checkpoint was trained. "
            "Check --env and --env-arg."
        )
    return task


def evaluate(
    checkpoint: str | Path | Policy,
    env: EnvLike | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    env_args: dict[str, Any] | None = None,
    max_steps: int | None = None,
    n_envs: int | None = None,
) -> Evaluation:
    """Play greedy episodes on seeds that training never uses. `n_envs` changes only the speed."""
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be from 1 to {MAX_EPISODES:,}.")
    for name, value in ("max_steps", max_steps), ("n_envs", n_envs):
        if value is not None and value < 1:
            raise InputError(f"{name} must be 1 or more.")
    policy = checkpoint if isinstance(checkpoint, Policy) else load(checkpoint)
    settings = policy.settings
    seeds = [episode_seed(seed, Purpose.EVALUATION, number) for number in range(episodes)]
    changes = {"seed": seed, "eval_max_steps": max_steps or settings.eval_max_steps}
    with (
        seeded_globals(seeds[0]),
        contextlib.closing(open_task(policy, env, env_args, **changes)) as task,
    ):
        task.warn_of_normaliser()
        alone = settings.one_instance or not task.opens_twice()
        copies = 1 if alone else min(n_envs or task.evaluation_copies(settings.n_envs), episodes)
        try:
            with contextlib.closing(task.open(copies, local=alone)) as group:
                played = play(policy.new_actor(task.spaces), group, seeds, task.step_cap)
        except BadStep as error:
            raise RunError(f"In evaluation, {error}.") from None
    return Evaluation.of(played, task.step_cap, task.threshold.value)
