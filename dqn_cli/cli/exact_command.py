"""dqn exact"""

from typing import TYPE_CHECKING, Annotated

import typer

from dqn_cli.cli.options import MAX_STEPS_HELP, EnvArgOption, JsonFlag, count_option
from dqn_cli.cli.output import say
from dqn_cli.settings import notation

if TYPE_CHECKING:
    from dqn_cli.exact import Mistake, Solution

SHOWN_MISTAKES = 8


def exact(
    env: Annotated[
        str | None,
        typer.Option(
            "--env", metavar="ENV", help="A task with a transition table. Unset: the checkpoint's."
        ),
    ] = None,
    env_arg: EnvArgOption = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(metavar="FILE_OR_RUN", help="A policy to hold against the optimum."),
    ] = None,
    gamma: Annotated[
        float | None,
        typer.Option(
            metavar="X", help="The discount of V and Q. Unset: the checkpoint's, or 0.99."
        ),
    ] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(
            metavar="X",
            help="Evaluate the policy, or else the optimal one, made epsilon-greedy. 1: uniform.",
        ),
    ] = None,
    max_steps: Annotated[int | None, count_option(MAX_STEPS_HELP, 10**6)] = None,
    as_json: JsonFlag = False,
) -> "Solution":
    """Solve the Bellman equations of a tabular task, and show how far a checkpoint falls short."""
    from dqn_cli.exact import solve

    env_args = notation.parse_pairs(env_arg or [])
    found = solve(
        env, checkpoint, gamma=gamma, epsilon=epsilon, env_args=env_args, max_steps=max_steps
    )
    say(f"Optimal return {found.optimal_return:,.5g} within {found.step_limit:,} steps", bold=True)
    say(f"  value at start  {_number(found.optimal_value)} with γ = {found.gamma:g}")
    if found.policy_return is not None:
        manner = "uniform" if epsilon == 1 else f"ε = {epsilon:g}" if epsilon else "greedy"
        say(f"Policy's return {found.policy_return:,.5g} ({manner})", bold=True)
        say(f"  value at start  {_number(found.policy_value)}")
        say(f"  cut short       {found.unfinished:.1%} of episodes")
    if found.wrong_states is not None:
        say(f"  error in Q      mean {_number(found.q_error)}, max {_number(found.max_q_error)}")
        say(f"  acts wrongly    in {len(found.wrong_states):,} of {found.states:,} states")
        _list(found.wrong_states)
    if found.map:
        say("\nGreedy actions, [wrong] ones in brackets" if checkpoint else "\nOptimal actions")
        say("\n".join(f" {row}".rstrip() for row in found.map))
    return found


def _list(mistakes: list["Mistake"]) -> None:
    row = "  {:>7} {:>7} {:>7} {:>11} {:>17}".format
    if mistakes:
        say("\n" + row("state", "action", "best", "value lost", "visits an episode"))
    for m in mistakes[:SHOWN_MISTAKES]:
        say(row(m.state, m.action, m.best_action, _number(m.cost), f"{m.visits:,.3f}"))
    if len(mistakes) > SHOWN_MISTAKES:
        say(f"  and {len(mistakes) - SHOWN_MISTAKES:,} more, which --json lists")


def _number(value: float | None) -> str:
    return "unbounded" if value is None else f"{value:,.5g}"
