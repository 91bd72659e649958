"""The natural policy gradient (Kakade, 2001) with a linear policy. docs/guides/new_algorithm.md explains it.

rollick train CartPole-v1 algo=examples/natural_gradient.py:NaturalGradient stop.steps=200_000
"""

import numpy as np
from gymnasium.spaces import Discrete
from pydantic import Field

from rollick import InputError, extend


def with_bias(values):
    return np.concatenate([values, np.ones((*values.shape[:-1], 1))], axis=-1)


def least_squares(inputs, targets):
    return np.linalg.solve(inputs.T @ inputs + np.eye(inputs.shape[1]), inputs.T @ targets)


class LinearPolicy(extend.Policy):
    def __init__(self, spaces):
        super().__init__(spaces)
        if spaces.pixel_size or not isinstance(spaces.action, Discrete):
            raise InputError(f"NaturalGradient needs Discrete actions and no images, but the env has {spaces}.")
        self.matrix = np.zeros((spaces.observation_size + 1, spaces.choices))

    def probabilities(self, inputs, first=None, state=None):
        logits = np.where(inputs.mask, with_bias(inputs.observation) @ self.matrix, -1e30)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def act(self, inputs, first, state, active, streams):
        chances = self.probabilities(inputs)
        if streams is None:
            choice = chances.argmax(axis=1)
        else:
            totals = chances.cumsum(axis=1)
            choice = (totals > extend.uniform_each(streams)[:, None] * totals[:, -1:]).argmax(axis=1)
        action, log_prob = choice[:, None].astype(np.float32), np.log(chances[np.arange(len(choice)), choice])
        return extend.Decision(action, action, log_prob.astype(np.float32))

    def weights(self):
        return {"matrix": self.matrix.copy()}

    def load_weights(self, weights):
        self.matrix[:] = weights["matrix"]


class NaturalLearner(extend.Learner):
    def __init__(self, setup):
        self.config, self.policy = setup.algo, LinearPolicy(setup.spaces)
        self.segment_shape = extend.SegmentShape(setup.algo.rollout)
        self.critic = np.zeros(2 * setup.spaces.observation_size + 1)

    def update(self, batch, steps):
        rows, acted = batch.rows, batch.acted()
        features = with_bias(np.concatenate([rows.observation, rows.observation**2], axis=-1))
        values = features @ self.critic
        returns = np.where(rows.terminal, 0, values)  # rows without an action keep these
        for time in reversed(range(len(acted) - 1)):
            onward = rows.reward[time + 1] + self.config.gamma ** rows.duration[time + 1] * returns[time + 1]
            returns[time] = np.where(acted[time], onward, returns[time])
        self.critic = least_squares(features[acted], returns[acted])

        # The natural gradient is the best linear fit of the advantages to the gradients of log p(action).
        inputs = extend.Inputs(rows.observation[acted], rows.pixels[acted], rows.mask[acted])
        taken = np.eye(self.policy.spaces.choices)[rows.action[acted][:, 0].astype(int)]
        scores = np.einsum("ri,rc->ric", with_bias(inputs.observation), taken - self.policy.probabilities(inputs))
        scores, advantages = scores.reshape(len(taken), -1), (returns - values)[acted]
        direction = least_squares(scores, advantages - advantages.mean())
        size = min(np.sqrt(2 * self.config.kl / (np.mean((scores @ direction) ** 2) + 1e-12)), 1.0)
        self.policy.matrix += size * direction.reshape(self.policy.matrix.shape)
        self.policy.version += 1
        return extend.Update({"value_loss": np.mean(advantages**2)}, gradient_steps=1)

    def state_dict(self):
        return {"critic": self.critic.copy()}

    def load_state_dict(self, state):
        self.critic = state["critic"]


class NaturalGradient(extend.Algorithm):
    class Config(extend.AlgoConfig):
        rollout: int = Field(256, ge=2)
        gamma: float = Field(0.99, ge=0, le=1)
        kl: float = Field(0.005, gt=0)  # the most that an update moves the policy

    def make_learner(self, setup):
        return NaturalLearner(setup)
