"""The learners that train one policy together, as one of them sees it."""

from collections.abc import Sequence

import numpy as np

from rollick.base.arrays import Array, State
from rollick.base.device import DeviceArray, namespace


class Group:
    """This one has a single learner. With several, all must make the same calls in the same order.

    They then get the same results, bit for bit.
    """

    rank = 0
    size = 1
    local_size = 1
    """How many share this machine."""

    def sum_in_place(self, array: DeviceArray) -> None:
        """For a tensor on a GPU, the host does not wait."""

    def gather(self, state: State) -> list[State]:
        """Each learner's, by rank."""
        return [state]

    def counts(self, count: int) -> list[int]:
        """Each learner's, by rank."""
        return [count]

    def joined(self, *arrays: Array) -> Sequence[Array]:
        """Each of these with the other learners' rows."""
        if self.size == 1:
            return arrays
        gathered = [state["arrays"] for state in self.gather({"arrays": arrays})]
        return [np.concatenate(parts) for parts in zip(*gathered, strict=True)]

    def means(self, arrays: Sequence[DeviceArray], weight: int) -> Sequence[DeviceArray]:
        """The learners' weighted mean of each array. They are all NumPy's, or all tensors."""
        if self.size == 1:
            return arrays
        xp = namespace(arrays[0])
        flat = [array.reshape(-1) for array in arrays]
        sums = xp.concatenate([*flat, xp.ones_like(flat[0][:1])])
        with np.errstate(over="ignore", invalid="ignore"):  # an updater reports what is not finite
            sums *= weight
            self.sum_in_place(sums)
            means = sums / sums[-1]
        ends = np.cumsum([len(part) for part in flat]).tolist()
        spans = zip([0, *ends], ends, arrays, strict=False)
        return [means[start:stop].reshape(array.shape) for start, stop, array in spans]

    def moments(self, count: int, mean: DeviceArray, variance: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """The mean and the variance of all learners' values, from those of this one's `count` values."""
        if self.size == 1:
            return mean, variance
        [pooled] = self.means([mean], count)
        return pooled, self.means([variance + (mean - pooled) ** 2], count)[0]


ALONE = Group()
