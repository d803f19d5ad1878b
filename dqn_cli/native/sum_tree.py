"""A sum tree in one array: the root is cell 1, cell i has children 2i and 2i + 1.

Both kernels go level by level over the whole batch, so that their cache misses overlap.
"""

from dqn_cli.native.language import Doubles, Int64s, compiled


@compiled
def set_leaves(tree: Doubles, leaves: Int64s, values: Doubles) -> int:
    first_leaf = tree.size // 2
    for i in range(leaves.size):
        tree[first_leaf + leaves[i]] = values[i]
    height = 1
    while first_leaf >> height:
        for i in range(leaves.size):
            # Summed afresh: adding differences would let rounding errors build up.
            node = (first_leaf + leaves[i]) >> height
            tree[node] = tree[2 * node] + tree[2 * node + 1]
        height += 1
    return 0


@compiled
def find_leaves(tree: Doubles, points: Doubles, leaves: Int64s) -> int:
    """Find the leaf in which each point of the cumulative sum lies. Overwrites `points`."""
    for i in range(leaves.size):
        leaves[i] = 0
    level = 2
    while level < tree.size:
        for i in range(leaves.size):
            left = level + 2 * leaves[i]
            go_right = (points[i] >= tree[left]) & (tree[left + 1] > 0)
            points[i] -= tree[left] * go_right
            leaves[i] = 2 * leaves[i] + go_right
        level *= 2
    return 0
