"""Factorised noise on fully connected layers. See `mlp` for the plans."""

from dqn_cli.engines.kernels.language import Floats, Int64s, compiled, matrix
from dqn_cli.engines.kernels.mlp import layer_plan


@compiled
def add_times_noise(
    into: Floats, into_plan: Int64s, source: Floats, source_plan: Int64s, noise: Floats, at: int
) -> int:
    """Add each weight of `source`, times the noise of its input and of its output."""
    for layer in range(into_plan.size // 4):
        fan_in, width, weight_at, bias_at = layer_plan(into_plan, layer)
        _, _, source_weight_at, source_bias_at = layer_plan(source_plan, layer)
        weight = matrix(into, weight_at, fan_in, width)
        added = matrix(source, source_weight_at, fan_in, width)
        outer, inner = noise[at:], noise[at + width :]
        for k in range(fan_in):
            for j in range(width):
                weight[k, j] += added[k, j] * inner[k] * outer[j]
        for j in range(width if fan_in else 0):
            into[bias_at + j] += source[source_bias_at + j] * outer[j]
        at += width + fan_in
    return 0
