"""Small batched simulators with known answers, in the interface of each library. All reuse their buffers."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

built = []
"""Every simulator that has been made, in order."""
GAMMA = 0.5
TIMING_OUT, ENDING = np.eye(2, dtype=np.float32)
VALUE_OF_ENDING = -4.0
VALUE_WITH_FINAL, VALUE_WITHOUT_FINAL = 1 + GAMMA * VALUE_OF_ENDING, 1 / (1 - GAMMA)
"""With no bootstrap it would be 1, and from the next episode's first observation 0."""


class Core:
    """`advance` writes the step's results, and `restart` begins new episodes where they are wanted."""

    def __init__(self, count=64, device="cpu", discrete=False):
        self.count, self.device = count, torch.device(device)
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))
        self.observation = {"policy": self.zeros(2)}
        self.reward = self.zeros()
        self.terminated, self.truncated = self.zeros().bool(), self.zeros().bool()
        self.steps = self.zeros()
        self.log = {}
        self.is_closed = False
        built.append(self)

    def zeros(self, *shape):
        return torch.zeros(self.count, *shape, device=self.device)

    def random(self):
        return torch.rand(self.count, device=self.device)

    def push_of(self, action):
        """Between -1 and 1, for either kind of action."""
        return 2.0 * action - 1 if isinstance(self.action_space, spaces.Discrete) else action[:, 0].clamp(-1, 1)

    def step(self, action):
        """Returns the observation from before the resets."""
        self.steps += 1
        self.advance(action)
        final = {key: value.clone() for key, value in self.observation.items()}
        self.reset(self.terminated | self.truncated)
        return final

    def reset(self, wanted=None):
        wanted = self.zeros() == 0 if wanted is None else wanted
        self.steps *= ~wanted
        self.restart(wanted)

    def put(self, key, wanted, values):
        self.observation[key].copy_(values.where(wanted[:, None], self.observation[key]))


class TimeOut(Core):
    """Half the episodes earn 1 and time out in the state ENDING. The others begin there, earn -4 and terminate."""

    def restart(self, wanted):
        self.put("policy", wanted, torch.nn.functional.one_hot((self.random() < 0.5).long(), 2).float())

    def advance(self, action):
        state = self.observation["policy"]
        self.terminated.copy_(state[:, 1] > 0)
        self.truncated.copy_(~self.terminated)
        self.reward.copy_(torch.where(self.terminated, VALUE_OF_ENDING, 1.0))
        state[:, 0], state[:, 1] = 0.0, 1.0


class Secret(Core):
    """The group "critic" shows a sign. It is added to the reward, and so is a tenth of the action times that sign."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.observation["critic"] = self.zeros(1)

    def restart(self, wanted):
        self.put("critic", wanted, torch.where(self.random() < 0.5, -1.0, 1.0)[:, None])

    def advance(self, action):
        self.reward.copy_(self.observation["critic"][:, 0] * (1 + 0.1 * self.push_of(action)))
        self.terminated.fill_(True)


class Homing(Core):
    """A point is to be pushed to 0. Episodes end by chance, or after ten steps. The second value counts the steps."""

    def restart(self, wanted):
        self.put("policy", wanted, torch.stack([4 * self.random() - 2, self.zeros()], 1))

    def advance(self, action):
        state = self.observation["policy"]
        state[:, 0] += 0.5 * self.push_of(action)
        state[:, 1] = self.steps
        self.reward.copy_(1 - state[:, 0].abs())
        self.terminated.copy_(self.random() < 0.05)
        self.truncated.copy_(self.steps >= 10)
        self.log = {"/Distance/mean": state[:, 0].abs(), "level": 3, "ratio": self.steps.new_full((), 0.25)}


class IsaacLab(gymnasium.Env):
    is_vector_env = True

    def __init__(self, core, keeps_final=False):
        self.core, self.keeps_final = core, keeps_final
        self.num_envs, self.device, self.single_action_space = core.count, str(core.device), core.action_space
        self.extras = {}

    def reset(self, *, seed=None, options=None):
        self.core.reset()
        return self.core.observation, self.extras

    def step(self, action):
        core = self.core
        final = core.step(action)
        self.extras["log"] = core.log
        self.extras["is_near"] = final["policy"][:, 0].abs() < 0.5
        if self.keeps_final:  # of the envs that go on, it holds nonsense
            ended = (core.terminated | core.truncated)[:, None]
            self.extras["final_obs"] = {key: value.where(ended, torch.nan) for key, value in final.items()}
        return core.observation, core.reward, core.terminated, core.truncated, self.extras

    def close(self):
        self.core.is_closed = True


class Savable(IsaacLab):
    def state_dict(self):
        return {"observation": self.core.observation, "steps": self.core.steps}

    def load_state_dict(self, state):
        self.core.observation, self.core.steps = state["observation"], state["steps"]


class Box:
    """mjlab has spaces of its own."""

    shape, dtype, low, high = (1,), "float32", -1.0, 1.0


class Mjlab:
    def __init__(self, core):
        self._env = IsaacLab(core)
        self.num_envs, self.device, self.single_action_space = core.count, str(core.device), Box()

    def _renamed(self, observation, *rest):
        return {"actor" if key == "policy" else key: value for key, value in observation.items()}, *rest

    def reset(self, *, seed=None, env_ids=None, options=None):
        return self._renamed(*self._env.reset())

    def step(self, action):
        return self._renamed(*self._env.step(action))


class ManiSkill(VectorEnv):
    def __init__(self, core):
        self.core = core
        self.num_envs, self.device, self.single_action_space = core.count, core.device, core.action_space
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}

    def reset(self, *, seed=None, options=None):
        self.core.reset()
        return self.core.observation["policy"], {}

    def step(self, action):
        core = self.core
        final = core.step(action)["policy"]
        ended = core.terminated | core.truncated
        info = {"final_observation": final, "_final_observation": ended} if ended.any() else {}
        return core.observation["policy"], core.reward, core.terminated, core.truncated, info


class RslRl:
    """As the interface has it, without a reset."""

    num_actions, max_episode_length = 1, 10

    def __init__(self, core):
        self.core = core
        self.num_envs, self.device = core.count, core.device
        core.reset()

    episode_length_buf = property(lambda self: self.core.steps, lambda self, steps: self.core.steps.copy_(steps))

    def get_observations(self):
        return self.core.observation

    def step(self, action):
        core = self.core
        core.step(action)
        extras = {"time_outs": core.truncated & ~core.terminated, "log": core.log}
        return core.observation, core.reward, (core.terminated | core.truncated).long(), extras


class Genesis(RslRl):
    """RSL-RL 2, in which the critic's observation is an extra."""

    def reset(self):
        self.core.reset()
        return self.core.observation["policy"], None

    def get_observations(self):
        others = {key: value for key, value in self.core.observation.items() if key != "policy"}
        return self.core.observation["policy"], {"observations": others or {"critic": self.core.observation["policy"]}}

    def step(self, action):
        _, reward, done, extras = super().step(action)
        observation, groups = self.get_observations()
        return observation, reward, done, groups | {"time_outs": extras["time_outs"].float(), "episode": extras["log"]}


def homing(**options):
    return Savable(Homing(**options), keeps_final=True)


def observation_for(policy, values):
    """The same values in each of the policy's groups."""
    space = policy.spaces.observation
    return dict.fromkeys(space.keys(), values) if isinstance(space, spaces.Dict) else values
