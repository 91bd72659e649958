"""A compiled env: walk over slippery ice to the treasure.

rollick train examples/treasure.py:Treasure env.count=64 stop.steps=500_000
"""

from gymnasium.spaces import Box, Discrete

from rollick.extend import NumbaEnv, Spaces, uniform

X, Y, TREASURE_X, TREASURE_Y = range(4)
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))


class Treasure(NumbaEnv):
    """Each step costs 0.01, and the treasure pays 1. With the chance `slip`, a step goes nowhere."""

    def __init__(self, count, size=9, slip=0.1):
        def start(state, random):
            while state[X] == state[TREASURE_X] and state[Y] == state[TREASURE_Y]:
                for index in range(4):
                    state[index] = int(uniform(random) * size)

        def advance(state, action, random):
            if uniform(random) >= slip:
                across, down = MOVES[int(action[0])]
                state[X] += across
                state[Y] += down
            found = state[X] == state[TREASURE_X] and state[Y] == state[TREASURE_Y]
            return 1.0 if found else -0.01, found

        def observe(state, observation):
            observation[0] = (state[TREASURE_X] - state[X]) / size
            observation[1] = (state[TREASURE_Y] - state[Y]) / size

        def mask(state, allowed):
            for move, (across, down) in enumerate(MOVES):
                allowed[move] = 0 <= state[X] + across < size and 0 <= state[Y] + down < size

        spaces = Spaces(Box(-1, 1, (2,)), Discrete(len(MOVES)))
        super().__init__(
            spaces, count, state_size=4, start=start, advance=advance, observe=observe, mask=mask, max_episode_steps=100
        )
