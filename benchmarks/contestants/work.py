"""The work that every contestant is given, and how each reports. It needs no package, so any peer can import it."""

import json
import sys
from typing import Any

ENV = "CartPole-v1"
ENVS, ROLLOUT, EPOCHS, MINIBATCH, RATE = 64, 128, 4, 2048, 3e-4
ITERATIONS, WARM_UP_ITERATIONS = 64, 4
"""The first iterations are run but not timed."""
SOLVED_REWARD, SOLVED_EPISODES = 475.0, 100


def options() -> dict[str, Any]:
    """What the harness asks for: seed, threads, and the entry's own options."""
    return dict(json.loads(sys.argv[1]))


def report(steps: int, gradient_steps: int, reward: float | None, **more: float) -> None:
    print(json.dumps({"steps": steps, "gradient_steps": gradient_steps, "reward": reward, **more}))
