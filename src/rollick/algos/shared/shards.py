"""How a minibatch is split among threads."""

from rollick.kernels.mlp import BLOCK_ROWS

_MOST_SHARDS = 64
_GRADIENT_FLOATS = 2**26  # for all shards together


def shard_count(rows: int, parameters: int) -> int:
    """How many gradients a minibatch's blocks are summed into, each by one task.

    It depends on the sizes alone, and shards are added in order, so the thread count does not change the
    result. More shards keep more cores busy, but each must be written and read once more.
    """
    blocks = -(-rows // BLOCK_ROWS)
    wanted = max(min(blocks, 2), blocks // 4)
    return max(1, min(wanted, _MOST_SHARDS, _GRADIENT_FLOATS // parameters))
