"""The ways to mirror or turn a board that its actions can follow."""

import itertools
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np


class Symmetry(msgspec.Struct, frozen=True):
    flips_rows: bool
    flips_columns: bool
    transposes: bool  # after the flips
    actions: tuple[int, ...] = ()  # what each becomes

    def grid(self, x: np.ndarray) -> np.ndarray:
        """Turn the last two axes."""
        x = x[..., :: -1 if self.flips_rows else 1, :: -1 if self.flips_columns else 1]
        return x.swapaxes(-1, -2) if self.transposes else x

    def move(self, down: float, right: float) -> tuple[float, float]:
        down, right = -down if self.flips_rows else down, -right if self.flips_columns else right
        return (right, down) if self.transposes else (down, right)


def symmetries(places: Sequence[tuple[float, float]], is_square: bool) -> Iterator[Symmetry]:
    """`places` says where each action points, from the player or from the middle of the board.

    A flip along which no action points is left out: that is how things fall.
    """
    reaches_rows, reaches_columns = (any(place[axis] for place in places) for axis in (0, 1))
    choices = [[False, True] if x else [False] for x in (reaches_rows, reaches_columns, is_square)]
    for rows, columns, transposes in itertools.product(*choices):
        way = Symmetry(rows, columns, transposes)
        turned = [way.move(*place) for place in places]
        if sorted(turned) == sorted(places):
            # Actions that point the same way keep their order.
            actions = np.empty(len(places), int)
            actions[_order(turned)] = _order(places)
            if (actions != np.arange(len(places))).any():
                yield Symmetry(rows, columns, transposes, tuple(actions.tolist()))


def _order(places: Sequence[tuple[float, float]]) -> list[int]:
    return sorted(range(len(places)), key=places.__getitem__)
