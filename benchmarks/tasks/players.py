"""Players of Connect Four to measure a policy against, as in: rollick eval RUN --opponent players.py:Lookahead"""

import random

import numpy as np

_LINES = np.array(
    [
        [(row + step * down) * 7 + column + step * across for step in range(4)]
        for row in range(6)
        for column in range(7)
        for down, across in ((0, 1), (1, 0), (1, 1), (1, -1))
        if row + 3 * down < 6 and 0 <= column + 3 * across < 7
    ]
)


def _after(board: np.ndarray, piece: int) -> dict[int, np.ndarray]:
    """The boards that each legal move gives."""
    boards = {}
    for column in np.flatnonzero(board[:7] == 0).tolist():
        boards[column] = board.copy()
        boards[column][column + 7 * np.flatnonzero(board[column::7] == 0)[-1]] = piece
    return boards


def _has_won(board: np.ndarray, piece: int) -> bool:
    return bool((board[_LINES] == piece).all(axis=1).any())


class Lookahead:
    """Sees its own move and the reply: it wins if it can, and otherwise leaves no win if it can. Ties fall by lot."""

    def __init__(self) -> None:
        self._random = random.Random(0)

    def __call__(self, observation: dict[str, np.ndarray]) -> int:
        planes = observation["observation"].reshape(42, 2)
        worth = {
            column: 1 if _has_won(board, 1) else -any(_has_won(reply, -1) for reply in _after(board, -1).values())
            for column, board in _after(planes[:, 0] - planes[:, 1], 1).items()
        }
        return self._random.choice([column for column, value in worth.items() if value == max(worth.values())])
