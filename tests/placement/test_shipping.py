"""Code that exists only in the user's script, or in a file that it names, reaches the workers."""

import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import pytest

from rollick import InputError
from support.command import environment
from support.run_envs import Walk
from support.run_tools import assert_same_results, logged, train

pytestmark = pytest.mark.process

SCRIPT = """
import sys, threading
import gymnasium, rollick
from rollick import extend
from support.run_envs import Walk
from support.run_plugins import Tally

print("the script runs")
sys.path.append("elsewhere")
import neighbour

class Inner(Walk):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, neighbour.SCALE * reward, *rest

class Mine(Tally):
    class Config(Tally.Config):
        more: int = 1

lock = threading.Lock()
gymnasium.register("Unused-v0", lambda: lock)
gymnasium.register("Inner-v0", "__main__:Inner")
gymnasium.register("Middle-v0", lambda: gymnasium.make("Inner-v0").unwrapped, max_episode_steps=5)
extend.register_env("outer", lambda: gymnasium.make("Middle-v0"))
extend.register_algorithm("mine", Mine)
for workers in (0, 1):
    settings = {"preset": "none", "algo": "mine", "env.count": 3, "stop.iterations": 4, "workers.count": workers}
    rollick.train("outer", settings, out=f"with-{workers}", quiet=True)
"""

NETWORK_SCRIPT = """
import rollick, torch
from support.run_tools import train

class Squeeze(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 4)

rollick.extend.register_network("squeeze", Squeeze)
print(train(2, {"net.encoder": "squeeze", "workers.count": 1}).metrics["iteration"])
"""


def output_of(script):
    Path("script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, env=environment())
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_script_without_a_main_guard_runs_once_and_its_registrations_and_path_hold():
    Path("elsewhere").mkdir()
    Path("elsewhere/neighbour.py").write_text("SCALE = 3")
    assert output_of(SCRIPT) == "the script runs\n"
    assert logged("with-1") == logged("with-0") and len(logged("with-0")) == 4


@pytest.mark.slow
def test_a_network_registered_in_a_script_acts_in_a_worker():
    assert output_of(NETWORK_SCRIPT) == "2\n"


def test_an_env_and_an_algorithm_named_by_their_files():
    Path("my env.py").write_text("from support.run_envs import Walk\nclass Mine(Walk): pass")
    Path("algo.py").write_text("from rollick.algos.ppo import PPO\nclass Mine(PPO): pass")
    runs = [train(2, {"algo.name": "algo.py:Mine", "workers.count": count}, "my env.py:Mine") for count in (0, 1)]
    assert_same_results(*runs)


def test_a_factory_that_cannot_be_pickled_is_named_with_the_fix():
    lock = threading.Lock()

    def locked():
        with lock:
            return Walk()

    with pytest.raises(InputError, match=r"factory of .*locked cannot be sent.*_thread.lock.*workers.count=0"):
        train(1, {"workers.count": 2}, locked)
    gymnasium.register("Locked-v0", locked)
    try:
        with pytest.raises(InputError, match="registered as Locked-v0 cannot be sent"):
            train(1, {"workers.count": 2}, "Locked-v0")
    finally:
        del gymnasium.registry["Locked-v0"]
