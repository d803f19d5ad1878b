"""How far a mean over episodes can be trusted."""

import math
from collections.abc import Sequence

import numpy as np

FEWEST_FOR_INTERVAL = 4


def standard_error(values: Sequence[float] | np.ndarray) -> float:
    return float(np.std(values, ddof=1)) / math.sqrt(len(values))


def student_t(freedom: int) -> float:
    """The 97.5% quantile, within 1% from 3 degrees of freedom. SciPy's is slow to import."""
    return 1.96 + 2.372 / freedom + 2.822 / freedom**2 + 2.556 / freedom**3


def ci95(values: Sequence[float] | np.ndarray) -> list[float] | None:
    """The 95% interval of their mean."""
    if len(values) < FEWEST_FOR_INTERVAL:
        return None
    mean, margin = float(np.mean(values)), student_t(len(values) - 1) * standard_error(values)
    return [mean - margin, mean + margin]
