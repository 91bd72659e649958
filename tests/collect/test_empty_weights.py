"""Workers get a policy only through its weights."""

from pathlib import Path

import pytest

import rollick
from rollick import InputError
from support.run_plugins import Levers

FORGETFUL = """
from support.run_plugins import Tally

class Forgetful(Tally):
    def make_learner(self, setup):
        learner = super().make_learner(setup)
        learner.policy.weights, learner.policy.load_weights = dict, bool
        return learner
"""


@pytest.mark.process
def test_a_policy_that_learns_and_has_no_weights_to_send_is_refused():
    Path("own.py").write_text(FORGETFUL)
    config = {"algo": "own.py:Forgetful", "env.count": 2, "workers.count": 1, "stop.iterations": 4}
    with pytest.raises(InputError, match=r"Favourite.weights\(\) is empty.*workers.count=0"):
        rollick.train(Levers, config, quiet=True)
