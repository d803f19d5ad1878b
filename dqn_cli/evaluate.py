"""Play greedy episodes, each from a seed of its own, and sum them up."""

import contextlib
import dataclasses
import math
import operator
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from dqn_cli.envs import frames
from dqn_cli.envs.episodes import Episode
from dqn_cli.envs.group import Group
from dqn_cli.envs.observations import Fields
from dqn_cli.envs.seeds import Purpose, episode_seed, seeded_globals
from dqn_cli.envs.source import EnvLike
from dqn_cli.envs.task import Task
from dqn_cli.errors import BadStep, InputError, RunError
from dqn_cli.policy import Policy, load

MAX_EPISODES = 10_000_000


def play(
    choose: Callable[[Fields], list[int]],
    group: Group,
    seeds: Sequence[int],
    depth: int,
    step_cap: int,
    deadline: float = math.inf,
) -> list[Episode]:
    """One episode per seed, in their order, so that short episodes are not favoured.

    At the `deadline`, on the monotonic clock, the list ends before the first that is unfinished.
    """
    episodes: dict[int, Episode] = {}
    playing = list(range(min(group.size, len(seeds))))  # by row: the episode's number
    lanes, started = playing.copy(), len(playing)
    stacks = frames.start(group.reset(lanes, list(seeds[:started])), depth)
    returns, began, clock = [0.0] * started, [0] * started, 0
    while lanes and time.monotonic() < deadline:
        group.send(lanes, choose(stacks))
        outcome = group.receive()
        stacks = frames.push(stacks, outcome.observations)
        returns = [*map(operator.add, returns, outcome.rewards)]
        clock += 1
        if not outcome.endings and clock - min(began) < step_cap:
            continue
        over = [
            row
            for row, start in enumerate(began)
            if row in outcome.endings or clock - start >= step_cap
        ]
        for row in over:
            info = outcome.endings.get(row)
            cut = info is None or (group.truncation_cuts and not outcome.terminated[row])
            episodes[playing[row]] = Episode(returns[row], clock - began[row], info or {}, cut)
        again, done = over[: len(seeds) - started], over[len(seeds) - started :]
        if again:
            first = group.reset(
                [lanes[row] for row in again], list(seeds[started : started + len(again)])
            )
            stacks = frames.restart(stacks, again, first)
        for row in again:
            playing[row], returns[row], began[row] = started, 0.0, clock
            started += 1
        if done:
            rows = [row for row in range(len(lanes)) if row not in done]
            stacks = {name: values[rows] for name, values in stacks.items()}
            lanes, playing, began = (
                [column[row] for row in rows] for column in (lanes, playing, began)
            )
            returns = [returns[row] for row in rows]
    return [episodes[number] for number in range(min(playing, default=len(seeds)))]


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
    task = Task(source.env, replace(policy.settings, env_args=source.arguments, **changes))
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
        lanes = 1 if alone else min(n_envs or task.evaluation_lanes(settings.n_envs), episodes)
        try:
            with contextlib.closing(task.open(lanes, local=alone)) as group:
                played = play(policy.greedy, group, seeds, settings.frame_stack, task.step_cap)
        except BadStep as error:
            raise RunError(f"In evaluation, {error}.") from None
    return Evaluation.of(played, task.step_cap, task.threshold.value)
