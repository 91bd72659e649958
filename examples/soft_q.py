"""Soft Q-learning (Haarnoja et al., 2017) for discrete actions. docs/guides/new_algorithm.md explains it.

rollick train CartPole-v1 algo=examples/soft_q.py:SoftQ stop.steps=100_000
"""

import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field

from rollick import InputError, extend


def soften(q_values, mask, temperature):
    """Each allowed choice's probability, and the state's value: temperature * log sum exp(Q / temperature)."""
    logits = np.where(mask, q_values / temperature, -1e30)
    log_total = np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return np.exp(logits - log_total), temperature * log_total[:, 0]


def q_loss(q_values, taken, target):
    """`taken` is one-hot. Only methods that NumPy's arrays and torch's tensors both have are used."""
    values = (q_values * taken).sum(1)
    return {"loss": ((values - target) ** 2).mean(), "q_mean": values.mean()}


def q_derivative(q_values, taken, target):
    errors = (q_values * taken).sum(1) - target
    return 2 * errors[:, None] * taken / len(errors)


class SoftQPolicy(extend.Policy):
    def __init__(self, setup):
        super().__init__(setup.spaces)
        if not isinstance(setup.spaces.action, Discrete):
            raise InputError(f"SoftQ needs Discrete actions, but the env has {setup.spaces}.")
        spec = extend.standard_spec(setup.net, setup.spaces, {"q": setup.spaces.choices})
        self.network = extend.build_network(spec, setup.hardware(setup.algo.minibatch), setup.seed)
        self.temperature = setup.algo.temperature

    def act(self, inputs, first, state, active, streams):
        chances, _ = soften(self.network.infer(inputs), inputs.mask, self.temperature)
        if streams is not None:
            totals = chances.cumsum(axis=1)
            chances = totals > extend.uniform_each(streams)[:, None] * totals[:, -1:]
        action = chances.argmax(axis=1)[:, None].astype(np.float32)
        return extend.Decision(action, action, log_prob=np.zeros(len(action), np.float32))

    def weights(self):
        return self.network.weights()

    def load_weights(self, weights):
        self.network.load_weights(weights)


class SoftQLearner(extend.Learner):
    def __init__(self, setup):
        self.config = setup.algo
        self.policy = SoftQPolicy(setup)
        self.segment_shape = extend.SegmentShape(rollout=8)
        self.target = self.policy.network.copy()
        self.updaters = {"q": extend.make_updater(self.policy.network, extend.Loss(q_loss, q_derivative), self.config)}

    def update(self, batch, steps):
        _, next_value = soften(self.target.infer(batch.following), batch.following.mask, self.config.temperature)
        target = batch.reward + batch.discount * next_value
        taken = np.float32(batch.action == np.arange(self.policy.spaces.choices))
        metrics = self.updaters["q"].step(batch.inputs, lr=self.config.lr, taken=taken, target=target)
        self.target.polyak_update(self.policy.network, self.config.tau)
        self.policy.version += 1
        return extend.Update(metrics, gradient_steps=1)

    def state_dict(self):
        return {"adam": self.updaters["q"].state_dict(), "target": self.target.weights()}

    def load_state_dict(self, state):
        self.updaters["q"].load_state_dict(state["adam"])
        self.target.load_weights(state["target"])


class SoftQ(extend.Algorithm):
    class Config(extend.AdamConfig, extend.AlgoConfig):
        lr: float = Field(1e-3, ge=0)
        gamma: float = Field(0.99, ge=0, le=1)
        temperature: float = Field(0.1, gt=0)
        tau: float = Field(0.01, gt=0, le=1)
        minibatch: int = Field(128, ge=1)

    def make_learner(self, setup):
        return SoftQLearner(setup)

    def make_buffer(self, setup):
        return extend.ReplayBuffer(setup, minibatch=setup.algo.minibatch, gamma=setup.algo.gamma, updates_per_step=0.5)
