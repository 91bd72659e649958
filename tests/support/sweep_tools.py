"""Tiny sweeps, and envs and callbacks for them."""

import json
import os
import signal
import time
from pathlib import Path

import rollick
from support.run_faulty_envs import Sound
from support.run_tools import TINY

SMALL = TINY | {"env": "CartPole-v1", "stop.steps": 600, "tune.fresh_seeds": 0, "tune.fresh_episodes": 0}
HERE = {"tune.parallel": 0}
RATES = {"algo.lr": {"grid": [1e-4, 1e-3, 1e-2]}}


def tune(settings, **options):
    return rollick.tune(SMALL | HERE, settings, quiet=True, **options)


def search(function, settings, **options):
    """A sweep of a function, which trains nothing."""
    return rollick.tune({"tune.fresh_seeds": 0} | HERE, settings, function=function, quiet=True, **options)


def record_of(sweep):
    return json.loads(Path(sweep, "sweep.json").read_text())


def outcomes(sweep):
    return [(trial.run.name, trial.values, trial.status, trial.score, trial.steps) for trial in sweep.trials]


class Faulty(Sound):
    """Has its fault for as long as there is no file called fixed."""

    def __init__(self, fault=None):
        self.fault = None if Path("fixed").exists() else fault

    def step(self, action):
        if self.fault == "raises":
            raise ZeroDivisionError("the simulator gave up")
        if self.fault == "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(action)


class Holding(rollick.Callback):
    """Keeps the trials whose folders begin with `name` waiting at an iteration, while there is a file called hold."""

    def __init__(self, name, iteration):
        self.name, self.iteration = name, iteration

    def on_iteration(self, metrics):
        if self.trainer.path.name.startswith(self.name) and metrics["iteration"] == self.iteration:
            Path("held").touch()
            while Path("hold").exists() and not self.trainer._interrupts.requested():
                time.sleep(0.01)


class Deaf(Holding):
    """Hears of the interrupt, and stays where it is."""

    def on_iteration(self, metrics):
        super().on_iteration(metrics)
        Path("heard").touch()
        time.sleep(600)


class EndingSeedZero(rollick.Callback):
    def on_iteration(self, metrics):
        if self.trainer.config.seed == 0:
            self.stop()


class Noting(rollick.Callback):
    def on_iteration(self, metrics):
        self.log("pid", os.getpid())


class NotingResources(rollick.Callback):
    def on_iteration(self, metrics):
        import ray

        bundles = ray.util.get_current_placement_group().bundle_specs
        self.log("reserved_cpus", sum(bundle["CPU"] for bundle in bundles))
