"""Each workload: who runs it, and which pairs are compared. docs/performance.md describes the work."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from contestants import work
from peers import python_for


@dataclass(frozen=True)
class Entry:
    name: str
    script: str | None
    """A file in contestants/, or None for the `rollick train` command, run until the env is solved."""
    peer: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    threads: tuple[int | str, ...] = ("auto",)
    """Each is run, and the best is reported."""
    empty_cache: bool = False
    copies: int = 1
    """How many run at once. The speed is their mean."""

    def command(self, seed: int, threads: int | str) -> list[str]:
        python = python_for(self.peer)
        if self.script is None:
            settings = [f"seed={seed}", f"threads={threads}", f"stop.reward={work.SOLVED_REWARD}", "stop.steps=2e6"]
            return [python, "-m", "rollick", "train", work.ENV, *settings, "--json"]
        script = Path(__file__).resolve().parent / "contestants" / f"{self.script}.py"
        return [python, str(script), json.dumps({"seed": seed, "threads": threads, **self.options})]


@dataclass(frozen=True)
class Workload:
    entries: list[Entry]
    pairs: list[tuple[Entry, Entry]]
    to_solved: bool = False
    """Whether the measure is the process's wall time, rather than steady steps a second."""


ONE_OR_TWO = (1, 2)
COMPILED = Entry("Rollick", "rollick_ppo")
ONE_THREAD = Entry("Rollick, one thread", "rollick_ppo", threads=(1,))
TORCH = Entry("Rollick, torch backend", "rollick_ppo", options={"net.backend": "torch"}, threads=ONE_OR_TWO)
PYTHON_ENV = Entry("Rollick, Gymnasium's env (W1g)", "rollick_ppo", options={"env.backend": "gymnasium"})
SB3 = Entry("SB3, stock", "sb3_ppo", "sb3", threads=ONE_OR_TWO)
SB3_VECTOR = Entry("SB3, NumPy vector env", "sb3_ppo", "sb3", {"vector": True}, ONE_OR_TWO)
REJAX = Entry("rejax", "rejax_ppo", "rejax")
ENV_ALONE = Entry("The env alone", "env_alone", threads=(1,))

CACHED = Entry("Rollick", None)
FIRST_RUN = Entry("Rollick, very first run", None, empty_cache=True)
SB3_TUNED = Entry("SB3, Zoo settings", "sb3_ppo", "sb3", {"solve": True}, ONE_OR_TWO)

TWO_COMPILED = Entry("Rollick, two runs at once", "rollick_ppo", copies=2)
ONE_TORCH = Entry("Rollick, torch backend", "rollick_ppo", options=TORCH.options)
TWO_TORCH = Entry("Rollick, torch backend, two runs at once", "rollick_ppo", options=TORCH.options, copies=2)

WORKLOADS = {
    "W1": Workload(
        [COMPILED, SB3, ONE_THREAD, REJAX, TORCH, SB3_VECTOR, PYTHON_ENV],
        [(COMPILED, SB3), (COMPILED, SB3_VECTOR), (PYTHON_ENV, SB3), (COMPILED, REJAX), (TORCH, SB3)],
    ),
    "W1g": Workload([PYTHON_ENV, SB3, ENV_ALONE], [(PYTHON_ENV, SB3), (PYTHON_ENV, ENV_ALONE)]),
    "W2": Workload([CACHED, SB3_TUNED, FIRST_RUN], [(CACHED, SB3_TUNED), (FIRST_RUN, SB3_TUNED)], to_solved=True),
    "sharing": Workload(
        [COMPILED, TWO_COMPILED, ONE_TORCH, TWO_TORCH], [(TWO_COMPILED, COMPILED), (TWO_TORCH, ONE_TORCH)]
    ),
}
