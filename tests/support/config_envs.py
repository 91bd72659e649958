"""Envs that print, fail or get interrupted, for tests of the command line."""

import atexit
import os
import signal

import gymnasium


class Eventful(gymnasium.Wrapper):
    """CartPole, with something happening at its 40th step."""

    def __init__(self, event):
        super().__init__(gymnasium.make("CartPole-v1"))
        self._event, self._steps = event, 0

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self._steps += 1
        if self._steps == 40:
            if self._event == "nan":
                reward = float("nan")
            elif self._event == "raise":
                raise ZeroDivisionError("the simulator broke")
            elif self._event == "exit":
                raise SystemExit(0)
            elif self._event == "markup":
                print("[/closed] [red]half", end="", flush=True)
                print(" a line")
                print("never ended", end="")
            else:
                os.kill(os.getpid(), signal.Signals[self._event])
        return observation, reward, *rest


def noisy(at_exit=False):
    print("from Python")
    os.write(1, b"from C\n")
    if at_exit:
        atexit.register(os.write, 1, b"at exit\n")
    return gymnasium.make("CartPole-v1")
