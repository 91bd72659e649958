"""A callback and a small algorithm, written against the public names alone."""

import gymnasium
import numpy as np

import rollick
from rollick import extend


class Counting(rollick.Callback):
    def __init__(self, scale=1, stop_at=None):
        self.scale, self.stop_at = scale, stop_at

    def on_iteration(self, metrics):
        self.log("scaled", self.scale * metrics["iteration"])
        if metrics["iteration"] == self.stop_at:
            self.stop()


class Favourite(extend.Policy):
    """Takes the action with the best total, and in training a random one half of the time."""

    def __init__(self, spaces):
        super().__init__(spaces)
        self.totals = np.zeros(spaces.choices)

    def act(self, inputs, first, state, active, streams):
        observation = inputs.observation
        action = np.full((len(observation), 1), self.totals.argmax(), np.float32)
        if streams is not None:
            for row in np.flatnonzero(active):
                generator = np.random.default_rng(streams[row])
                streams[row] = generator.integers(2**63)
                if generator.random() < 0.5:
                    action[row] = generator.integers(len(self.totals))
        return extend.Decision(action, action, np.zeros(len(action), np.float32))

    def weights(self):
        return {"totals": self.totals.copy()}

    def load_weights(self, weights):
        self.totals[:] = weights["totals"]


class TallyLearner(extend.Learner):
    def __init__(self, setup):
        self.policy = Favourite(setup.spaces)
        self.segment_shape = extend.SegmentShape(setup.algo.rollout)
        self.rate, self.batches = setup.algo.rate, 0

    def update(self, batch, steps):
        acted = batch.acted()[:-1]
        actions, rewards = batch.rows.action[:-1, :, 0][acted].astype(int), batch.rows.reward[1:][acted]
        np.add.at(self.policy.totals, actions, self.rate * rewards)
        self.batches += 1
        self.policy.version += 1
        return extend.Update({"batches": self.batches}, 1)

    def state_dict(self):
        return {"batches": self.batches}

    def load_state_dict(self, state):
        self.batches = state["batches"]


class EverySecond(extend.Buffer):
    """Hands out every second segment, so it has state between iterations."""

    added, waiting = 0, None

    def add(self, segment):
        self.added += 1
        self.waiting = None if self.added % 2 else segment

    def ready(self):
        return self.waiting is not None

    def sample(self):
        segment, self.waiting = self.waiting, None
        return segment

    def state_dict(self):
        return {"added": self.added}

    def load_state_dict(self, state):
        self.added = state["added"]


class Tally(extend.Algorithm):
    class Config(extend.AlgoConfig):
        rollout: int = 8
        rate: float = 1.0

    fixed_keys = ("rollout",)

    def make_learner(self, setup):
        return TallyLearner(setup)

    def make_buffer(self, setup):
        return EverySecond()


class Levers(extend.Env):
    """Episodes in which action 2 pays 1, and the others cost 1."""

    def __init__(self, count, length=5):
        super().__init__(extend.Spaces(gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(3)), count)
        self.length, self.steps = length, 0

    def reset(self, seeds):
        self.steps = -1
        self.step(np.zeros((self.count, 1)))

    def step(self, action):
        self.steps = (self.steps + 1) % (self.length + 1)
        now = self.timestep
        now.reward[:] = np.where(action[:, 0] == 2, 1, -1) if self.steps else 0
        now.first[:] = self.steps == 0
        now.last[:] = now.terminal[:] = now.ended[:] = self.steps == self.length

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]
        return "exact"
