"""Finds the algorithm that a config names."""

from rollick.algos.apex import Apex
from rollick.algos.bc import BC
from rollick.algos.dqn import DQN
from rollick.algos.impala import IMPALA
from rollick.algos.iql import IQL
from rollick.algos.learner import Algorithm
from rollick.algos.ppo import PPO
from rollick.algos.pqn import PQN
from rollick.algos.sac import SAC
from rollick.algos.simba import Simba
from rollick.algos.td3 import TD3
from rollick.base import imports
from rollick.base.errors import InputError, brief, did_you_mean
from rollick.base.registry import Registry

ALGORITHMS: Registry[type[Algorithm]] = Registry("algorithm", "rollick.algorithms")
ALGORITHMS.add("ppo", PPO)
ALGORITHMS.add("impala", IMPALA)
ALGORITHMS.add("dqn", DQN)
ALGORITHMS.add("apex", Apex)
ALGORITHMS.add("pqn", PQN)
ALGORITHMS.add("sac", SAC)
ALGORITHMS.add("simba", Simba)
ALGORITHMS.add("td3", TD3)
ALGORITHMS.add("bc", BC)
ALGORITHMS.add("iql", IQL)


def register_algorithm(name: str, algorithm: type[Algorithm]) -> None:
    """Lets `algo.name` be `name`."""
    ALGORITHMS.add(name, algorithm)


def find_algorithm(name: object) -> Algorithm:
    found = None
    if isinstance(name, str):
        found = imports.import_object(name, "algo.name") if imports.names_code(name) else ALGORITHMS.find(name)
    if found is None:
        known = ALGORITHMS.names()
        hint = did_you_mean(str(name), known) or f" The algorithms are: {', '.join(known)}."
        if name == "ddpg":
            hint = " DDPG is algo=td3 algo.twin_critics=false algo.policy_delay=1 algo.target_noise=0."
        raise InputError(f"algo.name: there is no algorithm {brief(name)}.{hint}")
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(f"algo.name: {name} is not a subclass of rollick.extend.Algorithm.")
    return found()
