"""The shared layers of a list's items, on either side of `mlp`. See `architecture.Items`.

`plan` has the counts of items, features, numbers and atoms, and then where each weight starts in
the flat vector. `features`, `codes` and `hidden` have a row for each item of each observation.
"""

import numpy as np

from dqn_cli.engines.kernels.language import Floats, Int32s, Int64s, compiled, matrix
from dqn_cli.engines.kernels.matmul import add_product
from dqn_cli.engines.kernels.mlp import INPUT_LIMIT, ONE, ZERO
from dqn_cli.engines.kernels.vectors import WIDTH, load, splat, store, total, where_below

ITEMS, FEATURES, NUMBERS, ATOMS, SHIFT, SCALE, ENCODE, BIAS, PLACES, SCORE, OUTPUT = range(11)


@compiled
def encode_items(
    weights: Floats,
    plan: Int64s,
    columns: Int32s,
    context: Int32s,
    numbers: Floats,
    features: Floats,
    codes: Floats,
    inputs: Floats,
    scratch: Floats,
    rows: int,
    clip_inputs: int,
    place_scale: float,
) -> int:
    """Fill `inputs`, those of the first fully connected layer: the context, means and maxima.

    This standardises `numbers` in place.
    """
    items, size = plan[ITEMS], plan[FEATURES]
    zero, by_place = splat(ZERO), splat(np.float32(place_scale))
    limit = INPUT_LIMIT if clip_inputs else np.float32(np.inf)
    shift, scale, bias = weights[plan[SHIFT] :], weights[plan[SCALE] :], load(weights, plan[BIAS])
    places, width, no = weights[plan[PLACES] :], context.size + 2 * WIDTH, np.bool_(False)
    for row in range(rows):
        own = numbers[row * plan[NUMBERS] :]
        for j in range(plan[NUMBERS]):
            own[j] = min(max((own[j] - shift[j]) * scale[j], -limit), limit)
        _gather(features[row * columns.size :], own, columns)
        _gather(inputs[row * width :], own, context)
        for item in range(items):
            store(codes, (row * items + item) * WIDTH, bias + by_place * load(places, item * WIDTH))
    x, encode = matrix(features, 0, rows * items, size), matrix(weights, plan[ENCODE], size, WIDTH)
    add_product(matrix(codes, 0, rows * items, WIDTH), x, encode, no, no, scratch)
    for row in range(rows):
        sums = most = zero
        for i in range(row * items, (row + 1) * items):
            code = load(codes, i * WIDTH)
            code = where_below(code, zero, zero, code)
            store(codes, i * WIDTH, code)
            sums, most = sums + code, where_below(most, code, code, most)
        store(inputs, row * width + context.size, sums * splat(ONE / np.float32(items)))
        store(inputs, row * width + context.size + WIDTH, most)
    return 0


@compiled
def _gather(into: Floats, values: Floats, columns: Int32s) -> None:
    for k in range(columns.size):
        into[k] = values[np.uint32(columns[k])]


@compiled
def score_items(
    weights: Floats,
    plan: Int64s,
    codes: Floats,
    summaries: Floats,
    hidden: Floats,
    outputs: Floats,
    scratch: Floats,
    rows: int,
) -> int:
    """Each item's Q-value, from its code and from `summaries`: the summary, then the value."""
    items, atoms, zero = plan[ITEMS], plan[ATOMS], splat(ZERO)
    for row in range(rows):
        summary = load(summaries, row * (WIDTH + atoms))
        for i in range(row * items, (row + 1) * items):
            store(hidden, i * WIDTH, summary)
    h, code = matrix(hidden, 0, rows * items, WIDTH), matrix(codes, 0, rows * items, WIDTH)
    add_product(
        h,
        code,
        matrix(weights, plan[SCORE], WIDTH, WIDTH),
        np.bool_(False),
        np.bool_(False),
        scratch,
    )
    for row in range(rows):
        for atom in range(atoms):
            weight, advantages = load(weights, plan[OUTPUT] + atom * WIDTH), ZERO
            for i in range(row * items, (row + 1) * items):
                x = load(hidden, i * WIDTH)
                advantage = outputs[i * atoms + atom] = total(
                    where_below(x, zero, zero, x) * weight
                )
                advantages += advantage
            shift = summaries[row * (WIDTH + atoms) + WIDTH + atom] - advantages / np.float32(items)
            for i in range(row * items, (row + 1) * items):
                outputs[i * atoms + atom] += shift
    return 0


@compiled
def score_items_backward(
    weights: Floats,
    plan: Int64s,
    codes: Floats,
    summary_gradient: Floats,
    hidden: Floats,
    output_gradient: Floats,
    gradient: Floats,
    code_gradient: Floats,
    scratch: Floats,
    rows: int,
) -> int:
    """Carry a gradient back through `score_items`. This overwrites `hidden` with its gradient."""
    items, atoms, zero = plan[ITEMS], plan[ATOMS], splat(ZERO)
    for row in range(rows):
        own, ours = range(row * items, (row + 1) * items), summary_gradient[row * (WIDTH + atoms) :]
        for atom in range(atoms):
            by_value, by_weight = ZERO, load(gradient, plan[OUTPUT] + atom * WIDTH)
            for i in own:
                by_value += output_gradient[i * atoms + atom]
            ours[WIDTH + atom] = by_value
            for i in own:
                output_gradient[i * atoms + atom] -= by_value / np.float32(items)
                x = load(hidden, i * WIDTH)
                by_weight = by_weight + where_below(zero, x, x, zero) * splat(
                    output_gradient[i * atoms + atom]
                )
            store(gradient, plan[OUTPUT] + atom * WIDTH, by_weight)
        by_summary = zero
        for i in own:
            change = zero
            for atom in range(atoms):
                weight = load(weights, plan[OUTPUT] + atom * WIDTH)
                change = change + weight * splat(output_gradient[i * atoms + atom])
            change = where_below(zero, load(hidden, i * WIDTH), change, zero)
            store(hidden, i * WIDTH, change)
            by_summary = by_summary + change
        store(ours, 0, by_summary)
    dh, code = matrix(hidden, 0, rows * items, WIDTH), matrix(codes, 0, rows * items, WIDTH)
    dcode, yes, no = matrix(code_gradient, 0, rows * items, WIDTH), np.bool_(True), np.bool_(False)
    add_product(matrix(gradient, plan[SCORE], WIDTH, WIDTH), code, dh, yes, no, scratch)
    add_product(dcode, dh, matrix(weights, plan[SCORE], WIDTH, WIDTH), no, yes, scratch)
    return 0


@compiled
def encode_items_backward(
    pooled_weights: Floats,
    first_gradient: Floats,
    plan: Int64s,
    features: Floats,
    codes: Floats,
    inputs: Floats,
    gradient: Floats,
    code_gradient: Floats,
    pooled_gradient: Floats,
    scratch: Floats,
    rows: int,
    context: int,
    place_scale: float,
) -> int:
    """Carry a gradient back through `encode_items`, and clear `code_gradient`.

    `first_gradient` is that in the first fully connected layer's outputs, and `pooled_weights`
    are that layer's for the means and maxima.
    """
    items, size = plan[ITEMS], plan[FEATURES]
    zero, by_place = splat(ZERO), splat(np.float32(place_scale))
    width = pooled_weights.size // (2 * WIDTH)
    for i in range(2 * rows):
        store(pooled_gradient, i * WIDTH, zero)
    dz, dy = matrix(pooled_gradient, 0, rows, 2 * WIDTH), matrix(first_gradient, 0, rows, width)
    add_product(
        dz,
        dy,
        matrix(pooled_weights, 0, 2 * WIDTH, width),
        np.bool_(False),
        np.bool_(True),
        scratch,
    )

    by_bias, places = load(gradient, plan[BIAS]), gradient[plan[PLACES] :]
    for row in range(rows):
        most = load(inputs, row * (context + 2 * WIDTH) + context + WIDTH)
        by_mean = load(pooled_gradient, 2 * row * WIDTH) * splat(ONE / np.float32(items))
        by_most = load(pooled_gradient, (2 * row + 1) * WIDTH)
        for item in range(items):
            i = row * items + item
            code = load(codes, i * WIDTH)
            won = where_below(code, most, zero, by_most)
            by_most = by_most - won  # the first of equals takes it all
            change = where_below(zero, code, load(code_gradient, i * WIDTH) + by_mean + won, zero)
            store(code_gradient, i * WIDTH, change)
            by_bias = by_bias + change
            store(places, item * WIDTH, load(places, item * WIDTH) + by_place * change)
    store(gradient, plan[BIAS], by_bias)
    x, dy = matrix(features, 0, rows * items, size), matrix(code_gradient, 0, rows * items, WIDTH)
    by_encode = matrix(gradient, plan[ENCODE], size, WIDTH)
    add_product(by_encode, x, dy, np.bool_(True), np.bool_(False), scratch)
    for i in range(rows * items):
        store(code_gradient, i * WIDTH, zero)
    return 0
