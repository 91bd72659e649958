"""A baseline that asks for `env` gets it, in an evaluation only."""

import numpy as np
import pytest

import rollick
from rollick.policies.simple import Scripted
from support.env_probes import Constant, record


def test_it_gets_the_env_beneath_any_stack_unless_the_parameter_has_a_default():
    seen = []
    for player in (lambda observation, env: seen.append(env) or 0, lambda observation, env=1: seen.append(env) or 0):
        rollick.evaluate(lambda: Constant(1), {"env.frame_stack": 2}, policy=player, episodes=1, trajectories=True)
    assert np.shape(seen[0].timestep.observation) == (1, 2) and seen[1] == 1


def test_elsewhere_it_is_refused():
    with pytest.raises(rollick.InputError, match="only a player in `rollick eval`"):
        record(Constant, policy=lambda spaces: Scripted(lambda observation, env: 0, "frozen", spaces))
