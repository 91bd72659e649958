"""An env of several agents that numbers every row it shows, and a recurrent policy that answers by number."""

from collections import namedtuple

import numpy as np
from gymnasium import spaces

from rollick.extend import Decision, Env, Policy, Spaces

Shown = namedtuple("Shown", "number reward duration first last terminal")
GAMES = {"single": 1, "simultaneous": 3, "turns": 3, "dying": 3, "uneven": 3}


class Counting(Env):
    """Observations are (slot, number of the row). `shown`, `received` and `episodes` keep the truth.

    Slots that are not due show nonsense, so that reading one is noticed.
    """

    def __init__(self, count, game="single"):
        box = spaces.Box(-np.inf, np.inf, (2,))
        super().__init__(Spaces(box, box), count, [f"agent_{index}" for index in range(GAMES[game])])
        self.game, self.extras = game, {"ticket": np.zeros((self.slots, 2), np.int64)}

    def reset(self, seeds):
        self.shown, self.received = ([[] for _ in range(self.slots)] for _ in range(2))
        self.episodes = []
        self._games = [self._play(env, np.random.default_rng(seed)) for env, seed in enumerate(seeds)]
        self._show()

    def step(self, action):
        for slot in np.flatnonzero(self.timestep.due & ~self.timestep.last):
            self.received[slot].append(action[slot].tolist())
        action[:] = -5
        self._show()

    def _show(self):
        now = self.timestep
        now.observation[:], now.reward[:], now.duration[:], self.extras["ticket"][:] = -1, np.nan, -1, -1
        now.due[:] = now.first[:] = now.last[:] = now.terminal[:] = now.ended[:] = False
        for game in self._games:
            next(game)

    def _movers(self, living, turn, random):
        if self.game == "turns":
            return [living[turn % len(living)]]
        if self.game == "uneven":  # the last agent sits out whole segments
            return [living[random.choice(3, p=[0.75, 0.2, 0.05])]]
        return living

    def _play(self, env, random):
        agents, now = len(self.agents), self.timestep
        while True:
            living, begun, scores = list(range(agents)), set(), [0.0] * agents
            length = int(random.integers(1, 12))
            for turn in range(length + 1):
                dying = living[-1:] if self.game == "dying" and turn in (2, 5) else []
                ending = living if turn == length else dying
                for agent in living if turn == length else self._movers(living, turn, random):
                    slot, first, last = env * agents + agent, agent not in begun, agent in ending
                    reward, duration = (0.0, 1.0) if first else map(float, random.integers(1, 9, 2))
                    row = Shown(len(self.shown[slot]), reward, duration, first, last, last and random.random() < 0.5)
                    self.shown[slot].append(row)
                    now.observation[slot] = self.extras["ticket"][slot] = slot, row.number
                    now.reward[slot], now.duration[slot], now.due[slot] = reward, duration, True
                    now.first[slot], now.last[slot], now.terminal[slot] = first, last, row.terminal
                    scores[agent] += reward
                    begun.add(agent)
                living = [agent for agent in living if agent not in ending]
                if turn == length:
                    now.ended[env] = True
                    self.episodes.append((env, length, scores))
                yield


class Answering(Policy):
    """Its action is (mark, number of the row). Its state counts its decisions in this episode."""

    state_size = 1

    def __init__(self, spaces, mark=100, recurrent=True):
        super().__init__(spaces)
        self.mark, self.state_size = mark, int(recurrent)

    def act(self, inputs, first, state, active, streams):
        observation = inputs.observation
        action = np.stack([np.full(len(first), self.mark), observation[:, 1]], 1).astype(np.float32)
        state = np.where(first[:, None], 0, state) + 1 if self.state_size else None
        return Decision(action, action, -observation[:, 1], state, {"seen": observation})
