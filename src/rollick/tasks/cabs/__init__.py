"""A cab driver's month: `rollick/Cabs-v0`, and drivers to compare a policy with. See docs/guides/cabs.md."""

from rollick.tasks.cabs.env import Cabs
from rollick.tasks.cabs.planning import Greedy, Optimal

__all__ = ["Cabs", "Greedy", "Optimal"]
