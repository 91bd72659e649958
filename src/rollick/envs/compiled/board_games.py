"""Tic-tac-toe and Connect Four, compiled. Their observations, actions and rewards are exactly PettingZoo's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Flags, Floats, Integers, State
from rollick.data.spaces import Spaces
from rollick.envs.compiled.env import KernelEnv
from rollick.envs.env import Timestep
from rollick.kernels.compiler import inner
from rollick.kernels.routines import Routine, routine


class Rules(NamedTuple):
    rows: int
    columns: int
    in_a_line: int
    falls: bool
    """Whether an action is a column, down which the piece falls. Otherwise it is a square."""
    first_number: int
    """In the name of the first player."""


BOARD_GAMES = {
    "pettingzoo.classic.tictactoe_v3:env": Rules(3, 3, in_a_line=3, falls=False, first_number=1),
    "pettingzoo.classic.connect_four_v3:env": Rules(6, 7, in_a_line=4, falls=True, first_number=0),
}
PETTINGZOO_MODULES = {
    "pettingzoo.classic.tictactoe_v3:env": [
        "pettingzoo.classic.tictactoe.tictactoe",
        "pettingzoo.classic.tictactoe.board",
    ],
    "pettingzoo.classic.connect_four_v3:env": ["pettingzoo.classic.connect_four.connect_four"],
}
"""The modules that hold the originals' rules. A patch of one rules out the compiled game."""


def spaces_of(rules: Rules) -> Spaces:
    choices = rules.columns if rules.falls else rules.rows * rules.columns
    planes = gym.Box(0, 1, (rules.rows, rules.columns, 2), np.int8)
    mask = gym.Box(0, 1, (choices,), np.int8)
    return Spaces(gym.Dict({"observation": planes, "action_mask": mask}), gym.Discrete(choices))


class BoardGame(KernelEnv):
    """The position is the timestep's observations: each player's has its own pieces first in every square."""

    def __init__(self, rules: Rules, count: int, max_episode_steps: int | None = None) -> None:
        super().__init__(spaces_of(rules), count, [f"player_{rules.first_number + seat}" for seat in range(2)])
        self._moves: Integers = np.zeros(count, np.int64)
        fixed = rules, self.timestep, self.paused, self._moves, max_episode_steps or 2**62, self.given_action
        self.step_copies = Routine(_step, *fixed)

    def reset(self, seeds: Sequence[int]) -> None:
        self.timestep.ended[:] = True
        self.step_copies.run(0, self.count)

    def state_dict(self) -> State:
        return {"moves": self._moves}


@inner
def _is_free(planes: Floats, square: int) -> bool:
    return bool(planes[2 * square] + planes[2 * square + 1] == 0)


@inner
def _completes_a_line(rules: Rules, planes: Floats, square: int) -> bool:
    for down, across in ((0, 1), (1, 0), (1, 1), (1, -1)):
        length = 1
        for sign in (1, -1):
            row, column = square // rules.columns + sign * down, square % rules.columns + sign * across
            while 0 <= row < rules.rows and 0 <= column < rules.columns and planes[2 * (row * rules.columns + column)]:
                length += 1
                row, column = row + sign * down, column + sign * across
        if length >= rules.in_a_line:
            return True
    return False


@routine
def _step(
    first: int, stop: int, rules: Rules, now: Timestep, paused: Flags, moves: Integers, limit: int, action: Floats
) -> None:
    squares = rules.rows * rules.columns
    choices = now.mask.shape[1]
    for env in range(first, stop):
        if paused[env]:
            continue
        mover, other = 2 * env + moves[env] % 2, 2 * env + 1 - moves[env] % 2
        now.reward[mover] = now.reward[other] = 0.0
        is_over = False
        if now.ended[env]:
            moves[env] = 0
            for index in range(2 * squares):
                now.observation[mover, index] = now.observation[other, index] = 0.0
        elif 0 <= action[mover, 0] < choices and _is_free(now.observation[mover], int(action[mover, 0])):
            square = int(action[mover, 0])
            planes = now.observation[mover]
            while rules.falls and square + rules.columns < squares and _is_free(planes, square + rules.columns):
                square += rules.columns
            planes[2 * square] = now.observation[other, 2 * square + 1] = 1.0
            moves[env] += 1
            if _completes_a_line(rules, planes, square):
                now.reward[mover], now.reward[other] = 1.0, -1.0
            is_over = now.reward[mover] > 0 or moves[env] == squares
        else:  # an illegal move loses
            now.reward[mover] = -1.0
            is_over = True
        now.ended[env] = is_over or moves[env] >= limit
        for seat in range(2):
            slot = 2 * env + seat
            now.due[slot] = seat == moves[env] % 2 or now.ended[env]
            now.first[slot] = moves[env] == seat
            now.last[slot], now.terminal[slot] = now.ended[env], is_over
            for choice in range(choices):
                now.mask[slot, choice] = is_over or _is_free(now.observation[slot], choice)
