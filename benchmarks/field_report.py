"""Write the saved results of the field tasks into docs/benchmarks.md and its chart."""

import statistics

from benchmarks import plot, process
from benchmarks.blocks import fill, table
from benchmarks.field_tasks import HOME_MADE, MEMORY, SEARCH, TASKS, TUNED_ON
from benchmarks.results import Results, load

# The file and the part that hold each side's results.
PLACES = {"yardsticks": ("ours", "yardsticks"), "ours": ("ours", "field"), "ppo": ("ppo", "field")}


def write() -> None:
    results = load()
    summaries = [summary(results, name) for name in HOME_MADE]
    header = ["task", "what it brings", "random", "the owner's rule", "SB3 PPO", "dqn"]
    page = process.ROOT / "docs" / "benchmarks.md"
    fill(page, "field-returns", table(header, summaries))
    bars = {row[0]: shares(results, name) for row, name in zip(summaries, HOME_MADE, strict=True)}
    plot.field(bars, page.with_name("images") / "field.png")
    header = ["task", "dqn's seeds", "its last policy", "its steps", "PPO's seeds", "its steps"]
    rows = [details(results, name) for name in HOME_MADE]
    fill(page, "field", f"{table(header, rows)}\n\n{constants(results)}")
    for block, tasks, peer in ("memory", MEMORY, "RecurrentPPO"), ("search", SEARCH, "PPO"):
        header = ["task", "what it brings", "seconds", "random", peer, "its steps"]
        header += ["dqn", "its seeds", "its steps"]
        fill(page, block, table(header, [timed(results, name) for name in tasks]))


def summary(results: Results, name: str) -> list[str]:
    columns = (
        ("yardsticks", "random"),
        ("yardsticks", "rule"),
        ("ppo", "return"),
        ("ours", "return"),
    )
    scores = [_typical(results, name, side, key) for side, key in columns]
    return [name + " †" * (name not in TUNED_ON), TASKS[name].about, *scores]


def shares(results: Results, name: str) -> dict[str, float]:
    """How far each side gets from random play, which is 0, towards the rule, which is 1."""
    usual = TASKS[name].summarise
    random, rule = (usual(_values(results, name, "yardsticks", key)) for key in ("random", "rule"))
    returns = {side: usual(_values(results, name, side, "return")) for side in ("ppo", "ours")}
    return {side: (value - random) / (rule - random) for side, value in returns.items()}


def details(results: Results, name: str) -> list[str]:
    ours, ppo = (
        [_range(results, name, s), _typical(results, name, s, "steps")] for s in ("ours", "ppo")
    )
    return [name, ours[0], _typical(results, name, "ours", "last"), ours[1], *ppo]


def timed(results: Results, name: str) -> list[str]:
    """All about a task that has a time limit of its own."""
    task = TASKS[name]
    _, _, random, _, ppo, ours = summary(results, name)
    _, seeds, _, steps, _, ppo_steps = details(results, name)
    return [name, task.about, str(task.seconds), random, ppo, ppo_steps, ours, seeds, steps]


def constants(results: Results) -> str:
    sentences = []
    for name in TASKS:
        if runs := _values(results, name, "yardsticks", "constant"):
            best = max(map(statistics.fmean, zip(*runs, strict=True)))
            sentences.append(f"On {name}, the best constant action scores {_shown(best)}.")
    return " ".join(sentences)


def _values(results: Results, name: str, side: str, key: str) -> list:
    file, part = PLACES[side]
    runs = results[file].get(part, {}).get(name, {}).get("runs", [])
    return [run[key] for run in runs if key in run]


def _typical(results: Results, name: str, side: str, key: str) -> str:
    values = _values(results, name, side, key)
    return _shown(TASKS[name].summarise(values)) if values else "–"


def _range(results: Results, name: str, side: str) -> str:
    values = _values(results, name, side, "return")
    return f"{_shown(min(values))} to {_shown(max(values))}" if values else "–"


def _shown(value: float) -> str:
    digits = 2 if abs(value) < 10 else 1 if abs(value) < 1000 else 0
    return f"{value:z,.{digits}f}".replace("-", "−")
