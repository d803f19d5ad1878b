"""Find where a rare event tends to happen, with a decision tree that splits only on evidence."""

import math
from typing import NamedTuple

import numpy as np

SURE = 7  # the log-likelihood that a split must gain, beside the cost of choosing its column
DEEPEST, MOST_COLUMNS = 8, 64


class Region(NamedTuple):
    """The rows whose columns all lie within these bounds."""

    low: np.ndarray
    high: np.ndarray

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return np.logical_and.reduce((rows >= self.low) & (rows <= self.high), axis=1)


def telling_columns(events: np.ndarray, sample: np.ndarray) -> np.ndarray:
    """The first column, and those whose means differ the most between the two."""
    differences = abs(events.mean(axis=0) - sample.mean(axis=0)) / (sample.std(axis=0) + 1e-30)
    differences[0] = np.inf
    return np.sort(np.argsort(-differences, kind="stable")[:MOST_COLUMNS])


def find_regions(events: np.ndarray, sample: np.ndarray, depth: int = DEEPEST) -> list[Region]:
    """Regions with an even rate each, which hold all the rows of `events`.

    `sample` has ordinary rows, and so shows how often each place is visited.
    """
    if not len(events):
        return []
    if not (depth and len(sample) and (split := _best_split(events, sample))):
        return [_around(events)]
    column, threshold = split
    high_events, high_sample = events[:, column] > threshold, sample[:, column] > threshold
    lower = find_regions(events[~high_events], sample[~high_sample], depth - 1)
    upper = find_regions(events[high_events], sample[high_sample], depth - 1)
    for region in lower:
        region.high[column] = min(region.high[column], threshold)
    for region in upper:
        region.low[column] = max(region.low[column], np.nextafter(threshold, np.float32(np.inf)))
    return lower + upper


def _around(events: np.ndarray) -> Region:
    """A value at which several events stop is an edge, such as the action that they all took."""
    low, high = events.min(axis=0), events.max(axis=0)
    at_low, at_high = ((events == edge).sum(axis=0) > 1 for edge in (low, high))
    return Region(np.where(at_low, low, -np.inf), np.where(at_high, high, np.inf))


def _best_split(events: np.ndarray, sample: np.ndarray) -> tuple[int, np.floating] | None:
    """The column and the threshold that part the two most, by the Poisson likelihood."""
    rows = np.concatenate([events, sample]).T
    order = rows.argsort(axis=1)
    values = np.take_along_axis(rows, order, axis=1)
    hits = (order < len(events)).cumsum(axis=1)[:, :-1]
    visits = np.arange(1, rows.shape[1]) - hits
    gains = _fit(hits, visits) + _fit(len(events) - hits, len(sample) - visits)
    gains = np.where(values[:, :-1] < values[:, 1:], gains - _fit(len(events), len(sample) + 1), 0)
    column, place = np.unravel_index(gains.argmax(), gains.shape)
    if gains[column, place] < SURE + math.log(len(rows)):
        return None
    return int(column), values[column, place]


def _fit(hits: np.ndarray | int, visits: np.ndarray | int) -> np.ndarray:
    return hits * np.log(np.maximum(hits, 1) / (visits + 1))
