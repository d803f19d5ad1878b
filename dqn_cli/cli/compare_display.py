"""Show a comparison: for each environment, a table of its groups and a table of their contests."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dqn_cli.cli.output import is_terminal, printable, say
from dqn_cli.display import number
from dqn_cli.experiments.compare import FEWEST_TO_TELL, Comparison, Contest, Summary

MEASURES = {"return": "higher return", "steps": "fewer steps"}


def show(comparison: Comparison) -> None:
    console = Console(stderr=True, width=None if is_terminal() else 200)
    labels = dict.fromkeys(group.label for group in comparison.groups)
    numbers = {label: f"#{place}" for place, label in enumerate(labels, 1)}
    envs = [group.env for group in comparison.groups] + [c.env for c in comparison.contests]
    for env in dict.fromkeys(envs):
        groups = [group for group in comparison.groups if group.env == env]
        goals = sorted({group.threshold for group in groups if group.threshold is not None})
        about = f": {comparison.score} return" * bool(groups)
        about += f", and median steps and time to {' or '.join(map(number, goals))}" * bool(goals)
        say(f"\n{env}{about}", bold=True)
        if groups:
            header = ["", "settings", "seeds", "IQM", "95% interval"]
            header += ["reached", "steps", "time"] * bool(goals)
            rows = [[numbers[group.label], *_group_cells(group)] for group in groups]
            console.print(_table(header, rows))
        if contests := [contest for contest in comparison.contests if contest.env == env]:
            header = ["", "", "probability", "95% interval", "p", "verdict"]
            console.line(bool(groups))
            console.print(_table(header, [_contest_cells(c, numbers) for c in contests]))
    if (fewest := min(len(group.runs) for group in comparison.groups)) < FEWEST_TO_TELL:
        say(
            f"\nToo few seeds to tell: a group has {fewest}. Use at least {FEWEST_TO_TELL}, "
            "and better 10: dqn sweep --seeds 10",
            fg="yellow",
        )
    if comparison.plot:
        say(f"\nWrote {comparison.plot}")


def _table(header: list[str], rows: list[list[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        words = column < 2 or title == "verdict"
        table.add_column(
            title, justify="left" if words else "right", overflow="fold", no_wrap=column != 1
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row[: len(header)]))
    return table


def _group_cells(group: Summary) -> list[str]:
    seeds, steps, seconds = len(group.runs), group.steps_to_threshold, group.seconds_to_threshold
    return [
        group.label,
        str(seeds),
        number(group.iqm),
        " to ".join(map(number, group.ci95)) if group.ci95 else "–",
        "–" if group.threshold is None else f"{group.reached}/{seeds}",
        "–" if steps is None else f"{steps:,.0f}",
        "–" if seconds is None else f"{seconds:,.1f} s",
    ]


def _contest_cells(contest: Contest, numbers: dict[str, str]) -> list[str]:
    first, second = numbers[contest.first], numbers[contest.second]
    verdicts = {"better": f"{first} is better", "worse": f"{second} is better"}
    return [
        f"{first} against {second}",
        MEASURES[contest.measure],
        f"{contest.probability:.0%}",
        "{:.0%} to {:.0%}".format(*contest.ci95) if contest.ci95 else "–",
        f"{contest.p_value:.3f}",
        verdicts.get(contest.verdict, contest.verdict),
    ]
