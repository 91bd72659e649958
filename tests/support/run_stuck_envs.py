"""Envs that block, or that have processes of their own. Each signals its job itself, so that no test has to watch."""

import ctypes
import multiprocessing
import os
import signal
import time

import gymnasium

from rollick.training import watchdog
from support.run_envs import Saving

IN_THE_THIRD_ITERATION = 55
"""Of one env's steps, with `run_tools.TINY`."""


class Stalling(Saving):
    """Sends a signal to the process `driver`, and blocks: in Python, in C, or in C with the interpreter lock held."""

    def __init__(self, driver=None, number=signal.SIGTERM, where="python", in_close=False):
        super().__init__()
        self.driver, self.number, self.where, self.in_close = driver or os.getpid(), number, where, in_close
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == IN_THE_THIRD_ITERATION:
            self.stall()
        return super().step(action)

    def stall(self):
        if self.where == "python":
            os.kill(self.driver, self.number)
            time.sleep(600)
        # The signal comes when the call has begun, and `system` goes on waiting after it.
        library = ctypes.CDLL(None) if self.where == "c" else ctypes.PyDLL(None)
        library.system(f"kill -{self.number:d} {self.driver}; while kill -0 {os.getpid()}; do sleep 0.1; done".encode())

    def close(self):
        if self.in_close:
            time.sleep(600)


def stalling_briefly(**kwargs):
    """For a sweep's worker, whose watchdog a test cannot reach otherwise."""
    watchdog.PATIENCE_SECONDS, watchdog.UNWINDING_SECONDS = 0.3, 600
    return Stalling(**kwargs)


class Forking(Saving):
    """Starts and ends a simulator at each reset."""

    def reset(self, *, seed=None, options=None):
        simulator = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,), daemon=True)
        simulator.start()
        simulator.terminate()  # at once, when the child has hardly begun
        simulator.join(60)
        status = simulator.exitcode
        simulator.kill()
        assert status == -signal.SIGTERM
        return super().reset(seed=seed)


class SignallingItsJob(Saving):
    steps = 0

    def __init__(self, number=None, stalls=False):
        super().__init__()
        self.number, self.stalls = number, stalls

    def step(self, action):
        self.steps += 1
        if self.number and self.steps == IN_THE_THIRD_ITERATION:
            os.kill(os.getppid(), self.number) if self.stalls else os.killpg(0, self.number)
            time.sleep(600 * self.stalls)
        return super().step(action)


def in_processes(number, context="fork", stalls=False):
    """Unless it `stalls`, the signal goes to the whole process group, as a terminal's Ctrl-C does."""
    makers = [lambda: SignallingItsJob(number, stalls), SignallingItsJob]
    return gymnasium.vector.AsyncVectorEnv(makers, context=context)
