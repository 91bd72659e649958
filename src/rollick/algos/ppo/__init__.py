"""Proximal policy optimisation (Schulman et al., 2017).

`update.py` has the advantages and the epochs. The loss, on both backends, is in `shared/surrogate`.
"""

from rollick.algos.learner import Learner, Setup
from rollick.algos.ppo.config import PPOConfig
from rollick.algos.ppo.update import PPOLearner
from rollick.algos.shared.actor_critic import ActorCriticAlgorithm
from rollick.networks.architecture import Architecture
from rollick.networks.network import Network


class PPO(ActorCriticAlgorithm):
    Config = PPOConfig
    fixed_keys = (*ActorCriticAlgorithm.fixed_keys, "rnd.outputs", "rnd.target", "rnd.predictor")
    reads = "actions"

    def _learner_for(self, setup: Setup, network: Network) -> Learner:
        return PPOLearner(setup, network)

    def _architecture(self, setup: Setup) -> Architecture:
        return Architecture(setup.net, setup.spaces, value_heads=2 if setup.algo.rnd else 1)
