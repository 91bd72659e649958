"""Plays a run's policy against every line of play, from both seats, and counts the lines that it loses."""

import sys
from collections import Counter
from typing import Any

import numpy as np

import rollick

_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def endings(policy: Any, is_its_turn: bool, own: frozenset[int], other: frozenset[int]) -> Counter[str]:
    for name, squares in (("won", own), ("lost", other)):
        if any(squares.issuperset(line) for line in _LINES):
            return Counter([name])
    if not (free := set(range(9)) - own - other):
        return Counter(["drawn"])
    if not is_its_turn:
        return sum((endings(policy, True, own, other | {square}) for square in free), Counter())
    planes = np.array([[square in own, square in other] for square in range(9)], np.int8).reshape(3, 3, 2)
    move, _ = policy.predict({"observation": planes, "action_mask": np.isin(np.arange(9), list(free))})
    return endings(policy, False, own | {int(move)}, other)


def every_line(policy: Any) -> list[Counter[str]]:
    return [endings(policy, moves_first, frozenset(), frozenset()) for moves_first in (True, False)]


if __name__ == "__main__":
    for run in sys.argv[1:]:
        for seat, counts in enumerate(every_line(rollick.load(run)), 1):
            print(f"{run}, seat {seat}: {counts['won']} lines won, {counts['drawn']} drawn, {counts['lost']} lost")
