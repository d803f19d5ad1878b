"""Whether an environment plays back recorded data, such as a history of prices."""

import numpy as np

from dqn_cli.agent.replay import ReplayBuffer

SAMPLE, COLUMNS = 4096, 32
FEWEST_VALUES, FEWEST_CHANGES = 400, 100  # more than a calendar has, or a counter
REPEATED = 0.3  # the share of the different values that must come again
FORKS = 1.1  # the most successors that a value may have, on average


def plays_back_data(replay: ReplayBuffer, memory_size: int) -> bool:
    """A recorded number comes back exactly, and always has the same successor."""
    if not replay.holds_floats("numbers"):
        return False
    steps = np.flatnonzero(replay.columns["back"] > 0)
    slots = np.random.default_rng(0).choice(steps, min(SAMPLE, len(steps)), replace=False)
    numbers, device = replay.observations["numbers"], replay.device
    width = numbers.shape[1] - memory_size
    rows = [device.put(at) for at in (replay.before(slots), slots)]
    for column in range(0, width, 1 + width // COLUMNS):
        now, later = (device.get(numbers[at, column]).astype(float) for at in rows)
        counts = np.unique(now, return_counts=True)[1]
        if (
            len(counts) >= FEWEST_VALUES
            and (counts > 1).mean() >= REPEATED
            and len(np.unique(now + 1j * later)) <= FORKS * len(counts)
            and len(np.unique(((later - now) / now.std()).round(4))) >= FEWEST_CHANGES
        ):
            return True
    return False
