"""Tell which features are noise: those whose next value owes nothing to their last one."""

import numpy as np

FEW_VALUES = 4  # a feature with no more can never hold search for long
FEWEST_CHANGES = 200
RECURRING = 4  # the mean count from which values are taken as they are, and not in bins
BINS = 8
FORESEEN = 0.1


def find_noise(before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> np.ndarray:
    """A flag for each column of these steps. Only the steps at which it changes count."""
    noisy, changed = np.zeros(before.shape[1], bool), before != after
    for column in np.flatnonzero(changed.sum(axis=0) >= FEWEST_CHANGES):
        rows = changed[:, column]
        was, became = _classes(np.array([before[rows, column], after[rows, column]]))
        if became.max() >= FEW_VALUES:
            noisy[column] = max(_foreseen(x, became) for x in (was, actions[rows])) < FORESEEN
    return noisy


def _classes(values: np.ndarray) -> np.ndarray:
    distinct = np.unique(values)
    if RECURRING * len(distinct) > values.shape[1]:
        distinct = np.quantile(values, np.arange(1, BINS) / BINS)
    return np.searchsorted(distinct, values)


def _foreseen(causes: np.ndarray, outcomes: np.ndarray) -> float:
    """How much likelier two outcomes agree if their causes do: 0 by chance, and 1 for always."""
    by_chance = _matches(outcomes) / _matches(np.zeros_like(outcomes))
    together = _matches(causes * (outcomes.max() + 1) + outcomes) / max(1, _matches(causes))
    return (together - by_chance) / max(1 - by_chance, 1e-9)


def _matches(values: np.ndarray) -> int:
    """The pairs of equal values."""
    counts = np.unique(values, return_counts=True)[1]
    return int(counts @ (counts - 1)) // 2
