"""Keeps each step's `info` as JSON in a temporary file, until its row is written."""

import json
import math
from typing import IO, Any

import numpy as np

from rollick.base.arrays import Integers
from rollick.data.observations import MASK_KEY

_MAX_ITEMS = 1024
_MAX_DEPTH = 8


def _plain(value: Any, depth: int) -> Any:
    """What JSON cannot hold becomes null, as does a large array, such as a picture."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist() if value.size <= _MAX_ITEMS else None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict) and depth:
        return {str(key): _plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple) and depth and len(value) <= _MAX_ITEMS:
        return [_plain(item, depth - 1) for item in value]
    return value if isinstance(value, int | str) else None


class InfoLog:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._end = 0

    def add(self, info: dict[str, Any]) -> tuple[int, int]:
        """Returns where the text starts, and its length."""
        plain = _plain({key: info[key] for key in info if key != MASK_KEY}, _MAX_DEPTH)
        text = json.dumps(plain, separators=(",", ":"))
        length = self._file.write(text.encode())
        self._end += length
        return self._end - length, length

    def read(self, places: Integers) -> list[str]:
        """For [row, 2] as `add` gave them. A length of 0 is an empty info."""
        texts = ["{}"] * len(places)
        for row in np.flatnonzero(places[:, 1]).tolist():
            self._file.seek(places[row, 0])
            texts[row] = self._file.read(places[row, 1]).decode()
        self._file.seek(self._end)
        return texts
