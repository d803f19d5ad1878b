"""The words with which a run ends."""

from typing import TYPE_CHECKING

from dqn_cli.display import number, several

if TYPE_CHECKING:
    from dqn_cli.inference.yardsticks import Yardstick
    from dqn_cli.training.reports import Result

ENDINGS = {
    "solved": "Solved",
    "steps": "Finished",
    "time": "Reached the time limit",
    "plateau": "Stopped improving",
    "cap": "Reached the step cap",
    "on_progress": "Stopped by on_progress",
}
PLAYERS = {"random": "at random", "baseline": "for your rule"}


def headline(result: "Result") -> str:
    return f"{ENDINGS[result.stopped_by]} after {result.steps:,} steps and {result.seconds:,.1f} s."


def scores(result: "Result") -> list[str]:
    if result.logged_return is not None:
        return _estimate(result, result.logged_return)
    if result.best_return is None or not result.best_ci95:
        return []
    others = [
        f"{with_margin(other.mean, other.ci95)} {PLAYERS[name]}"
        for name, other in result.yardsticks.items()
    ]
    against = f", against {' and '.join(others)}" * bool(others)
    sentences = [
        f"The best policy, from step {result.best_steps:,}, returned "
        f"{number(result.best_return)}{against}.",
        "Its 95% interval is {} to {}, ".format(*map(number, result.best_ci95))
        + f"over {result.best_episodes:,} new episodes.",
    ]
    if result.solved and result.hidden_disasters:  # otherwise the advice says so
        disasters = several(result.hidden_disasters, "rare disaster")
        sentences.append(f"The interval's lower end allows for {disasters} that training met.")
    if rule := result.yardsticks.get("baseline"):
        sentences.append(against_rule(rule, result.best_episodes))
    if result.goal is not None:
        unsolved = "not proven" if result.best_return >= result.goal else "not reached"
        sentences.append(
            f"The goal of {result.goal:g} is {'reached' if result.solved else unsolved}."
        )
    return sentences


def _estimate(result: "Result", logged: float) -> list[str]:
    best = f"The best policy, from step {result.best_steps:,},"
    if result.estimated_return is None:
        return [f"{best} has not been measured. The logged episodes returned {number(logged)}."]
    return [
        f"{best} is estimated to return {number(result.estimated_return)}, against "
        f"{number(logged)} in the logged episodes.",
        "That is an estimate from the log, and may be far off. Measure it with dqn eval.",
    ]


def against_rule(rule: "Yardstick", episodes: int) -> str:
    which = "the same episodes" if rule.episodes == episodes else f"the first {rule.episodes:,}"
    which = which if rule.same_episodes else f"{rule.episodes:,} episodes each"
    low, high = rule.lead_ci95 or (0, 0)
    if low <= 0 <= high:
        lead = with_margin(rule.lead, rule.lead_ci95)
        return f"On {which}, it is not clearly better or worse than your rule: {lead}."
    lead = with_margin(abs(rule.lead), rule.lead_ci95)
    return f"On {which}, it {'beats' if low > 0 else 'falls short of'} your rule by {lead}."


def with_margin(mean: float, ci95: list[float] | None) -> str:
    margin = float(f"{(ci95[1] - ci95[0]) / 2:.2g}") if ci95 else 0
    is_rounding = margin <= 1e-9 * abs(mean)
    return number(mean) + f" ± {number(margin)}" * (not is_rounding)
