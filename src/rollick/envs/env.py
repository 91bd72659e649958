"""Rollick's vector env. It has a slot for each agent in each copy of the env, and steps them all at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rollick.base.arrays import Bytes, Doubles, Flags, Floats, NamedArrays, State
from rollick.base.errors import InputError
from rollick.data.spaces import Inputs, Spaces

Resumed = Literal["exact", "replayed", "fresh"]


class Timestep(NamedTuple):
    """The latest observations, rewards and flags. The env writes them in place. Slot = env * agents + agent.

    Only slots that are `due` are read. An agent whose episode ends is due once more, with `last` set; its
    action is then ignored. The env starts its next episode by itself.
    """

    observation: Floats  # [slot, value], as `Spaces.encode` gives; so are the next two
    pixels: Bytes  # [slot, pixel]
    mask: Flags  # [slot, choice]: the choices that are allowed; all, unless the env writes it
    reward: Doubles  # gathered since the agent's previous action
    duration: Floats  # the time since that action, in steps
    first: Flags
    last: Flags
    terminal: Flags  # terminated, rather than truncated by a time limit; implies `last`
    due: Flags
    ended: Flags  # [env]: the whole episode ended in this step, and its score is complete

    def inputs(self) -> Inputs:
        return Inputs(self.observation, self.pixels, self.mask)


class Env(ABC):
    """`count` copies of an env with the given agents. It knows nothing of policies."""

    backend = "custom"
    can_be_built_again = True
    """If not, an evaluation during training borrows it."""
    file_kwargs: tuple[str, ...] = ()
    """The kwargs that name a file or folder. Rollick stores its absolute path, and sends it to Ray's nodes."""

    def __init__(self, spaces: Spaces | Sequence[Spaces], count: int, agents: Sequence[str] = ("agent",)) -> None:
        """With spaces for each agent, arrays are as wide as the widest needs, and the others use their start."""
        self.count, self.agents = count, tuple(agents)
        self.agent_spaces = tuple(spaces) if isinstance(spaces, Sequence) else (spaces,) * len(self.agents)
        are_spaces = all(isinstance(each, Spaces) for each in self.agent_spaces)
        if not are_spaces or len(self.agent_spaces) != len(self.agents):
            raise InputError(f"{type(self).__name__} must call super().__init__(Spaces(observations, actions), count).")
        self.spaces: Spaces = self.agent_spaces[0]
        """The first agent's."""
        self.action_size = max(each.action_size for each in self.agent_spaces)
        self.slots = slots = count * len(self.agents)
        values, pixels, choices = map(max, zip(*(each.widths for each in self.agent_spaces), strict=True))
        self.timestep = Timestep(
            observation=np.zeros((slots, values), np.float32),
            pixels=np.zeros((slots, pixels), np.uint8),
            mask=np.ones((slots, choices), bool),
            reward=np.zeros(slots),
            duration=np.ones(slots, np.float32),
            first=np.zeros(slots, bool),
            last=np.zeros(slots, bool),
            terminal=np.zeros(slots, bool),
            due=np.ones(slots, bool),
            ended=np.zeros(count, bool),
        )
        self.paused: Flags = np.zeros(count, bool)
        """Set by the collector for envs whose results nobody reads until the next reset. Skipping them is optional."""
        self.extras: NamedArrays = {}
        """More arrays over the slots, written in place, to be recorded with each step."""
        self.infos: list[dict[str, Any]] = [{}] * count
        """Each env's latest info."""

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Starts a new episode in every env, with a seed each."""

    @abstractmethod
    def step(self, action: Floats) -> None:
        """Applies the action [slot, value] of each slot that was due and not `last`, and updates `timestep`."""

    def take_log(self) -> Callable[[], dict[str, float]]:
        """Starts to read what the env has logged since the last call. The function returns that, as metrics."""
        return dict

    def state_dict(self) -> State:
        """What a checkpoint must hold to continue the running episodes. The collector saves `timestep`."""
        return {}

    def load_state_dict(self, state: State) -> Resumed:
        """Continues the saved episodes, and returns "exact". If it cannot, "fresh": every env is then reset."""
        return "fresh"

    def close(self) -> None:  # noqa: B027 (most envs hold nothing)
        """Releases what the envs hold."""
