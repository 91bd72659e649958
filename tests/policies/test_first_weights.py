"""A gain of 0 is a gain like any other."""

import numpy as np
import pytest

import rollick


@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_both_backends_start_alike_with_an_actor_gain_of_zero(algo):
    settings = {"algo": algo, "preset": "none", "net.hidden": [4], "net.actor_gain": 0, "threads": 1}
    weights = {}
    for backend in ("compiled", "torch"):
        with rollick.Trainer("Pendulum-v1", settings | {"net.backend": backend}) as trainer:
            weights[backend] = {name: array.copy() for name, array in trainer.policy.weights().items()}
    assert not weights["torch"]["actor.head.weight"].any()
    for name, array in weights["compiled"].items():
        np.testing.assert_array_equal(weights["torch"][name], array, name)
