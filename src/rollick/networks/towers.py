"""Feed-forward networks of any purpose: Q-values, an actor, or critics that also take an action."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Floats
from rollick.base.errors import InputError
from rollick.base.seeds import derive_seed
from rollick.data.actions import Actions
from rollick.data.spaces import Inputs
from rollick.networks.architecture import Architecture
from rollick.networks.initialisers import initial_weights
from rollick.networks.network import Hardware, Module, checked_torch_reason


class Layout(NamedTuple):
    """One set of encoders, and on it towers of `net.hidden` and a linear head. Their outputs stand side by side."""

    architecture: Architecture
    outputs: dict[str, int]
    """By the tower's name. The encoders are stored under the first."""
    head_gain: float = 1.0
    takes_action: bool = False
    """Whether it is a critic, which also sees the keys of `net.critic_only`."""

    @property
    def action_inputs(self) -> int:
        return self.architecture.spaces.actions.outputs if self.takes_action else 0

    def parameter_count(self) -> int:
        """It knows nothing of the user's own modules."""
        costs = [plan.cost() for plan in self.architecture.encoders if self.takes_action or not plan.critic_only]
        features = sum(cost.features for cost in costs) + self.action_inputs
        trunk = sum((layer.inputs + 1) * layer.outputs for layer in self.architecture.trunk("", features))
        heads = ((features, *self.architecture.net.hidden)[-1] + 1) * sum(self.outputs.values())
        return sum(cost.parameters for cost in costs) + len(self.outputs) * trunk + heads


def twin_critics(architecture: Architecture) -> Layout:
    return Layout(architecture, {"q1": 1, "q2": 1}, takes_action=True)


class Towers(Module):
    layout: Layout

    @abstractmethod
    def infer(self, inputs: Inputs, action: Floats | None = None) -> Floats:
        """The outputs [row, output] for standardised inputs. `action` is as `for_critic` gives it."""

    @abstractmethod
    def follow(self, other: Any, share: float) -> None:
        """Moves the weights by this share of the way to those of its like."""


def for_critic(action: Floats, actions: Actions) -> Floats:
    """Discrete elements become one-hot, and Box values stay."""
    if not actions.elements:
        return action
    encoded = np.zeros((len(action), actions.outputs), np.float32)
    np.put_along_axis(encoded, actions.edges[:-1] + action[:, : actions.elements].astype(np.int64), 1.0, axis=1)
    encoded[:, actions.choices :] = action[:, actions.elements :]
    return encoded


def refuse_memory(architecture: Architecture, learner: str) -> None:
    if (kind := architecture.net.recurrent) != "none":
        raise InputError(
            f"net.recurrent is {kind}, but {learner} learns from single transitions, so it cannot train a recurrent "
            "network. Set net.recurrent=none, and give it a history with env.frame_stack."
        )


def make_towers(layouts: Sequence[Layout], hardware: Hardware, seed: int | None, beside: Any = None) -> list[Towers]:
    """On the backend that suits them, with one set of threads: those of the Module `beside`, if it is given.

    With no seed the weights are left to be loaded.
    """
    architecture, made = layouts[0].architecture, list[Towers]()
    on_torch = checked_torch_reason(architecture, hardware.device)
    for layout in layouts:
        towers: Towers
        own_seed = derive_seed(seed or 0, "towers", *layout.outputs)
        if on_torch:
            from rollick.networks.torch.towers import TorchTowers

            size = sum(each.parameter_count() for each in layouts)
            towers = TorchTowers(layout, beside.placed if beside else (hardware, size), own_seed)
        else:
            from rollick.kernels.thread_pool import ThreadPool
            from rollick.networks.compiled.towers import CompiledTowers

            towers = CompiledTowers(layout, beside.team if beside else ThreadPool(hardware.threads or 1))
        if seed is not None:
            towers.write(initial_weights(towers.first_weights, architecture.net.init, own_seed))
        towers.reason, beside = on_torch, beside or towers
        made.append(towers)
    return made
