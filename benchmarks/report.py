"""Write the saved results into docs/benchmarks.md."""

import sys
from statistics import geometric_mean, median

from benchmarks import plot, summary
from benchmarks.blocks import fill, table
from benchmarks.process import ROOT
from benchmarks.results import DQN_PEERS, PEERS, SIDES, Results, load
from benchmarks.workloads import EPISODES, TASKS, WORKLOADS

PAGE = ROOT / "docs" / "benchmarks.md"
PLOT = ROOT / "docs" / "images" / "time-to-solve.png"
MISSING = "n/a"
NOT_MEASURED = "Not measured yet."


def write() -> None:
    results = load()
    plot.time_to_solve(results, PLOT)
    blocks = {
        "solve": solve(results),
        "seeds": seeds(results),
        "work": work(results),
        "replay": replay(results),
        "machine": machine(results),
    }
    for name, content in blocks.items():
        print(content, end="\n\n")
        try:
            fill(PAGE, name, content)
        except (FileNotFoundError, LookupError) as error:
            print(f"Not written: {error}", file=sys.stderr)


def solve(results: Results) -> str:
    rivals = {"against the fastest peer": PEERS, "against the faster DQN": DQN_PEERS}
    rows = [[t, *(summary.median_time(results, s, t) or MISSING for s in SIDES)] for t in TASKS]
    rows.append(["geometric mean", *[""] * len(SIDES)])
    for sides in rivals.values():
        ratios = [summary.speed_up(results, task, sides) for task in TASKS]
        # A mean that left out a task, perhaps one that we failed, would flatter us.
        mean = geometric_mean(ratios) if all(ratios) else None
        for row, cell in zip(rows, [*map(_times, ratios), f"**{_times(mean)}**"], strict=True):
            row.append(cell)
    return table(["task", *SIDES.values(), *rivals], rows)


def seeds(results: Results) -> str:
    rows = []
    for task in TASKS:
        for side, label in SIDES.items():
            runs = summary.runs(results, side, task)
            if not runs:
                continue
            solved = [run for run in runs if run["solved"]]
            held = sum(run["fresh_return"] >= run["threshold"] for run in solved)
            seconds = [run["seconds"] for run in solved]
            rows.append(
                [
                    task,
                    label,
                    f"{runs[0]['seed']} to {runs[-1]['seed']}",
                    f"{len(solved)} of {len(runs)}",
                    f"{held} of {len(solved)}" if solved else MISSING,
                    f"{min(seconds):.1f} to {max(seconds):.1f}" if solved else MISSING,
                    f"{median(run['steps'] for run in runs):,.0f}",
                    f"{max(run['peak_mb'] for run in runs):,}",
                ]
            )
    header = ["task", "tool", "seeds", "solved", f"held on {EPISODES} fresh episodes"]
    return table([*header, "seconds when solved", "median steps", "peak MB"], rows)


def work(results: Results) -> str:
    rows = []
    for name, workload in WORKLOADS.items():
        rates: dict[str, float] = {}  # By engine for us, by side for the peers.
        for side in SIDES:
            rates |= results[side].get("work", {}).get(name, {}).get("steps_per_second", {})
        if not rates:
            continue
        network = "×".join(map(str, workload.hidden)) or "Nature CNN"
        if workload.quantiles:
            network += f", {workload.quantiles} quantiles"
        ours = rates.get("compiled", rates.get("torch"))
        rows.append(
            [
                name,
                workload.env,
                network,
                workload.batch_size,
                f"{workload.gradient_steps} : {workload.train_freq}",
                *(_rate(rates.get(key)) for key in ("compiled", "torch", *DQN_PEERS)),
                _ratio(ours, max(rates.get(peer, 0) for peer in DQN_PEERS)),
                _ratio(rates.get("torch"), rates.get("sb3")),
            ]
        )
    header = ["workload", "task", "network", "batch", "updates : steps", "dqn compiled"]
    header += ["dqn torch", "SB3", "SBX", "against the faster peer", "torch against SB3"]
    return table(header, rows) if rows else NOT_MEASURED


def replay(results: Results) -> str:
    if "replay" not in results["ours"]:
        return NOT_MEASURED
    rates = results["ours"]["replay"]["million"]["steps_per_second"]
    rows = [
        [f"`{preset}`", _rate(rate), f"{1e6 / rate:.1f}", f"{rates['dqn'] / rate - 1:+.0%}"]
        for preset, rate in rates.items()
    ]
    return table(["preset", "steps a second", "µs a step", "cost against `dqn`"], rows)


def machine(results: Results) -> str:
    """One row for each distinct set of conditions, so that a mix of machines shows."""
    rows: dict[tuple[str, str, str, str], list[str]] = {}
    for side, label in SIDES.items():
        for part, entries in results[side].items():
            for entry in entries.values():
                hardware = ", ".join(entry[key] for key in ("cpu", "gpu") if key in entry)
                parts = rows.setdefault((label, entry["date"], hardware, entry["versions"]), [])
                if part not in parts:
                    parts.append(part)
    header = ["tool", "date", "hardware", "versions", "parts"]
    return table(header, [[*row, ", ".join(parts)] for row, parts in rows.items()])


def _rate(rate: float | None) -> str:
    return f"{rate:,.0f}" if rate else MISSING


def _ratio(ours: float | None, theirs: float | None) -> str:
    return _times(ours / theirs if ours and theirs else None)


def _times(ratio: float | None) -> str:
    return f"{ratio:.1f}×" if ratio else MISSING
