"""A replay buffer on the device of a tensor env. Its ring is that of `data/replay`, and so are its checkpoints."""

from collections.abc import Iterable
from typing import Any

import torch

from rollick.base.arrays import NamedArrays, State
from rollick.base.device import Device
from rollick.data.device.random import DeviceRandom
from rollick.data.device.rollout import Rollout, Tensor
from rollick.data.replay.buffer import ReplayBuffer
from rollick.data.replay.ring import NONE, OLDEST, TOTAL, Stored
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions

_CANDIDATES = 32
"""Rows that are drawn for each sample, of which the first with an action is taken. At least one row in three has."""


class DeviceReplayBuffer(ReplayBuffer):
    """Neither `add` nor `sample` makes the host wait. It has no priorities, and stacks no frames.

    Each tensor has one slot more than the ring, which takes whatever is not to be written. So shapes do not depend
    on how many episodes have ended.
    """

    def __init__(self, setup: Any, device: Device, **settings: Any) -> None:
        super().__init__(setup, **settings)
        self._device = device
        self._capacity = capacity = self._config.size

        def on_device(array: Any) -> Tensor:
            return torch.zeros(
                (capacity + 1, *array.shape[1:]), dtype=torch.from_numpy(array).dtype, device=device.name
            )

        stored: Any = Stored._make(map(on_device, self._ring.rows))
        self._rows = stored
        self._rows.duration.fill_(1.0)
        self._rows.mask.fill_(True)
        self._following = on_device(self._ring.following).fill_(NONE)
        self._counts = torch.zeros(2, dtype=torch.int64, device=device.name)
        self._newest = torch.full((setup.columns,), NONE, device=device.name)
        self._random = DeviceRandom(self._streams, device)
        self._gather = device.captured(self._transitions_at)

    def add(self, segment: Any) -> None:
        rollout: Rollout = segment
        steps, envs = rollout.last.shape
        at_once = self._capacity // (2 * envs)  # so that no slot is written twice
        for start in range(0, steps, at_once):
            self._insert_steps(rollout, slice(start, start + at_once))
        self._can_draw = True
        self._earn_updates(rollout.steps())

    def _insert_steps(self, rollout: Rollout, span: slice) -> None:
        """A step takes a row for what it led to. An episode's first takes one before that, for what it began from."""
        rows = self._rows
        begins = rollout.first[span].clone()
        begins[0] |= self._newest < self._counts[OLDEST]
        total = self._counts[TOTAL] + (1 + begins).flatten().cumsum(0).view(begins.shape)
        numbers = total - 1
        previous = torch.where(begins, numbers - 1, torch.cat([self._newest[None], numbers[:-1]]))
        oldest = self._counts[OLDEST].maximum(total[-1, -1] - self._capacity)

        def slots_of(numbers: Tensor, wanted: Any = True) -> Tensor:
            return torch.where(rollout.is_finite & wanted, numbers % self._capacity, self._capacity)

        def write(slots: Tensor, numbers: Tensor, inputs: Inputs, **others: Tensor) -> None:
            self._following[slots] = torch.full_like(slots, NONE)
            rows.observation[slots] = inputs.observation[span]
            rows.frame[slots] = inputs.pixels[span]
            rows.older_frame[slots] = numbers
            for name, values in others.items():
                getattr(rows, name)[slots] = values

        never = torch.zeros_like(begins)
        unlinked = {"previous": torch.full_like(previous, NONE), "last": never, "terminal": never}
        write(slots_of(previous, begins), previous, rollout.inputs, first=rollout.first[span], **unlinked)
        outcomes = {name: getattr(rollout, name)[span] for name in ("action", "reward", "last", "terminal")}
        write(slots_of(numbers), numbers, rollout.following, first=never, previous=previous, **outcomes)
        self._following[slots_of(previous, previous >= oldest)] = numbers
        self._newest.copy_(numbers[-1].where(rollout.is_finite, NONE))
        self._counts.copy_(torch.stack([oldest, total[-1, -1]]).where(rollout.is_finite, self._counts))

    def sample(self) -> Transitions:
        self._pending_updates -= 1
        return self._gather(self._random.uniform(len(self._batch.key), _CANDIDATES))

    def _transitions_at(self, points: Tensor) -> Transitions:
        """As `sampling.sample_batch`. A sample for which no candidate has an action gets the weight 0."""
        rows, capacity = self._rows, self._capacity
        oldest = self._counts[OLDEST]
        candidates = oldest + (points * (self._counts[TOTAL] - oldest)).long()
        weight, chosen = (self._following[candidates % capacity] != NONE).float().max(1)
        key = candidates.gather(1, chosen[:, None])[:, 0]
        start = slots = key % capacity
        action = rows.action[self._following[slots] % capacity]
        reward: Tensor = torch.zeros_like(weight)
        discount: Tensor = torch.ones_like(weight)
        for _ in range(self._window.steps):
            following = self._following[slots]
            goes_on = following != NONE
            slots = torch.where(goes_on, following % capacity, slots)
            reward += torch.where(goes_on, discount * self._shaping.apply(rows.reward[slots]), 0.0)
            discount = torch.where(goes_on, discount * self._window.gamma, discount)
        discount = discount * ~rows.terminal[slots]
        inputs, following = (Inputs(rows.observation[at], rows.frame[at], rows.mask[at]) for at in (start, slots))
        return Transitions(inputs, action, reward, discount, following, weight, key)

    def _read_counts(self) -> None:
        self._ring.counts[:] = self._device.to_numpy(self._counts)
        self._latest = self._device.to_numpy(self._newest)

    def __len__(self) -> int:
        self._read_counts()
        return super().__len__()

    def state_dict(self) -> State:
        self._read_counts()
        return super().state_dict()

    def _read_piece(self, start: int, stop: int) -> NamedArrays:
        slots = torch.arange(start, stop, device=self._device.name) % self._capacity
        stored: Any = self._rows._asdict()
        rows = {name: self._device.to_numpy(tensor[slots]) for name, tensor in stored.items()}
        return {"start": torch.tensor([start]).numpy(), **rows}

    def pieces(self) -> Any:
        self._read_counts()
        return super().pieces()

    def load_pieces(self, pieces: Iterable[NamedArrays]) -> None:
        """They pass through the host's ring."""
        super().load_pieces(pieces)
        ring = self._ring
        used = min(int(ring.counts[TOTAL]), self._capacity)
        arrays: Any = *ring.rows, ring.following
        for tensor, array in zip((*self._rows, self._following), arrays, strict=True):
            tensor[:used].copy_(torch.from_numpy(array[:used]))
        self._counts.copy_(torch.from_numpy(ring.counts))
        if self._latest.shape == self._newest.shape:
            self._newest.copy_(torch.from_numpy(self._latest))
