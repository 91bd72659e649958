"""IMPALA (Espeholt et al., 2018): collectors do not wait for the learner, and V-trace corrects for their lag.

`update.py` has the advantages. The loss, on both backends, is in `shared/surrogate`.
"""

from rollick.algos.impala.config import IMPALAConfig
from rollick.algos.impala.update import IMPALALearner
from rollick.algos.learner import Learner, Setup
from rollick.algos.shared.actor_critic import ActorCriticAlgorithm
from rollick.data.buffer import Buffer, ColumnRolloutBuffer
from rollick.networks.network import Network


class IMPALA(ActorCriticAlgorithm):
    Config = IMPALAConfig
    is_asynchronous = True

    def _learner_for(self, setup: Setup, network: Network) -> Learner:
        return IMPALALearner(setup, network)

    def make_buffer(self, setup: Setup) -> Buffer:
        return ColumnRolloutBuffer(setup.algo.minibatch)
