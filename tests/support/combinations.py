"""Numbered combinations of spaces, algorithm, backend and placement, and what the support page says of each."""

from typing import NamedTuple

import numpy as np

from support import random_spaces
from support.command import TESTS
from support.random_spaces import BOUNDED, DISCRETE, FOREIGN, UNBOUNDED, pick

ALGORITHMS = ("ppo", "impala", "dqn", "apex", "pqn", "sac", "simba", "td3", "bc", "iql")
WITH_REPLAY = ("dqn", "apex", "sac", "simba", "td3")
OFFLINE = ("bc", "iql")
BACKENDS = ("compiled", "torch")
PLACEMENTS = {"inline": 0.81, "remote": 0.12, "process": 0.04, "ray": 0.03}
ARRAYS = (*DISCRETE, *BOUNDED, *UNBOUNDED)


def _tables():
    """Each as {row: {column: cell}}."""
    for block in (TESTS.parent / "docs/reference/support.md").read_text(encoding="utf-8").split("\n\n"):
        if block.startswith("|"):
            head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in block.splitlines())
            yield {row[0]: dict(zip((name.strip("`") for name in head[1:]), row[1:], strict=True)) for row in rows}


SUPPORTED, RESUMES_EXACTLY = _tables()


def _has(kinds, wanted):
    return bool(set(kinds) & set(wanted))


ROWS = {
    "Box or discrete observations": (lambda case: _has(case.observations, ARRAYS), None),
    "Images": (lambda case: "image" in case.observations, None),
    "Discrete actions": (lambda case: _has(case.actions, DISCRETE), "needs Box actions"),
    "Box actions with bounds": (lambda case: _has(case.actions, BOUNDED), "needs discrete actions"),
    "Box actions that lack a bound": (lambda case: _has(case.actions, UNBOUNDED), "needs (discrete|finite)"),
    "A mask for discrete actions": (lambda case: case.mask and _has(case.actions, DISCRETE), None),
    "An `action_mask` key, but only Box actions": (
        lambda case: case.mask == "observation" and not _has(case.actions, DISCRETE),
        "does not apply to Box actions",
    ),
    "Text, Sequence, Graph or OneOf spaces": (
        lambda case: _has(case.observations + case.actions, FOREIGN),
        "is not supported",
    ),
    "Observations or actions of no values": (
        lambda case: {"empty"} in (set(case.observations), set(case.actions)),
        "hold no values",
    ),
    "Memory (`net.recurrent`)": (lambda case: case.memory != "none", "net.recurrent"),
    "Worker processes": (lambda case: case.placement == "process", "workers"),
    "Workers on Ray": (lambda case: case.placement == "ray", "workers"),
    "A remote learner": (lambda case: case.placement == "remote", None),
    "Memory and a remote learner": (lambda case: case.memory != "none" and case.placement == "remote", "net.recurrent"),
    "Several learners": (lambda case: False, None),  # each takes seconds to start; test_learners.py checks this row
}
"""For each row of the table: whether it describes a case, and what a refusal for that reason alone says."""


class Case(NamedTuple):
    number: int
    algorithm: str
    backend: str
    memory: str
    placement: str
    observations: list[str]
    actions: list[str]
    mask: str | None

    def __str__(self):
        return "-".join(map(str, self[:5]))

    @property
    def has_workers(self):
        return self.placement in ("process", "ray")

    def rows(self):
        return [row for row, (describes, _) in ROWS.items() if describes(self)]

    def obstacles(self):
        return [row for row in self.rows() if "no" in (SUPPORTED[row][self.algorithm], SUPPORTED[row][self.backend])]

    def resumes_exactly(self):
        row = "Workers" if self.has_workers else "No workers"
        return RESUMES_EXACTLY[row][self.algorithm] == "yes"

    def env(self):
        kwargs = {"observations": self.observations, "actions": self.actions, "mask": self.mask, "seed": self.number}
        return {"id": f"{random_spaces.__file__}:Drawn", "kwargs": kwargs}

    def settings(self):
        """Tiny, and with sizes and options that vary too."""
        random = np.random.default_rng([self.number, 1])
        algo = {"name": self.algorithm, "minibatch": pick(random, [5, 8]), "lr": 0.01}
        algo["normalize_observations"] = pick(random, [True, False])
        net = {"hidden": pick(random, [[8], [5, 3], [17]]), "backend": self.backend, "recurrent": self.memory}
        settings = {"env": self.env(), "algo": algo, "net": net, "preset": "none", "seed": self.number, "threads": 1}
        if self.algorithm in OFFLINE:
            algo["steps_per_iteration"], settings["data"] = 3, "episodes.parquet"
        else:
            algo["rollout"], settings["env"]["count"] = pick(random, [6, 9]), pick(random, [2, 3])
        if self.algorithm in WITH_REPLAY:
            algo |= {"warmup": 8, "updates_per_step": 0.25, "n_step": pick(random, [1, 3])}
            algo["replay"] = {"size": pick(random, [30, 200]), "prioritized": pick(random, [True, False])}
        if self.algorithm in ("dqn", "apex"):
            algo |= {"dueling": pick(random, [True, False]), "quantiles": pick(random, [1, 3])}
        if self.algorithm in ("ppo", "pqn"):
            algo["epochs"] = 2
        if self.algorithm == "pqn":
            net["layer_norm"] = True
        if "image" in self.observations:  # a wide orthogonal layer takes seconds to draw on a busy machine
            net["init"] = "kaiming"
        if self.memory != "none":
            net["recurrent_size"] = 3
            algo |= {"sequence_length": 4} if self.algorithm in ("ppo", "impala", *WITH_REPLAY) else {}
        if self.has_workers:
            settings["workers"] = {"count": 2, "backend": self.placement}
        return settings

    def traits(self):
        """What it covers. A refusal covers a row only if it has no other reason."""
        if obstacles := self.obstacles():
            row, *others = obstacles
            return set() if others else {(row, name) for name in self[1:3] if SUPPORTED[row][name] == "no"}
        found = {(self.algorithm, self.backend), ("memory", self.memory), ("mask", self.mask), self.placement}
        found |= {(row, self.algorithm) for row in self.rows() if row != "A remote learner"}
        return found | {("sees", kind) for kind in self.observations} | {("does", kind) for kind in self.actions}


def draw_case(number):
    """Most are drawn among what the algorithm is made for, since a refusal tests little else."""
    random = np.random.default_rng([number, 0])
    algorithm, backend = ALGORITHMS[number % len(ALGORITHMS)], pick(random, BACKENDS)

    def is_drawn(usual_chance, is_usual):
        return random.random() < (usual_chance if is_usual else 0.06)

    def kinds(usual):
        found = [pick(random, usual) for _ in range(pick(random, [1, 1, 2, 3, 4]))]
        odd = pick(random, [*[None] * 19, "empty", "empty", "nothing", pick(random, list(FOREIGN))])
        return ["empty"] if odd == "nothing" else random.permutation(found + [odd] * bool(odd)).tolist()

    made_for = dict.fromkeys(("dqn", "apex", "pqn"), DISCRETE) | dict.fromkeys(("sac", "simba", "td3"), BOUNDED)
    observations, actions = kinds(ARRAYS), kinds(made_for.get(algorithm, ARRAYS) if random.random() < 0.85 else ARRAYS)
    if is_drawn(0.3, True):
        observations = [*observations[1:], "image"]
    has_memory = is_drawn(0.5, algorithm in ("ppo", "impala", *WITH_REPLAY))
    has_choices, mask = _has(actions, DISCRETE), None
    if is_drawn(0.5, has_choices):
        mask = pick(random, ["observation", "info", "method"]) if has_choices else "observation"
    memory = pick(random, ["lstm", "gru"]) if has_memory else "none"
    placement = str(random.choice(list(PLACEMENTS), p=list(PLACEMENTS.values())))
    return Case(number, algorithm, backend, memory, placement, observations, actions, mask)


def covering_cases(among=3000):
    """A few that have every trait of the first so many. Workers start slowly, so each kind gets one case, compiled."""
    cases = [draw_case(number) for number in range(among)]
    spread = [case for case in cases if case.has_workers and case.backend == "compiled" and not case.obstacles()]
    chosen = [
        next(case for case in spread if (case.placement, case.algorithm) == wanted)
        for wanted in (("process", "apex"), ("ray", "ppo"))
    ]
    covered = {trait for case in chosen for trait in case.traits()}
    left = [(case, case.traits()) for case in cases if not case.has_workers or case.algorithm in OFFLINE]
    while left := [(case, traits - covered) for case, traits in left if traits - covered]:
        case, covered = max(left, key=lambda pair: len(pair[1]))
        chosen.append(case)
    return sorted(chosen)
