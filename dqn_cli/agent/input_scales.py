"""Bring each of an observation's numbers to a size that a network can learn from."""

import numpy as np

from dqn_cli.engines.architecture import Architecture, Weights, through_knees

WIDE = 300  # the ratio between a number's large and small sizes from which it gets a logarithm
WIDEST = 1e8  # a number that fades away would otherwise spend its whole range on nearly 0
QUIET_PIXEL = 3  # times the whole picture's spread, up to which a pixel counts as quiet
FAINTEST = 0.01  # of the mean picture's range, so that a new scene is not blown up
ROUNDING = 1e-5
LARGE, SMALL = 0.98, 0.15  # the quantiles that stand for those


def fit_inputs(architecture: Architecture, sample: np.ndarray, knees: np.ndarray | None) -> Weights:
    """The weights that scale the numbers. `knees` are those of the last fit, if there was one."""
    each, fitted = architecture.for_each_number, {}
    if architecture.log_scales:
        found = each(sample, knee_of, on_boards=0)
        if knees is not None:
            # Once a policy holds a number near 0, as it does a speed, that looks wide too.
            found[sample.min(axis=0) < 0] = 0
            knees = knees[: len(found)]
            found = np.where(knees > 0, knees, found)
        fitted["knee"], sample = found, through_knees(np, sample, found) if found.any() else sample
    fitted |= {"shift": each(sample, shift_of, 0), "scale": each(sample, scale_of, 1)}
    if memory := architecture.memory:
        shift, scale = (fitted[name][-memory.size :] for name in ("shift", "scale"))
        # The traces of a constant differ by their rounding alone, which must not be blown up.
        constant = abs(shift) * scale > 1 / ROUNDING
        scale[constant] = 1 / abs(shift[constant])
        scale *= memory.gains
    return {name: np.tile(values, architecture.frame_stack) for name, values in fitted.items()}


def fit_pictures(architecture: Architecture, name: str, sample: np.ndarray) -> Weights:
    """The mean picture, and a scale for each pixel.

    All that seldom change share one scale, so a small thing looks the same wherever it is.
    """
    shift = shift_of(sample)
    variance = np.divide(sum(np.square(picture - shift) for picture in sample), len(sample))
    spread = np.sqrt(variance)
    least = max(QUIET_PIXEL * np.sqrt(variance.mean()), FAINTEST * np.ptp(shift))
    spread = np.maximum(spread, least or architecture.brightest[name])
    fitted = {"shift": shift, "scale": (1 / spread).astype(np.float32)}
    frames = architecture.frame_stack
    return {f"pixels.{name}.{key}": np.tile(x, frames) for key, x in fitted.items()}


def knee_of(numbers: np.ndarray) -> np.ndarray:
    """For each column that spans many powers of ten, one of its small sizes. 0 for the others."""
    sizes = np.sort(abs(numbers.T.astype(np.float32)), axis=1)
    zeros, columns = (sizes == 0).sum(axis=1), np.arange(len(sizes))
    small, large = (
        sizes[
            columns, (zeros + share * (len(numbers) - zeros)).astype(int).clip(0, len(numbers) - 1)
        ]
        for share in (SMALL, LARGE)
    )
    return np.where(large / WIDE > small, np.maximum(small, large / WIDEST), np.float32(0))


def shift_of(numbers: np.ndarray) -> np.ndarray:
    return numbers.mean(axis=0, dtype=np.float64).astype(np.float32)


def scale_of(numbers: np.ndarray) -> np.ndarray:
    """One over each column's spread. One that is rarely not 0 is not blown up."""
    shift = numbers.mean(axis=0, dtype=np.float64)
    deviations = numbers - shift
    spread = np.maximum(deviations.std(axis=0), abs(deviations).max(axis=0) / 5)
    spread = np.where(spread > 1e-30, spread, np.where(abs(shift) > 1e-30, abs(shift), 1))
    return (1 / spread).astype(np.float32)
