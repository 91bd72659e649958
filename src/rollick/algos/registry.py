"""Finds the algorithm that a config names."""

from rollick.algos.learner import Algorithm
from rollick.algos.ppo import PPO
from rollick.base import imports
from rollick.base.errors import InputError, brief, did_you_mean
from rollick.base.registry import Registry

ALGORITHMS: Registry[type[Algorithm]] = Registry("algorithm", "rollick.algorithms")
ALGORITHMS.add("ppo", PPO)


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
        raise InputError(f"algo.name: there is no algorithm {brief(name)}.{hint}")
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise InputError(f"algo.name: {name} is not a subclass of rollick.extend.Algorithm.")
    return found()
