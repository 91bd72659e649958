"""A binary tree of sums, for sampling leaves in proportion to their values (Schaul et al., 2016).

Node 1 is the root, node i has the children 2i and 2i + 1, and the leaves are the array's second half.
"""

import numpy as np

from rollick.base.arrays import Doubles
from rollick.kernels.compiler import inner


def empty_tree(leaves: int) -> Doubles:
    return np.zeros(2 << (leaves - 1).bit_length())


@inner
def put(tree: Doubles, leaf: int, value: float) -> None:
    """Sets a leaf. Each sum above it is recomputed from its children, so that rounding errors do not accumulate."""
    node = len(tree) // 2 + leaf
    tree[node] = value
    while node > 1:
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@inner
def find(tree: Doubles, fraction: float) -> int:
    """The leaf at `fraction` of the way through the total, which must be positive. Never one whose value is zero."""
    node = 1
    rest = fraction * tree[1]
    while node < len(tree) // 2:
        node *= 2
        if rest >= tree[node] and tree[node + 1] > 0:
            rest -= tree[node]
            node += 1
    return node - len(tree) // 2
