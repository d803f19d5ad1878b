"""Ground truth for a task that publishes its transition table, and a policy measured against it."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from dqn_cli.envs.group import closing_env
from dqn_cli.envs.source import EnvLike
from dqn_cli.envs.task import Task
from dqn_cli.errors import InputError
from dqn_cli.exact import bellman, grid
from dqn_cli.exact.table import Table
from dqn_cli.inference.evaluation import open_task
from dqn_cli.inference.policy import Policy, load
from dqn_cli.settings import Settings


@dataclasses.dataclass(frozen=True)
class Mistake:
    state: int
    action: int
    best_action: int
    cost: float | None  # V*(s) − Q*(s, action)
    visits: float  # in an average episode


@dataclasses.dataclass(frozen=True)
class Solution:
    """Returns are undiscounted, within `step_limit`. Values are discounted, with no limit.

    Lists go by state, then by action. None stands for an illegal action or an infinite value.
    """

    states: int  # those in which some policy gets to act
    step_limit: int
    gamma: float
    optimal_return: float
    optimal_value: float | None
    optimal_v: list[float | None]
    optimal_q: list[list[float | None]]
    map: list[str] | None
    policy_return: float | None = None
    policy_value: float | None = None
    policy_v: list[float | None] | None = None
    policy_q: list[list[float | None]] | None = None
    unfinished: float | None = None  # the chance that an episode is cut at the step limit
    q_error: float | None = None  # mean |Q − Q*| over the legal actions of those states
    max_q_error: float | None = None
    wrong_states: list[Mistake] | None = None  # the costliest first


def solve(
    env: EnvLike | None = None,
    checkpoint: str | Path | Policy | None = None,
    *,
    gamma: float | None = None,
    epsilon: float | None = None,
    env_args: dict[str, Any] | None = None,
    max_steps: int | None = None,
) -> Solution:
    """Solve a task, and evaluate a checkpoint's policy, or with only `epsilon` the optimal one."""
    for name, fraction in {"gamma": gamma, "epsilon": epsilon}.items():
        if fraction is not None and not 0 <= fraction <= 1:
            raise InputError(f"{name} must be from 0 to 1.")
    policy = load(checkpoint) if isinstance(checkpoint, str | Path) else checkpoint
    if gamma is None:
        gamma = (policy.settings if policy else Settings()).gamma
    task = _describe(env, policy, env_args)
    steps = max_steps or task.step_cap
    steps = min(steps, task.step_limit or steps)
    with closing_env(task.source.make()) as single:
        table = Table(single, task.spaces)
    mdp = table.mdp()
    reachable = mdp.reachable()
    values, best = bellman.optimal_values(mdp, gamma)
    q = mdp.backup(values, gamma)

    found: dict[str, Any] = {}
    chosen = best
    if policy:
        predicted = _predictions(policy, table)
        chosen = np.where(mdp.legal, predicted, -np.inf).argmax(axis=1)
        found |= _q_errors(predicted, policy.settings, table)
    chosen_q = q[np.arange(len(q)), chosen]
    wrong = reachable & mdp.beats(values, chosen_q)
    if policy or epsilon is not None:
        behaviour = mdp.epsilon_greedy(chosen, epsilon or 0.0)
        visits, unfinished = bellman.visits(mdp, behaviour, steps)
        own = bellman.policy_values(mdp, behaviour, gamma)
        found |= {
            "policy_return": float(visits @ mdp.under(behaviour)[1]),
            "policy_value": _at_start(mdp, own),
            "policy_v": _finite(own),
            "policy_q": _finite(mdp.backup(own, gamma)),
            "unfinished": unfinished,
        }
    if policy:
        mistakes = [
            Mistake(
                table.states[s],
                table.actions[chosen[s]],
                table.actions[best[s]],
                _finite(values[s] - chosen_q[s]),
                float(visits[s]),
            )
            for s in np.flatnonzero(wrong)
        ]
        found["wrong_states"] = sorted(mistakes, key=_harm, reverse=True)
    return Solution(
        int(reachable.sum()),
        steps,
        gamma,
        bellman.optimal_return(mdp, steps),
        _at_start(mdp, values),
        _finite(values),
        _finite(q),
        grid.draw(single, table, chosen, reachable, wrong),
        **found,
    )


def _describe(env: EnvLike | None, policy: Policy | None, env_args: dict[str, Any] | None) -> Task:
    if policy and (policy.settings.frame_stack > 1 or policy.settings.memory):
        raise InputError(
            "With a frame stack or memory, a policy has no one action per state. Use dqn eval."
        )
    if policy:
        task = open_task(policy, env, env_args)
    elif env is not None:
        # With `discretize`, a continuous task gets the table's refusal, and not training's.
        task = Task(env, Settings(env_args=env_args or {}, discretize=2, read_observations="plain"))
    else:
        raise InputError("Name a task, such as --env FrozenLake-v1, or give a --checkpoint.")
    task.close()
    return task


def _predictions(policy: Policy, table: Table) -> np.ndarray:
    return policy.new_actor().q_values(policy.spaces.observations.encode(table.states))


def _q_errors(predicted: np.ndarray, settings: Settings, table: Table) -> dict[str, Any]:
    """Against what the network was trained to predict: with its own discount and clipping."""
    mdp = table.mdp(settings.clip_rewards)
    truth = mdp.backup(bellman.optimal_values(mdp, settings.gamma)[0], settings.gamma)
    errors = abs(predicted - truth)[mdp.legal & mdp.reachable()[:, None]]
    return {"q_error": _finite(errors.mean()), "max_q_error": _finite(errors.max())}


def _harm(mistake: Mistake) -> tuple[float, float]:
    cost = np.inf if mistake.cost is None else mistake.cost
    return mistake.visits and cost * mistake.visits, cost


def _at_start(mdp: bellman.Mdp, values: np.ndarray) -> float | None:
    starts = mdp.start > 0
    return float(mdp.start[starts] @ values[starts]) if np.isfinite(values[starts]).all() else None


def _finite(values: np.ndarray) -> Any:
    """Plain numbers for JSON, which has no infinity."""
    return np.where(np.isfinite(values), values, np.array(None)).tolist()
