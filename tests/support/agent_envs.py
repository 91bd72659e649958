"""Envs of several agents in each protocol, which keep the truth about what they showed, got and paid."""

from collections import defaultdict

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv

AGENTS = ["a", "b", "c"]


class Recording:
    """Agents move in a random order, twice running too. They join late, leave early and come back.

    An observation is its own number. Agent b sees one more value, and c has Box actions.
    """

    possible_agents = AGENTS

    def __init__(self):
        self.observation_spaces = {agent: Box(-1, np.inf, (1 + (agent == "b"),)) for agent in AGENTS}
        self.action_spaces = {"a": Discrete(2), "b": Discrete(5, start=3), "c": Box(-1, 1, (2,))}
        self.truth, self.totals, self.number = defaultdict(list), [], 0

    def observation_space(self, agent):
        return self.observation_spaces[agent]

    def action_space(self, agent):
        return self.action_spaces[agent]

    def begin(self, seed):
        self.random, self.playing, self.number = np.random.default_rng(seed), [], seed % 1000
        self.left, self.pending, self.paid = int(self.random.integers(1, 14)), defaultdict(float), defaultdict(float)

    def show(self, agent, end=None):
        self.number += 1
        self.truth[agent].append({"number": self.number, "reward": self.pending.pop(agent, 0.0), "end": end})
        return np.full(self.observation_spaces[agent].shape, self.number, np.float32)

    def receive(self, agent, action):
        assert action in self.action_spaces[agent] and "action" not in self.truth[agent][-1]
        self.truth[agent][-1]["action"] = action

    def pay(self, agents):
        rewards = {agent: float(self.random.integers(1, 99)) for agent in agents if self.random.random() < 0.6}
        for agent, reward in rewards.items():
            self.pending[agent] += reward
            self.paid[agent] += reward
        return rewards

    def ends(self, leavers):
        """Who ends now, and how."""
        self.left -= 1
        ending = [agent for agent in leavers if self.random.random() < 0.2][: len(self.playing) - 1]
        kinds = {
            agent: str(self.random.choice(["terminated", "truncated"]))
            for agent in (ending if self.left else self.playing)
        }
        self.playing = [agent for agent in self.playing if agent not in kinds]
        if not self.left:
            self.totals.append([self.paid[agent] for agent in AGENTS])
        return kinds

    def join(self, but=()):
        absent = [agent for agent in AGENTS if agent not in self.playing and agent not in but]
        new = absent[:1] if self.left and absent and (not self.playing or self.random.random() < 0.5) else []
        self.playing += new
        return new


class Simultaneous(Recording, ParallelEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.agents = self.join()
        return {agent: self.show(agent) for agent in self.agents}, {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        for agent, action in actions.items():
            self.receive(agent, action)
        rewards, ends = self.pay(self.playing), self.ends(self.playing)
        self.join(ends)
        self.agents = list(self.playing)
        flags = [
            {agent: ends.get(agent) == kind for agent in [*ends, *self.agents]} for kind in ("terminated", "truncated")
        ]
        return {agent: self.show(agent, ends.get(agent)) for agent in flags[0]}, rewards, *flags, {}


class Dicts(Recording):
    """As RLlib's users write them, with no base class."""

    observation_space = action_space = None

    def __init__(self, env_config):
        super().__init__()

    def reset(self, *, seed=None, options=None):
        self.begin(seed)
        self.asked = self.join()
        return {agent: self.show(agent) for agent in self.asked}, {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.asked)
        for agent, action in actions.items():
            self.receive(agent, action)
        rewards, ends = self.pay(AGENTS), self.ends(self.playing)
        new = self.join(ends)
        self.asked = new + [
            own for at, own in enumerate(self.playing) if own not in new and (not at or self.random.random() < 0.4)
        ]
        terminated, truncated = (
            {agent: end == kind for agent, end in ends.items()} for kind in ("terminated", "truncated")
        )
        shown = {agent: self.show(agent, ends.get(agent)) for agent in [*ends, *self.asked]}
        return shown, rewards, terminated | {"__all__": not self.left}, truncated, {}


class InTurn(Recording, AECEnv):
    def reset(self, seed=None, options=None):
        self.begin(seed)
        self.ending, self.new = {}, self.join()
        self.select()

    def select(self):
        if not self.ending and not self.new:
            self.new = self.join()  # even one that has only just left
        self.agents = [*self.ending, *self.playing]
        if self.agents:
            self.agent_selection = next(iter([*self.ending, *self.new]), None) or str(self.random.choice(self.playing))

    def last(self):
        agent = self.agent_selection
        observation = self.show(agent, end := self.ending.get(agent))
        return observation, self.truth[agent][-1]["reward"], end == "terminated", end == "truncated", {}

    def step(self, action):
        if self.ending.pop(self.agent_selection, None):
            assert action is None
        else:
            self.receive(self.agent_selection, action)
            self.pay(self.playing)
            self.new, self.ending = [], self.ends(self.playing)
        self.select()


class Signal(ParallelEnv):
    """Three steps. The sender sees a cue, and the receiver what the sender last did. Naming the cue pays both."""

    metadata, possible_agents = {}, ["sender_0", "receiver_0"]

    def observation_space(self, agent):
        return Discrete(2) if agent == "sender_0" else Discrete(4)

    def action_space(self, agent):
        return Discrete(3) if agent == "sender_0" else Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps, self.cue = self.possible_agents[:], 0, int(np.random.default_rng(seed).integers(2))
        return {"sender_0": self.cue, "receiver_0": 3}, {}

    def state(self):
        return np.array([self.cue, self.steps], np.float32)

    def step(self, actions):
        self.steps += 1
        done, agents = self.steps == 3, self.agents
        self.agents = [] if done else agents
        shown = {"sender_0": self.cue, "receiver_0": actions["sender_0"] if self.steps == 1 or not self.forgets else 3}
        reward = float(done and actions["receiver_0"] == self.cue) + done * self.bonus * self.cue
        return shown, dict.fromkeys(agents, reward), dict.fromkeys(agents, done), dict.fromkeys(agents, False), {}

    def __init__(self, forgets=False, bonus=0):
        self.forgets, self.bonus = forgets, bonus


class HideAndSeek(ParallelEnv):
    """One step. The seeker wins by naming the hider's door, but door 2 is one that it cannot open."""

    metadata, possible_agents = {}, ["hider", "seeker"]

    def observation_space(self, agent):
        return Discrete(1)

    def action_space(self, agent):
        return Discrete(3 if agent == "hider" else 2)

    def reset(self, seed=None, options=None):
        self.agents = self.possible_agents[:]
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        found, agents, self.agents = 1.0 if actions["hider"] == actions["seeker"] else -1.0, self.agents, []
        return dict.fromkeys(agents, 0), {"hider": -found, "seeker": found}, dict.fromkeys(agents, True), {}, {}


class Teams:
    """In RLlib's older protocol. Blue is paid for action 0 and red for 1, and a time limit ends the only step."""

    observation_space, action_space = Discrete(1), Discrete(2)

    def __init__(self, size=2):
        self.possible_agents = [f"{team}_{number}" for team in ("blue", "red") for number in range(size)]

    def reset(self):
        return dict.fromkeys(self.possible_agents, 0)

    def step(self, actions):
        rewards = {agent: float(action == agent.startswith("red")) for agent, action in actions.items()}
        return self.reset(), rewards, {"__all__": True}, {agent: {"TimeLimit.truncated": True} for agent in actions}


def door_one(observation):
    return 1


def first_free(observation, action_mask):
    assert (observation["action_mask"] == action_mask).all()
    return action_mask.argmax()


def by_initial(agent):
    return agent[0]
