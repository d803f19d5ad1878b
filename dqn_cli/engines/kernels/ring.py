"""Walk the replay's links to turn slots into n-step transitions. See `agent.replay.buffer`."""

import numpy as np

from dqn_cli.engines.kernels.language import Flags, Floats, Int16s, Int32s, Int64s, compiled

MAX_REDRAWS = 100_000


@compiled
def draw_windows(
    ahead: Int16s,
    back: Int16s,
    action: Int32s,
    reward: Floats,
    terminated: Flags,
    greedy: Flags,
    slots: Int64s,
    frames: Int64s,
    next_frames: Int64s,
    actions: Int64s,
    returns: Floats,
    discounts: Floats,
    written: int,
    linked: int,
    n_steps: int,
    greedy_only: int,
    seed: int,
    gamma: float,
) -> int:
    """Fill in the transition of each of `slots`. One that has none (-1, say) is drawn uniformly.

    Returns 0 if the replay holds no transition.
    """
    capacity, stack = back.size, frames.size // slots.size
    parts = actions.size // slots.size
    filled = min(written, capacity)
    oldest = (written - filled) % capacity

    # Forward links are derived from backward ones, for the slots that are new since `linked`.
    for count in range(max(linked, written - filled), written):
        slot = count % capacity
        ahead[slot] = 0
        if 0 < back[slot] <= count - (written - filled):
            ahead[slot - back[slot]] = back[slot]

    state = np.uint64(seed)
    for i in range(slots.size):
        slot, redraws = slots[i], 0
        while not (
            slot >= 0
            and back[slot] > 0
            and _trace(back, oldest, slot, np.int64(1), frames[i * stack : (i + 1) * stack])
        ):
            redraws += 1
            if redraws > MAX_REDRAWS:
                return 0
            state += np.uint64(0x9E3779B97F4A7C15)
            slot = int(_uniform(state) * filled)
        slots[i] = slot
        for part in range(parts):
            actions[i * parts + part] = action[slot * parts + part]

        total, discount = np.float64(reward[slot]), gamma
        for _ in range(n_steps - 1):
            following = slot + ahead[slot]
            following -= capacity if following >= capacity else 0
            if terminated[slot] or following == slot or (greedy_only and not greedy[following]):
                break
            slot = following
            total += discount * reward[slot]
            discount *= gamma
        returns[i], discounts[i] = total, 0.0 if terminated[slot] else discount
        _trace(back, oldest, slot, np.int64(0), next_frames[i * stack : (i + 1) * stack])
    return 1


@compiled
def _trace(back: Int16s, oldest: int, slot: int, skip: int, frames: Int64s) -> bool:
    """List the stack of frames that ends `skip` steps before `slot`; false if one is overwritten.

    An episode's first frame links to itself, which pads the stack.
    """
    age = slot - oldest if slot >= oldest else slot - oldest + back.size
    for position in range(frames.size - 1 + skip, -1, -1):
        if age < 0:
            return False
        if position < frames.size:
            frames[position] = slot
        age -= back[slot]
        slot -= back[slot]
        slot += back.size if slot < 0 else 0
    return True


@compiled
def _uniform(state: np.uint64) -> float:
    """SplitMix64 (Steele et al. 2014), as a number in [0, 1)."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((state ^ (state >> np.uint64(31))) >> np.uint64(11)) / 2.0**53
