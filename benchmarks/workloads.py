"""Each workload: who runs it, and which pairs are compared. docs/reference/performance.md describes the work."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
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
    variables: dict[str, str] = field(default_factory=dict)

    def command(self, seed: int, threads: int | str) -> list[str]:
        python = python_for(self.peer)
        if self.script is None:
            settings = [f"seed={seed}", f"threads={threads}", f"stop.reward={work.SOLVED_REWARD}"]
            settings.append(f"stop.steps={work.SOLVING_STEPS}")
            return [python, "-m", "rollick", "train", "CartPole-v1", *settings, "--json"]
        script = Path(__file__).resolve().parent / "contestants" / f"{self.script}.py"
        return [python, str(script), json.dumps({"seed": seed, "threads": threads, **self.options})]


@dataclass(frozen=True)
class Workload:
    entries: list[Entry]
    pairs: list[tuple[Entry, Entry]]
    by_wall_time: bool = False
    """Whether the measure is the process's wall time, rather than steady steps a second."""
    servers: Callable[[], AbstractContextManager[None]] = nullcontext
    """They run for as long as the workload does."""

    def without(self, texts: list[str]) -> "Workload":
        kept = [entry for entry in self.entries if not any(text in entry.name for text in texts)]
        return replace(self, entries=kept, pairs=[pair for pair in self.pairs if all(entry in kept for entry in pair)])


def rollick(name: str, threads: tuple[int | str, ...] = ("auto",), copies: int = 1, **options: Any) -> Entry:
    """In `options`, two underscores stand for the dot of a config key."""
    settings = {key.replace("__", "."): value for key, value in options.items()}
    return Entry(f"Rollick{name}", "rollick_train", None, settings, threads, copies=copies)


def sb3(name: str, **options: Any) -> Entry:
    return Entry(f"SB3, {name}", "sb3_ppo", "sb3", options, threads=(1, 2))


def sbx(name: str, **options: Any) -> Entry:
    return Entry(f"SBX, {name}", "sb3_ppo", "sbx", {"library": "sbx", **options})


def rllib(name: str, threads: tuple[int, ...] = (1,), **options: Any) -> Entry:
    return Entry(f"RLlib{name}", "rllib_train", "rllib", options, threads)


def rl_games(**options: Any) -> Entry:
    return Entry("rl_games on EnvPool", "rl_games_ppo", "rl_games", options, threads=(1, 2))


def sample_factory(**options: Any) -> Entry:
    return Entry("Sample Factory", "sample_factory_ppo", "sample_factory", options)


def limit(what: str, task: str) -> Entry:
    """What the matmuls or the envs alone do on all cores. A ratio to it is the share of that limit."""
    name = {"matmul": "The matmul", "env": "Gymnasium's env"}[what]
    return Entry(f"{name} alone", f"{what}_alone", options={"task": task})


def off_policy_peers(task: str) -> list[Entry]:
    return [
        Entry("SB3", "sb3_off_policy", "sb3", {"task": task, "library": "stable_baselines3"}, (1, 2)),
        limit("matmul", task),
        Entry("SBX", "sb3_off_policy", "sbx", {"task": task, "library": "sbx"}),
        rllib("", (1, 2), task=task, runners=0),
    ]


def against(ours: list[Entry], theirs: list[Entry]) -> Workload:
    return Workload([*ours, *theirs], [(own, other) for own in ours for other in theirs])


def beside(ours: list[Entry], theirs: list[Entry]) -> Workload:
    """Our first is compared with all of theirs, and our others with their first."""
    pairs = [(ours[0], other) for other in theirs] + [(own, theirs[0]) for own in ours[1:]]
    return Workload([*ours, *theirs], pairs)


def on_ray(task: str) -> Workload:
    """Two workers each. RLlib steps Gymnasium's envs one by one, or its NumPy vector env."""
    ray = {"task": task, "workers__count": 2, "workers__backend": "ray"}
    ours = [rollick(", Ray", **ray), rollick(", Ray, Gymnasium's env", env__backend="gymnasium", **ray)]
    theirs = [
        rllib(f", {name}", task=task, runners=2, vectorize=mode)
        for name, mode in (("stock", "sync"), ("NumPy vector env", "vector_entry_point"))
    ]
    workload = against(ours, theirs)
    return Workload([*workload.entries, rollick(", processes", task=task, workers__count=2)], workload.pairs)


def sweep(task: str, peer_trials: int) -> Workload:
    ours = [
        Entry(f"Rollick, {name}", "rollick_sweep", None, {"task": task, "workers.backend": backend})
        for name, backend in (("processes", "process"), ("Ray", "ray"))
    ]
    theirs = [
        Entry(f"{name}, from {peer_trials} trials", f"{peer}_sweep", peer, {"task": task, "trials": peer_trials}, (1,))
        for name, peer in (("SB3", "sb3"), ("RLlib under Tune", "rllib"))
    ]
    return replace(against(ours, theirs), by_wall_time=True)


def sleepy(backend: str, count: int) -> Entry:
    return rollick(f", {count} on {backend}", task="sleepy", workers__backend=backend, workers__count=count)


@contextmanager
def tracker_servers() -> Iterator[None]:
    """The tests' MLflow server and mongod, on the same cores as training."""
    sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
    from support.tracker_servers import MLflowServer, MongoServer

    with (
        tempfile.TemporaryDirectory() as folder,
        MLflowServer(Path(folder)) as mlflow,
        MongoServer(Path(folder)) as mongo,
    ):
        os.environ.update(MLFLOW_TRACKING_URI=mlflow.ready().url, MONGO_URL=mongo.ready().url())
        yield


def tracking() -> Workload:
    """W1 for five times as long, so that it spans batches to every tracker."""
    track = {"tensorboard": True, "mlflow": True, "sacred": {"mongo": {"url_from": "MONGO_URL"}}}
    tracked, alone = rollick(", all trackers", stop__iterations=480, track=track), rollick("", stop__iterations=480)
    return Workload([tracked, alone], [(tracked, alone)], servers=tracker_servers)


def steady_cartpole() -> Workload:
    # LLVM compiles for a Haswell, so not one instruction of AVX-512 is left. The peers keep theirs.
    haswell = {"ROLLICK_SIMD": "avx2", "NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
    ours = [
        rollick(""),
        rollick(", one thread", (1,)),
        replace(rollick(", AVX2 only"), variables=haswell),
        rollick(", torch backend", (1, 2), net__backend="torch"),
        rollick(", Gymnasium's env (W1g)", env__backend="gymnasium"),
        rollick(", Gymnasium's env, two workers (W1g)", env__backend="gymnasium", workers__count=2),
    ]
    theirs = [
        sb3("stock"),
        limit("matmul", "cartpole"),
        Entry("rejax", "rejax_ppo", "rejax"),
        sb3("NumPy vector env", vector=True),
        sbx("NumPy vector env", vector=True),
        rl_games(),
        sample_factory(),
        rllib(", NumPy vector env", runners=0, vectorize="vector_entry_point"),
    ]
    workload, env_alone = beside(ours, theirs), limit("env", "cartpole")
    return Workload([*workload.entries, env_alone], [*workload.pairs, (ours[-1], env_alone)])


def both_cores(task: str) -> Workload:
    """The ratio is twice the share that two threads reach of two one-thread runs side by side."""
    together, apart = rollick(", two threads", (2,), task=task), rollick(", each of two runs", (1,), 2, task=task)
    return beside([together], [apart, limit("matmul", task)])


def on_more_cores(task: str, *, with_workers: bool) -> Workload:
    """For a machine with 16 cores."""
    one, *more = (
        rollick(f" on {cores}", (cores,), task=task, workers__count=cores if with_workers and cores > 1 else 0)
        for cores in (1, 4, 16)
    )
    return against(more, [one])


def solving() -> Workload:
    ours = [Entry("Rollick", None), Entry("Rollick, very first run", None, empty_cache=True)]
    theirs = [
        sb3("Zoo settings", solve=True),
        sbx("Zoo settings", solve=True),
        Entry("rejax", "rejax_ppo", "rejax", {"solve": True}),
        replace(rl_games(solve=True), threads=(1,)),  # its minibatches of 64 rows are too small to share
        sample_factory(solve=True),
        rllib("", runners=2, solve=True),
    ]
    return replace(beside(ours, theirs), by_wall_time=True)


def rsl_rl(**options: Any) -> Entry:
    return Entry("RSL-RL", "rsl_rl_ppo", "rsl_rl", options)


def on_a_gpu(device: str) -> dict[str, Workload]:
    """For gpu.py. A GPU needs more iterations for a steady rate, and the first ones capture the graphs."""
    wide = {"iterations": (6, 100), "device": device}
    sac = {"task": "sac", "iterations": (12, 44), "device": device}
    pong = {"task": "pong", "iterations": (3, 9), "device": device}
    rejax = Entry("rejax", "rejax_ppo", "rejax", {"task": "wide", **wide})
    sb3_sac = Entry("SB3", "sb3_off_policy", "sb3", {"library": "stable_baselines3", **sac})
    robot = {"task": "tensor robot", "iterations": (6, 40), "device": device}

    def ours(**options: Any) -> list[Entry]:
        return [rollick("", **options), rollick(", without CUDA graphs", net__cuda_graphs=False, **options)]

    return {
        "W10": against(ours(**robot), [rsl_rl(**robot)]),
        "W1w": against(ours(task="tensor wide", **wide), [rejax]),
        "W3": against(ours(**sac), [sb3_sac]),
        "Atari": against(ours(workers__count=min(os.cpu_count() or 1, 8), **pong), [sb3("stock", **pong)]),
    }


SHARING = [
    (rollick(f"{name}, two runs at once", copies=2, **options), rollick(name, **options))
    for name, options in (("", {}), (", torch backend", {"net__backend": "torch"}))
]
SCALING = [(sleepy(backend, 16), sleepy(backend, 1)) for backend in ("process", "ray")]

WORKLOADS = {
    "W1": steady_cartpole(),
    "W1w": both_cores("wide"),
    "threads": both_cores("cartpole"),
    "W1w-cores": on_more_cores("wide", with_workers=False),
    "W5-cores": on_more_cores("cheetah", with_workers=True),
    "W2": solving(),
    "W3": beside([rollick("", task="sac")], off_policy_peers("sac")),
    "W4": beside(
        [rollick("", task="dqn"), rollick(", with double Q-learning", task="dqn", algo__double=True)],
        off_policy_peers("dqn"),
    ),
    "W5": beside(
        [rollick(", two workers", task="cheetah", workers__count=2), rollick(", no workers", task="cheetah")],
        [
            sb3("stock", task="cheetah"),
            limit("env", "cheetah"),
            sb3("an env a process", task="cheetah", processes=True),
            sbx("stock", task="cheetah"),
            rl_games(task="cheetah"),
        ],
    ),
    "W6": against(
        [
            rollick(f", two workers, {precision}", task="pong", net__precision=precision, workers__count=2)
            for precision in ("bf16", "float32")
        ],
        [sb3("stock", task="pong"), sb3("an env a process", task="pong", processes=True)],
    ),
    "W7": on_ray("cartpole"),
    "W8": beside([rollick("", task="lstm")], [sb3("RecurrentPPO", task="lstm"), limit("matmul", "lstm")]),
    "W9": beside(
        [rollick(", two workers", task="minatar", workers__count=2), rollick(", no workers", task="minatar")],
        [sb3("stock", task="minatar"), limit("matmul", "minatar")],
    ),
    "W10": beside([rollick("", task="robot")], [limit("matmul", "robot")]),
    "W10-tensor": against(  # On the host a final observation takes a row, so Rollick's rollouts have about 22 steps.
        [rollick("", task="tensor robot", iterations=(1, 11))], [rsl_rl(task="tensor robot", iterations=(1, 10))]
    ),
    "impala": on_ray("impala"),
    "sweep": sweep("zoo", 2),
    "sweep-W1": sweep("cartpole", 4),
    "scaling": Workload([entry for pair in SCALING for entry in pair], SCALING),
    "selfplay": against(
        [rollick("", task="four")],
        [
            Entry(f"RLlib, {name}", "rllib_selfplay", "rllib", {"task": "four", "runners": runners}, (threads,))
            for name, runners, threads in (("no env runners", 0, 1), ("two env runners", 2, 2))
        ],
    ),
    "tracking": tracking(),
    "sharing": Workload([entry for pair in SHARING for entry in pair], SHARING),
}
