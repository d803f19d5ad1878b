"""Draw a policy as a map, where the states are the cells of a grid, row by row."""

import gymnasium as gym
import numpy as np

from dqn_cli.exact.table import Table

ARROWS = {(-1, 0): "↑", (1, 0): "↓", (0, -1): "←", (0, 1): "→"}


def draw(
    env: gym.Env, table: Table, actions: np.ndarray, reachable: np.ndarray, wrong: np.ndarray
) -> list[str] | None:
    """An arrow a cell, in brackets where it is wrong. None if the environment is no grid."""
    letters = np.asarray(getattr(env.unwrapped, "desc", ()))
    shape = getattr(env.unwrapped, "shape", letters.shape)
    if np.shape(shape) != (2,) or np.prod(shape) != len(table.states):
        return None
    symbols = _symbols(table, shape[1])
    idle = letters.astype(str).ravel() if letters.size == len(actions) else ["·"] * len(actions)
    cells = [symbols[a] if reachable[s] else idle[s] for s, a in enumerate(actions)]
    cells = [f"[{cell}]" if wrong[s] else f" {cell} " for s, cell in enumerate(cells)]
    width = max(map(len, cells))
    return ["".join(cell.center(width) for cell in row) for row in np.reshape(cells, shape)]


def _symbols(table: Table, columns: int) -> list[str]:
    """Arrows if each action mostly moves its own way, or else the actions' numbers."""
    drift = np.zeros((len(table.actions), 2))
    for (state, action), outcomes in table.outcomes.items():
        for outcome in outcomes:
            move = np.subtract(divmod(outcome.state, columns), divmod(state, columns))
            if abs(move).sum() == 1:
                drift[action] += outcome.probability * move
    arrows = [
        ARROWS[max(ARROWS, key=lambda way: way @ moved)] if moved.any() else str(action)
        for action, moved in zip(table.actions, drift, strict=True)
    ]
    return arrows if len(set(arrows)) == len(arrows) else list(map(str, table.actions))
