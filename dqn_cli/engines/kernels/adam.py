"""Adam (Kingma and Ba 2015) with clipping and weight decay, and the blending of two networks."""

import numpy as np

from dqn_cli.engines.kernels.language import Floats, Int32s, Int64s, compiled, sqrt

ZERO = np.float32(0)
TINY = np.float32(1e-30)  # moments stop here, before they decay into slow denormal numbers
TINY_WEIGHT = np.float32(1e-15)  # and weights here, before their products do


@compiled
def adam_step(
    weights: Floats,
    gradient: Floats,
    mean: Floats,
    square: Floats,
    plan: Int64s,
    indices: Int32s,
    spans: Int64s,
    last_seen: Int64s,
    lookups: int,
    step: int,
    step_size: float,
    epsilon: float,
    max_norm: float,
    decay: float,
) -> int:
    """Apply and clear the gradient. Of the table, only the rows that were looked up move.

    `step_size` and `epsilon` already hold the bias corrections. See `mlp` for the layout.
    """
    width, table_at = plan[1], plan[2] + plan[0] * plan[1]
    spans[0], spans[1], spans[2], spans[3] = plan[2], table_at, plan[3], weights.size
    end = 4
    for row in indices[:lookups]:
        if last_seen[row] != step:
            last_seen[row] = step
            spans[end], spans[end + 1] = table_at + row * width, table_at + (row + 1) * width
            end += 2

    clip = np.float32(1)
    if max_norm > 0:
        total = ZERO
        for span in range(0, end, 2):
            g = gradient[spans[span] : spans[span + 1]]
            for i in range(g.size):
                total += g[i] * g[i]
        clip = np.float32(min(1.0, max_norm / (sqrt(total) + 1e-6)))

    rate, floor, kept = np.float32(step_size), np.float32(epsilon), np.float32(1 - decay)
    for span in range(0, end, 2):
        part = slice(spans[span], spans[span + 1])
        w, g, m, v = weights[part], gradient[part], mean[part], square[part]
        for i in range(w.size):
            clipped = g[i] * clip
            first = np.float32(0.9) * m[i] + np.float32(0.1) * clipped
            second = np.float32(0.999) * v[i] + np.float32(0.001) * (clipped * clipped)
            weight = kept * w[i] - rate * first / (sqrt(second) + floor)
            w[i] = ZERO if abs(weight) < TINY_WEIGHT else weight
            m[i] = ZERO if abs(first) < TINY else first
            v[i] = ZERO if second < TINY else second
            g[i] = ZERO
    return 0


@compiled
def blend(
    follower: Floats, online: Floats, plan: Int64s, last_seen: Int64s, rate: float, since: int
) -> int:
    """Move `follower` towards `online`, leaving out table rows unchanged since update `since`."""
    width, table_at = plan[1], plan[2] + plan[0] * plan[1]
    _move(follower[:table_at], online[:table_at], rate)
    _move(follower[plan[3] :], online[plan[3] :], rate)
    for row in range(last_seen.size):
        if last_seen[row] > since:
            part = slice(table_at + row * width, table_at + (row + 1) * width)
            _move(follower[part], online[part], rate)
    return 0


@compiled
def _move(follower: Floats, online: Floats, rate: float) -> None:
    share = np.float32(rate)
    for i in range(follower.size):
        follower[i] = online[i] if rate == 1 else follower[i] + share * (online[i] - follower[i])
