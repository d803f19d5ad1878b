"""Statistics for a few runs, as Agarwal et al. (2021) advise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

RESAMPLES = 2000
FEWEST_FOR_INTERVAL = 3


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
