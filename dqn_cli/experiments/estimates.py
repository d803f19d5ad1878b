"""Statistics for a few runs, as Agarwal et al. (2021) advise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000
FEWEST_FOR_INTERVAL = 3
MOST_FOR_EXACT = 200  # runs on one environment; past that, the normal curve is as good


def iqm(scores: ArrayLike, axis: int = -1) -> Any:
    """The interquartile mean: the mean without the lowest and the highest quarter."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def chance_of_beating(*samples: np.ndarray, axis: int = -1) -> Any:
    """That a run of one group scores above a run of another, a tie counting half.

    `samples` are the first group's scores and the second's on one environment, then on the next.
    On each it is the Mann-Whitney U over the number of pairs, and these are averaged.
    """
    chances = []
    for ours, theirs in zip(samples[::2], samples[1::2], strict=True):
        n, m = ours.shape[axis], theirs.shape[axis]
        ranks = stats.rankdata(np.concatenate([ours, theirs], axis), axis=axis)
        chances.append((ranks.take(range(n), axis).sum(axis) - n * (n + 1) / 2) / (n * m))
    return np.mean(chances, axis=0)


def p_value(*samples: np.ndarray) -> float:
    """The chance of so large a difference between two groups that are alike, in either direction.

    `samples` are as for `chance_of_beating`. This is the exact Mann-Whitney test: it counts all
    the ways to deal each environment's runs to the two groups, and sums their ranks.
    """
    chances, observed, middle = np.ones(1), 0.0, 0.0
    for ours, theirs in zip(samples[::2], samples[1::2], strict=True):
        ranks = (2 * stats.rankdata(np.concatenate([ours, theirs]))).astype(int)  # ties are halves
        chances = np.convolve(chances, _rank_sum_chances(ranks, len(ours)))
        middle += ranks.mean() * len(ours)
        observed += ranks[: len(ours)].sum()
    as_far = abs(np.arange(len(chances)) - middle) >= abs(observed - middle) - 1e-6
    return float(chances[as_far].sum())


def _rank_sum_chances(ranks: np.ndarray, count: int) -> np.ndarray:
    """For each sum, the chance that `count` of these ranks, drawn blindly, add up to it."""
    sums = np.arange(np.sort(ranks)[-count:].sum() + 1)
    if len(ranks) > MOST_FOR_EXACT:
        variance = count * (1 - count / len(ranks)) * ranks.var(ddof=1)
        ways = np.exp(-((sums - count * ranks.mean()) ** 2) / (2 * variance + 1e-9))
        return ways / ways.sum()
    ways = np.zeros((count + 1, len(sums)))  # by how many are drawn, and their sum
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank].copy()
    return ways[count] / ways[count].sum()


def interval(statistic: Callable[..., Any], samples: Sequence[np.ndarray]) -> Any:
    """The 95% percentile bootstrap interval, each sample resampled on its own along its last axis.

    None if a sample is too small to resample.
    """
    if min(sample.shape[-1] for sample in samples) < FEWEST_FOR_INTERVAL:
        return None
    result = stats.bootstrap(
        samples, statistic, n_resamples=RESAMPLES, batch=500, axis=-1, method="percentile", rng=0
    )
    return np.array(result.confidence_interval).tolist()
