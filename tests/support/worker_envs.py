"""Envs that misbehave in a worker process, and record what happens as files in the working folder."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np

from rollick import RollickWarning
from support.run_envs import Saving, Walk


def worker():
    return int(os.environ.get("ROLLICK_WORKER", -1))


def marks(kind):
    return sorted(path.name.removeprefix(f"{kind}-") for path in Path().glob(f"{kind}-*"))


def pids():
    """Of every process that made a `Traced`, and of their simulators."""
    return [int(mark) for mark in marks("pid")]


class Traced(Saving):
    """The second env of worker 1 has the `fault` in its step `at`. `pause` is slept in each of that worker's steps."""

    made = 0

    def __init__(self, fault=None, at=20, pause=0.0, simulator=False):
        super().__init__()
        self.label, self.steps = f"{worker()}.{Traced.made}", 0
        self.fault, self.at, self.pause = fault if self.label == "1.1" else None, at, pause * (worker() == 1)
        Traced.made += 1
        Path(f"pid-{os.getpid()}").touch()
        Path(f"made-{self.label}").touch()
        if simulator:
            Path(f"pid-{subprocess.Popen(['sleep', '600']).pid}").touch()

    def step(self, action):
        self.steps += 1
        time.sleep(self.pause)
        observation, reward, *rest = super().step(action)
        if self.fault and self.steps == self.at:
            reward = getattr(self, self.fault)() or reward
        return observation, reward, *rest

    def close(self):
        Path(f"closed-{self.label}").touch()

    def fail(self):
        raise ZeroDivisionError("the gearbox")

    def fail_when_told(self):
        while not Path("told").exists():
            time.sleep(0.01)
        Path("failing").touch()
        self.fail()

    def pay_nan(self):
        return float("nan")

    def pay_text(self):
        return "much"

    def segfault(self):
        os.kill(os.getpid(), signal.SIGSEGV)

    def vanish(self):
        os._exit(7)

    def stick(self):
        """In C, with the interpreter lock held, so that no thread or handler of this process can run."""
        Path("stuck").touch()
        while True:
            ctypes.PyDLL(None).sleep(600)

    def interrupt(self):
        """Signals both processes once worker 0 has finished its segment, and waits for the driver to notice."""
        time.sleep(0.3)
        for process in (os.getpid(), os.getppid()):
            os.kill(process, signal.SIGTERM)
        time.sleep(0.5)

    def linger(self):
        """Makes the rest of the segment slow, unless the run has been resumed."""
        self.pause = 0.0 if Path("lingering").exists() else 0.5
        Path("lingering").touch()


class Talkative(Walk):
    """Prints, warns and logs, and its final info says where it ran."""

    def __init__(self, env_config):
        super().__init__()
        self.place = env_config.worker_index, env_config.num_workers

    def reset(self, *, seed=None, options=None):
        self.seed = getattr(self, "seed", seed)
        return super().reset(seed=seed)

    def step(self, action):
        os.write(1, b"from C\n")
        warnings.warn("mind the gap", RollickWarning, stacklevel=1)
        warnings.warn("old lever", FutureWarning, stacklevel=1)
        logging.getLogger("rollick").info("oiling")
        *result, _ = super().step(action)
        facts = {"seed": self.seed, "place": self.place, "threads": os.environ.get("OMP_NUM_THREADS")}
        odd = {"lock": threading.Lock(), "nested": {"array": np.arange(2), "module": sys}, "list": [1, sys]}
        return *result, facts | odd


def vector():
    return gymnasium.vector.SyncVectorEnv([Walk] * 3)


class Slow(Traced):
    def step(self, action):
        time.sleep(0.002)
        np.random.random()
        return super().step(action)


class Once(Traced):
    """A worker that replaces the first does not repeat the fault."""

    def __init__(self, fault, **options):
        super().__init__(fault, **options)
        if self.fault and len(marks("pid")) > 2:
            self.fault = None


class Numbering(gymnasium.Env):
    """Shows its process and its step, and pays 1 a step for ever. Worker 1 dies once, in the middle of a segment."""

    observation_space, action_space = gymnasium.spaces.Box(0, np.inf, (2,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.shown = np.array([os.getpid(), 0], np.float32)
        return self.shown.copy(), {}

    def step(self, action):
        self.shown[1] += 1
        time.sleep(0.001)
        if worker() == 1 and self.shown[1] == 20 and not Path("died").exists():
            Path("died").touch()
            os._exit(7)
        return self.shown.copy(), 1.0, False, False, {}


class Far(gymnasium.Env):
    """Its observations lie near 1,800, and the second never varies."""

    observation_space, action_space = gymnasium.spaces.Box(0, np.inf, (2,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return np.array([self.np_random.normal(1800, 0.01), 1800.1], np.float32), 1.0, False, False, {}


class Fatal(Walk):
    """Kills worker 1, once."""

    def step(self, action):
        if worker() == 1 and not Path("died").exists():
            Path("died").touch()
            os._exit(7)
        return super().step(action)
