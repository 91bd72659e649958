"""`play`: a person against a policy, in the terminal."""

import os
import sys
from contextlib import closing

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Array, Flags, Floats
from rollick.base.errors import InputError
from rollick.collect.collector import Collector
from rollick.collect.evaluation import play_round
from rollick.config.given import Overrides, with_env
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.make import make_env
from rollick.kernels.random import Streams
from rollick.policies.policy import Decision, Policy
from rollick.workflows.console import printable
from rollick.workflows.evaluate.players import Players
from rollick.workflows.evaluate.subjects import load_for_evaluation, settings_for

_PERSON = "the person"
_MARKS = "XO"


class _Quit(Exception):
    """The person has quit the game."""


def draw_board(planes: Array, choices: int, seat: int, first: int) -> str:
    """Draws planes [row, column, player], the viewer's pieces first. Free squares or columns show their numbers."""
    rows, columns, _ = planes.shape
    moves_are_squares = choices in (rows * columns, rows * columns + 1)

    def cell(row: int, column: int) -> str | int:
        if planes[row, column].any():
            return _MARKS[(seat + int(planes[row, column, 1])) % 2]
        return first + row * columns + column if moves_are_squares else "."

    lines = [[cell(row, column) for column in range(columns)] for row in range(rows)]
    if choices == columns:
        lines.append(list(range(first, first + columns)))
    width = len(str(first + choices - 1))
    return "\n".join("  " + " ".join(f"{cell:>{width}}" for cell in cells) for cells in lines)


class _Person(Policy):
    """Reads moves from stdin. On a board they count from 1; in other games they are the env's own numbers."""

    def __init__(self, spaces: Spaces, seat: int) -> None:
        super().__init__(spaces)
        if not isinstance(spaces.action, gym.Discrete):
            raise InputError(f"play needs a game whose moves are one Discrete choice, but this has {spaces}.")
        part = spaces.observations.parts[0]
        self.is_board = len(spaces.observations.parts) == 1 and part.space.shape[2:] == (2,) and not part.is_image
        self._seat = seat
        self._first = 1 if self.is_board else int(spaces.action.start)

    def show(self, values: Floats, pixels: Array) -> None:
        part = self.spaces.observations.parts[0]
        if self.is_board:
            planes = values[part.start : part.stop].reshape(part.space.shape)
            print(f"\n{draw_board(planes, self.spaces.choices, self._seat, self._first)}\n")
        else:
            print(printable(f"\n{self.spaces.observations.decode(values, pixels)}\n"))

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        self.show(inputs.observation[0], inputs.pixels[0])
        moves = [str(self._first + choice) for choice in np.flatnonzero(inputs.mask[0])]
        while True:
            print("Your move: ", end="", flush=True)
            line = sys.stdin.readline()
            if not line or line.strip().lower() in ("q", "quit"):
                raise _Quit
            if line.strip() in moves:
                action = np.full((1, 1), int(line) - self._first, np.float32)
                return Decision(action, action, np.zeros(1, np.float32))
            print(f"Type one of {', '.join(moves)}, or q to leave.")


def play(
    run: str | os.PathLike[str], overrides: Overrides, *, seat: int, seed: int, stochastic: bool, trust_code: bool
) -> None:
    """Plays one game. `seat` is the person's, counted from 1."""
    policy, given = load_for_evaluation(run, with_env(overrides, None)[0], None, trust_code)
    settings, factory = settings_for(policy.origin, given, None, trust_code)
    with closing(make_env(settings.env.model_copy(update={"count": 1}), factory, lambda *_: None)) as env:
        if len(env.agents) < 2:
            raise InputError("play needs a game for two or more. To see how this policy does, use rollick eval.")
        if not 1 <= seat <= len(env.agents):
            raise InputError(f"--seat is {seat}, but this game has the seats 1 to {len(env.agents)}.")
        players = Players(policy, env, None, settings.replaced, trust_code, whole_run=True)
        index = seat - 1
        person = _Person(env.agent_spaces[index], index)
        names = list(players.default_names)
        names[index] = _PERSON
        collector = Collector(
            env, players.policies | {_PERSON: person}, {}, policy_names=names, deterministic=not stochastic
        )
        mark = f" ({_MARKS[index % 2]})" if person.is_board else ""
        print(printable(f"You are {env.agents[index]}{mark}. Type a move's number, or q to leave."))
        try:
            [finished] = play_round(collector, [seed], 1)
        except _Quit:
            print("\nYou have left the game.")
            return
        person.show(env.timestep.observation[index], env.timestep.pixels[index])
    mine = finished.returns[0, index]
    best_other = np.delete(finished.returns[0], index).max()
    if mine == best_other:
        print("A draw.")
    else:
        print("You win." if mine > best_other else "You lose.")
