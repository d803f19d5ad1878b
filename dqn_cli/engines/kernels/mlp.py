"""The forward and backward pass of a multilayer perceptron.

`weights` is flat, and starts with the input's shift and scale. `plan` has four cells a layer:
inputs, outputs, and the offsets of its weight [inputs, outputs] and bias. The table, whose rows
are looked up by `indices` and added in the first layer, follows that layer's weight.
`memory` holds what the backward pass needs, in three equal pages a layer: its input, that input
before the ReLU, and the inverse standard deviation by which it was normalised.
"""

import numpy as np

from dqn_cli.engines.kernels.language import Floats, Int32s, Int64s, compiled, matrix, sqrt
from dqn_cli.engines.kernels.matmul import add_product, add_sparse_product, is_sparse

ZERO, ONE = np.float32(0), np.float32(1)
INPUT_LIMIT = np.float32(10)
NORM_EPSILON = np.float32(1e-5)


@compiled
def layer_plan(plan: Int64s, layer: int) -> tuple[int, int, int, int]:
    return plan[4 * layer], plan[4 * layer + 1], plan[4 * layer + 2], plan[4 * layer + 3]


@compiled
def forward(
    weights: Floats,
    plan: Int64s,
    numbers: Floats,
    indices: Int32s,
    outputs: Floats,
    memory: Floats,
    scratch: Floats,
    rows: int,
    lookups: int,
    layer_norm: int,
    clip_inputs: int,
    dueling_atoms: int,
) -> int:
    layers, size = plan.size // 4, plan[0]
    page = memory.size // (3 * layers + 3)
    x = matrix(memory, 0, rows, size)
    limit = INPUT_LIMIT if clip_inputs else np.float32(np.inf)
    scale = weights[size:]
    for i in range(rows):
        raw = numbers[i * size :]
        for j in range(size):
            x[i, j] = min(max((raw[j] - weights[j]) * scale[j], -limit), limit)

    for layer in range(layers):
        fan_in, width, weight_at, bias_at = layer_plan(plan, layer)
        y = matrix(memory, (3 * layer + 3) * page, rows, width)
        bias = weights[bias_at:]
        for i in range(rows):
            for j in range(width):
                y[i, j] = bias[j]
            for k in range(i * lookups, (i + 1) * lookups if layer == 0 else 0):
                looked_up = weights[weight_at + (fan_in + indices[k]) * width :]
                for j in range(width):
                    y[i, j] += looked_up[j]
        weight = matrix(weights, weight_at, fan_in, width)
        if layer == 0 and is_sparse(x):
            add_sparse_product(y, x, weight, np.bool_(False))
        else:
            add_product(y, x, weight, np.bool_(False), np.bool_(False), scratch)
        if layer < layers - 1:
            normalised = matrix(memory, (3 * layer + 4) * page, rows, width)
            inverse_std = matrix(memory, (3 * layer + 5) * page, rows, 1)
            _activate(y, normalised, inverse_std, layer_norm)
        x = y
    _combine(x, matrix(outputs, 0, rows, x.shape[1] - dueling_atoms), dueling_atoms)
    return 0


@compiled
def _activate(y: Floats, normalised: Floats, inverse_std: Floats, layer_norm: int) -> None:
    """LayerNorm without affine terms, if asked for, then ReLU, in place."""
    rows, width = y.shape
    share = ONE / np.float32(width)
    for i in range(rows):
        if layer_norm:
            mean = variance = ZERO
            for j in range(width):
                mean += y[i, j]
            mean *= share
            for j in range(width):
                variance += (y[i, j] - mean) * (y[i, j] - mean)
            factor = inverse_std[i, 0] = ONE / sqrt(variance * share + NORM_EPSILON)
            for j in range(width):
                y[i, j] = normalised[i, j] = (y[i, j] - mean) * factor
        for j in range(width):
            y[i, j] = ZERO if y[i, j] < 0 else y[i, j]


@compiled
def _combine(raw: Floats, outputs: Floats, atoms: int) -> None:
    """Copy the outputs. In a dueling head the last `atoms` are values: V + A - mean(A)."""
    rows, width = outputs.shape
    for i in range(rows):
        for j in range(width):
            outputs[i, j] = raw[i, j]
        for atom in range(atoms):
            total = ZERO
            for action in range(width // atoms):
                total += raw[i, action * atoms + atom]
            shift = raw[i, width + atom] - total * np.float32(atoms) / np.float32(width)
            for action in range(width // atoms):
                outputs[i, action * atoms + atom] += shift


@compiled
def backward(
    weights: Floats,
    plan: Int64s,
    indices: Int32s,
    output_gradient: Floats,
    gradient: Floats,
    memory: Floats,
    spare: Floats,
    scratch: Floats,
    rows: int,
    lookups: int,
    layer_norm: int,
    dueling_atoms: int,
) -> int:
    """Add the weights' gradient for the last forward pass to `gradient`."""
    layers = plan.size // 4
    page, half = memory.size // (3 * layers + 3), spare.size // 2
    dy = matrix(spare, layers % 2 * half, rows, plan[-3])
    _uncombine(dy, matrix(output_gradient, 0, rows, plan[-3] - dueling_atoms), dueling_atoms)
    for layer in range(layers - 1, -1, -1):
        fan_in, width, weight_at, bias_at = layer_plan(plan, layer)
        x = matrix(memory, 3 * layer * page, rows, fan_in)
        weight_gradient = matrix(gradient, weight_at, fan_in, width)
        if layer == 0 and is_sparse(x):
            add_sparse_product(weight_gradient, x, dy, np.bool_(True))
        else:
            add_product(weight_gradient, x, dy, np.bool_(True), np.bool_(False), scratch)
        bias_gradient = gradient[bias_at:]
        for i in range(rows):
            for j in range(width):
                bias_gradient[j] += dy[i, j]
            for k in range(i * lookups, (i + 1) * lookups if layer == 0 else 0):
                row_gradient = gradient[weight_at + (fan_in + indices[k]) * width :]
                for j in range(width):
                    row_gradient[j] += dy[i, j]
        if layer > 0:
            dx = matrix(spare, layer % 2 * half, rows, fan_in)
            for i in range(rows):
                for j in range(fan_in):
                    dx[i, j] = ZERO
            weight = matrix(weights, weight_at, fan_in, width)
            add_product(dx, dy, weight, np.bool_(False), np.bool_(True), scratch)
            normalised = matrix(memory, (3 * layer + 1) * page, rows, fan_in)
            inverse_std = matrix(memory, (3 * layer + 2) * page, rows, 1)
            _deactivate(dx, x, normalised, inverse_std, layer_norm)
            dy = dx
    return 0


@compiled
def _deactivate(
    dx: Floats, x: Floats, normalised: Floats, inverse_std: Floats, layer_norm: int
) -> None:
    """Carry a gradient back through `_activate`, in place."""
    rows, width = dx.shape
    share = ONE / np.float32(width)
    for i in range(rows):
        for j in range(width):
            dx[i, j] = dx[i, j] if x[i, j] > 0 else ZERO
        if layer_norm:
            mean = slope = ZERO
            for j in range(width):
                mean += dx[i, j]
                slope += dx[i, j] * normalised[i, j]
            mean, slope, factor = mean * share, slope * share, inverse_std[i, 0]
            for j in range(width):
                dx[i, j] = (dx[i, j] - mean - normalised[i, j] * slope) * factor


@compiled
def _uncombine(raw_gradient: Floats, gradient: Floats, atoms: int) -> None:
    """Carry a gradient back through `_combine`."""
    rows, width = gradient.shape
    for i in range(rows):
        for j in range(width):
            raw_gradient[i, j] = gradient[i, j]
        for atom in range(atoms):
            total = ZERO
            for action in range(width // atoms):
                total += gradient[i, action * atoms + atom]
            raw_gradient[i, width + atom] = total
            for action in range(width // atoms):
                raw_gradient[i, action * atoms + atom] -= (
                    total * np.float32(atoms) / np.float32(width)
                )
