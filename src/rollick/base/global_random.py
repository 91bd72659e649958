"""A seeded state for `np.random` and `random`, from which many envs draw."""

import random
from typing import Any

import numpy as np
from numpy.random import get_bit_generator, set_bit_generator  # type: ignore[attr-defined]

from rollick.base.arrays import State
from rollick.base.seeds import derive_seed


class GlobalRandom:
    """Inside a `with` block, the global generators draw from this object's streams.

    The program's own streams are put back afterwards. Left seeded, they would give a script that draws the settings
    of its runs the same ones each time.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._numpy = np.random.MT19937(derive_seed(seed, "numpy"))
        self._python = random.Random(derive_seed(seed, "python")).getstate()
        self._spare_normal: float | None = None
        self._keeps_spare_normal = True

    def __enter__(self) -> None:
        self._outer_numpy = get_bit_generator()
        self._outer_python = random.getstate()
        set_bit_generator(self._numpy)
        random.setstate(self._python)
        if self._spare_normal is not None:
            np.random.set_state({**self._numpy.state, "has_gauss": 1, "gauss": self._spare_normal})
        self._keeps_spare_normal = True

    def drop_spare_normal(self) -> None:
        """NumPy draws normal numbers in pairs, and asking it for the unused one costs more than the rest of a block.

        Call this at the end of a block that ends at the same draw in every run.
        """
        self._keeps_spare_normal = False

    def __exit__(self, *_: object) -> None:
        state: Any = np.random.get_state(legacy=False) if self._keeps_spare_normal else {}
        self._spare_normal = state["gauss"] if state.get("has_gauss") else None
        self._python = random.getstate()
        set_bit_generator(self._outer_numpy)
        random.setstate(self._outer_python)

    def reseeded(self) -> "GlobalRandom":
        return GlobalRandom(self._seed)

    def was_drawn_from(self) -> bool:
        fresh = self.reseeded()
        return self._python != fresh._python or not np.array_equal(self._numpy_words(), fresh._numpy_words())

    def _numpy_words(self) -> Any:
        state = self._numpy.state["state"]
        return np.append(state["key"], np.uint32(state["pos"]))

    def state_dict(self) -> State:
        """Streams that nothing has drawn from follow from their seed."""
        if not self.was_drawn_from():
            return {"seed": str(self._seed), "drawn": None}
        _, python_words, python_normal = self._python
        drawn = {
            "numpy": self._numpy_words(),
            "numpy_normal": self._spare_normal,
            "python": np.array(python_words, np.uint32),
            "python_normal": python_normal,
        }
        return {"seed": str(self._seed), "drawn": drawn}

    @classmethod
    def from_state(cls, state: State) -> "GlobalRandom":
        loaded = cls(int(state["seed"]))
        if drawn := state["drawn"]:
            words = drawn["numpy"]
            loaded._numpy.state = {"bit_generator": "MT19937", "state": {"key": words[:-1], "pos": int(words[-1])}}
            loaded._spare_normal = drawn["numpy_normal"]
            loaded._python = random.Random.VERSION, tuple(drawn["python"].tolist()), drawn["python_normal"]
        return loaded


def seed_this_process(seed: int) -> None:
    """Seeds the global generators for good, in a process that runs nothing but an env."""
    np.random.seed(derive_seed(seed, "numpy") % 2**32)
    random.seed(derive_seed(seed, "python"))
