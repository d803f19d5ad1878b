"""What dqn eval shows: episodes as they are played, and their summary."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dqn_cli.cli.output import is_terminal, printable, say, say_wrapped
from dqn_cli.display import closing, number, several
from dqn_cli.inference.evaluation import Evaluation

if TYPE_CHECKING:
    from dqn_cli.video.episode import Moment


def show(moments: Iterator["Moment"]) -> None:
    """In a terminal each picture replaces the last. Of its escape codes, only colours are kept."""
    from rich.console import Console, Group
    from rich.live import Live
    from rich.text import Text

    live = Live(console=Console(stderr=True), auto_refresh=False)
    try:
        for picture, step, total_reward, q_values in moments:
            caption = f"step {step:,}, return {number(total_reward)}"
            if picture is not None:
                text = Text.from_ansi(picture.rstrip("\n"), no_wrap=True)
                text.plain = printable(text.plain)
                if is_terminal():
                    live.start()
                    live.update(Group(text, Text(caption, "dim")), refresh=True)
                else:
                    say(f"{text.plain}\n{caption}\n")
            elif q_values is None:
                say(f"The episode ended at {caption}.")
    finally:
        live.stop()


def sum_up(result: Evaluation) -> None:
    count, lowest, highest = len(result.returns), min(result.returns), max(result.returns)
    say(f"Mean return {result.mean:,.5g} over {several(count, 'episode')}", bold=True)
    goal, rule = result.threshold, result.baseline
    lines = {
        "95% interval": result.ci95 and "{:,.5g} to {:,.5g}".format(*result.ci95),
        "spread": f"std {result.std:,.3g}, from {lowest:,.5g} to {highest:,.5g}",
        "mean length": f"{result.mean_length:,.1f} steps",
        "threshold": goal is not None and f"{goal:g}, {'not ' * (result.mean < goal)}reached",
        "your rule": rule and closing.with_margin(rule.mean, rule.ci95),
        "cut short": result.capped
        and f"{result.capped:,} of {count:,}, at {result.step_cap:,} steps (--max-steps)",
    }
    for label, text in [
        *lines.items(),
        *((name, f"{value:,.4g}") for name, value in result.info.items()),
    ]:
        if text:
            say(f"  {label:<13} {text}")
    if rule:
        say_wrapped(closing.against_rule(rule, count))
