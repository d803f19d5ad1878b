"""What a run says as it begins, and while it goes."""

from typing import TYPE_CHECKING

from dqn_cli.display import number, several
from dqn_cli.envs.actions import ActionLayout
from dqn_cli.envs.group import Spaces
from dqn_cli.envs.observations import Leaf
from dqn_cli.usercode import Name

if TYPE_CHECKING:
    from dqn_cli.training.reports import Progress

DOT = " · "


def introduction(progress: "Progress") -> list[str]:
    s, spaces = progress.settings, progress.spaces
    seen = _describe_observations(spaces)
    seen += f", last {s.frame_stack} stacked" * (s.frame_stack > 1) + ", with memory" * s.memory
    masks = f", masked by {spaces.mask_from}" * bool(spaces.mask_from)
    copies = several(s.n_envs, "environment") + " in one batch" * progress.is_batched
    copies += f" on {several(progress.workers, 'worker')}" * (progress.workers > 0)
    name = Name.parse(s.env).from_here() if s.env else s.data
    copies = copies + f", a head start from {s.data}" * bool(s.data) if s.env else "logged episodes"
    goal = "No goal" if progress.goal is None else f"Goal {progress.goal:g}"
    return [
        f"{name}: {seen} → {_describe_actions(spaces.actions)}{masks}",
        f"{s.preset or 'default'} recipe, {s.engine} engine on {s.device}, {copies}, seed {s.seed}",
        f"{goal}: {progress.goal_origin}",
        f"{'Resuming' if progress.steps else 'Writing to'} {progress.run_dir}",
    ]


def pace(first: "Progress", progress: "Progress") -> list[str]:
    """`first` is this process's first report."""
    total = progress.settings.steps
    parts = [f"{progress.steps:,}{f' of {total:,}' if total else ''} steps"]
    speed = (progress.steps - first.steps) / max(progress.seconds - first.seconds, 1e-3)
    parts += [f"{speed:,.0f}/s", _clock(progress.seconds)]
    left = [(total - progress.steps) / speed] if total and speed else []
    if limit := progress.settings.time_limit:
        left.append(first.seconds + limit - progress.seconds)
    if left and min(left) > 0:
        parts.append(f"{_clock(min(left))} left")
    return parts


def score(progress: "Progress") -> list[str]:
    returns = [row["eval/return"] for row in progress.rows if "eval/return" in row]
    parts = [f"greedy return {number(value)}" for value in returns[-1:]]
    agreed = [row["held_out/agreement"] for row in progress.rows if "held_out/agreement" in row]
    parts += [f"takes {share:.0%} of the held-out actions" for share in agreed[-1:]]
    parts += [] if progress.goal is None else [f"goal {number(progress.goal)}"]
    parts += [progress.detour] * bool(progress.detour)
    searching = [row for row in progress.rows[-1:] if row.get("search/active")]
    return parts + [f"searching, {row['search/found']:,.0f} states found" for row in searching]


def _clock(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _describe(leaf: Leaf) -> str:
    if board := leaf.board:
        held = [f"{several(board.kind_count, 'kind')} of cell"] * bool(board.kinds)
        held += [f"{several(len(board.amounts), 'amount')} in each cell"] * bool(board.amounts)
        seen = ", seen from the player" * leaf.has_player
        return f"a {board.height}×{board.width} board with {' and '.join(held)}{seen}"
    if leaf.kind == "image":
        return "a {}×{} image, {} channel(s) (height × width, from shape {})".format(
            *leaf.image_shape, leaf.shape
        )
    if leaf.height_axis is not None:
        return "a {}×{} grid, {} channel(s), read as numbers".format(*leaf.image_shape)
    return several(leaf.size, "number" if leaf.kind == "numbers" else "discrete value")


def _describe_observations(spaces: Spaces) -> str:
    layout, parts, listed = spaces.observations, [], []
    if (items := spaces.items) and not items.patches:
        listed = [layout.of_kind("numbers")[place] for place, _ in items.axes]
        parts.append("a list of {} items with {} numbers each".format(*items.columns(layout).shape))
        parts[0] += ", one for each action" * items.are_actions
    parts += [_describe(leaf) for leaf in layout.leaves if leaf not in listed]
    shared = ", with an action for each cell" * bool(items and items.patches)
    return ", ".join(parts[:4]) + ", …" * (len(parts) > 4) + shared


def _describe_actions(actions: ActionLayout) -> str:
    parts = len(actions.sizes)
    if actions.in_parts:
        return f"actions in {parts} parts, learnt a part at a time ({actions.outputs:,} values)"
    return f"{actions.count:,} actions" + f", the combinations of {parts} parts" * (parts > 1)
