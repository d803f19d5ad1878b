"""A sum tree in one array: the root is cell 1, cell i has children 2i and 2i + 1.

Both kernels go level by level over the whole batch, so that their cache misses overlap.
"""

from dqn_cli.engines.kernels.language import Doubles, Int64s, compiled


@compiled
def set_leaves(tree: Doubles, leaves: Int64s, values: Doubles, count: int) -> int:
    first_leaf = tree.size // 2
    for i in range(count):
        tree[first_leaf + leaves[i]] = values[i]
    height = 1
    while first_leaf >> height:
        for i in range(count):
            # Summed afresh: adding differences would let rounding errors build up.
            node = (first_leaf + leaves[i]) >> height
            tree[node] = tree[2 * node] + tree[2 * node + 1]
        height += 1
    return 0


@compiled
def find_leaves(tree: Doubles, leaves: Int64s, points: Doubles, count: int) -> int:
    """Find the leaf at each fraction of the cumulative sum. Overwrites `points`."""
    for i in range(count):
        leaves[i] = 0
        points[i] *= tree[1]
    level = 2
    while level < tree.size:
        for i in range(count):
            left = level + 2 * leaves[i]
            go_right = (points[i] >= tree[left]) & (tree[left + 1] > 0)
            points[i] -= tree[left] * go_right
            leaves[i] = 2 * leaves[i] + go_right
        level *= 2
    return 0
