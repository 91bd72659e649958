"""Any actor-critic network, in PyTorch."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers, NamedArrays
from rollick.base.errors import count_of
from rollick.data.segment import Segment
from rollick.data.sequences import Packed, Sequences
from rollick.data.spaces import Inputs
from rollick.networks.architecture import ACTOR_HEAD, CRITIC_HEAD, LOG_STD, Architecture
from rollick.networks.network import Hardware, Module, Network
from rollick.networks.torch.encoders import Custom, Dense, Encoder, build_whole, joined, with_gain
from rollick.networks.torch.rnn import RNN
from rollick.networks.torch.setup import Placed, Tensor, nn, seeded, torch
from rollick.networks.torch.weights import Weights

Recall = Callable[[int, Tensor], Tensor]
"""Runs a tower's features through its memory."""


class OnTorch(Module):
    backend = "torch"

    def _settle(self, placed: Placed, weights: Weights) -> None:
        self.placed, self.weights, self.first_weights = placed, weights, weights.first_weights
        self.threads, self.device, self.precision = placed.threads, str(placed.device), placed.precision

    @property
    def parameters(self) -> NamedArrays:
        return self.weights.arrays()

    def write(self, arrays: NamedArrays) -> None:
        self.weights.write(arrays)

    @abstractmethod
    def bodies(self) -> list[Any]:
        """What the observation goes into first: the body of each of the first tower's encoders, or `net.module`."""

    def computes_with(self) -> str:
        place = count_of(self.threads, "thread") if self.device == "cpu" else self.device
        return f"torch {torch.__version__}, {place}, {self.precision} (for {self.reason})"


class TorchNetwork(OnTorch, Network):
    """Under bf16 the encoders and hidden layers use it. Memory, heads and all that follows stay float32."""

    def __init__(self, architecture: Architecture, hardware: Hardware, seed: int) -> None:
        super().__init__(architecture)
        net, self._rows_at_once = architecture.net, max(hardware.rows, 256)
        self._named: dict[str, nn.Module] = {}
        self._memories: list[RNN] = []
        with seeded(seed):
            self._whole = self._build_whole() if net.module else None
            if not self._whole:
                self._build_towers()
        self.log_std_tensor = nn.Parameter(torch.zeros(architecture.spaces.actions.box_size))
        self.state_size = sum(memory.state_size for memory in self._memories)
        size = sum(tensor.numel() for module in self._named.values() for tensor in module.parameters())
        placed = Placed.choose(hardware, size, net.precision, has_pictures=architecture.has_cnn)
        loose = {LOG_STD: self.log_std_tensor} if len(self.log_std_tensor) else {}
        self._settle(placed, Weights(self._named, loose, placed.device))

    def _add(self, name: str, module: Any) -> Any:
        self._named[name] = module
        return module

    def _build_towers(self) -> None:
        architecture, net = self.architecture, self.architecture.net
        self._encoders: list[list[Encoder]] = []
        self._trunks: list[Dense] = []
        for tower in architecture.towers:
            self._encoders.append(encoders := [])
            for index, plan in enumerate(architecture.encoders):
                name = f"encoder.{index}" if net.shared or net.shared_encoder else f"{tower}.encoder.{index}"
                if tower == "critic" or not plan.critic_only:
                    encoder = self._named.get(name) or Encoder(plan, architecture.spaces.observations)
                    encoders.append(self._add(name, encoder))
            size = sum(encoder.dense.size for encoder in encoders)
            if net.recurrent != "none":
                self._memories.append(RNN(net.recurrent, size, net.recurrent_size))
                size = net.recurrent_size
                self._add(f"{tower}.memory", self._memories[-1].layer)
            self._trunks.append(self._add(tower, Dense((size, *net.hidden), net.activation)))
        self._actor_head = self._add(
            ACTOR_HEAD, with_gain(nn.Linear(self._trunks[0].size, architecture.outputs), net.actor_gain)
        )
        self._add_critic_head(self._trunks[-1].size)

    def _add_critic_head(self, features: int) -> None:
        self._critic_head = self._add(CRITIC_HEAD, with_gain(nn.Linear(features, self.architecture.value_heads), 1.0))

    def _build_whole(self) -> Custom:
        whole, features = build_whole(self.architecture, self.architecture.outputs)
        self._add("module", whole.module)
        self._add_critic_head(features)
        return whole

    def bodies(self) -> list[Any]:
        return [self._whole] if self._whole else [encoder.body for encoder in self._encoders[0]]

    def forward(
        self, values: Tensor, pixels: Tensor, recall: Recall | None, *, actor: bool = True, critic: bool = True
    ) -> tuple[Any, Any]:
        """The actor's outputs and the critic's values; None for what is not asked for."""
        if self._whole:
            with self.placed.reduced():
                outputs, features = self._whole(values, pixels)
            return outputs.float(), self._critic_head(features.reshape(len(outputs), -1).float()) if critic else None
        encoded: dict[Encoder, Tensor] = {}
        ends: list[Tensor] = []
        for tower, (encoders, trunk) in enumerate(zip(self._encoders, self._trunks, strict=True)):
            wanted = (actor and tower == 0) or (critic and tower == len(self._trunks) - 1)
            if not wanted and not recall:  # a memory must see every step, even when its tower's answer is not needed
                continue
            with self.placed.reduced():
                encoded |= {encoder: encoder.forward(values, pixels) for encoder in encoders if encoder not in encoded}
            features = joined([encoded[encoder] for encoder in encoders])
            features = recall(tower, features) if recall else features
            if wanted:
                with self.placed.reduced():
                    ends.append(trunk.forward(features).float())
        return self._actor_head(ends[0]) if actor else None, self._critic_head(ends[-1]) if critic else None

    def recall_along(self, packed: Packed) -> Recall:
        states = self.placed.tensor(packed.state).chunk(len(self._memories), 1)
        batch_sizes = torch.from_numpy(packed.batch_sizes)
        return lambda tower, features: self._memories[tower].along(features, states[tower], batch_sizes)

    def _step(self, inputs: Inputs, first: Flags, state: Floats, *, actor: bool) -> tuple[Floats, Floats | None]:
        tensor, after = self.placed.tensor, []

        def recall(tower: int, features: Tensor) -> Tensor:
            own = np.where(first[:, None], np.float32(0), np.hsplit(state, len(self._memories))[tower])
            outputs, next_state = self._memories[tower].step(features, tensor(own))
            after.append(next_state)
            return outputs

        with torch.inference_mode():
            observed = tensor(inputs.observation), tensor(inputs.pixels)
            results = self.forward(*observed, recall if self._memories else None, actor=actor, critic=not actor)
        # A copy, since the result may be a view of a module's own tensor, and the sampler writes over it.
        result = np.array(results[0 if actor else 1].numpy(force=True), order="C")
        return result, joined(after).numpy(force=True) if after else None

    def actor(self, inputs: Inputs, first: Flags, state: Floats) -> tuple[Floats, Floats | None]:
        return self._step(inputs, first, state, actor=True)

    def critic(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        chunks = [slice(start, start + self._rows_at_once) for start in range(0, len(first) or 1, self._rows_at_once)]
        return np.concatenate(
            [self._step(inputs.take(rows), first[rows], state[rows], actor=False)[0] for rows in chunks]
        )

    def along(self, inputs: Inputs, segment: Segment, *, actor: bool = True) -> tuple[Floats, Floats]:
        count, architecture = len(inputs.mask), self.architecture
        outputs = np.zeros((count, architecture.outputs * actor), np.float32)
        values = np.zeros((count, architecture.value_heads), np.float32)
        for rows, recall in self._chunks(segment):
            with torch.inference_mode():
                observed = self.placed.tensor(inputs.observation[rows]), self.placed.tensor(inputs.pixels[rows])
                found = self.forward(*observed, recall, actor=actor)
            values[rows] = found[1].numpy(force=True)
            if actor:
                outputs[rows] = found[0].numpy(force=True)
        return outputs, values

    def _chunks(self, segment: Segment) -> Iterator[tuple[slice | Integers, Recall | None]]:
        """A segment's rows, few enough at a time that their activations fit where a minibatch's do."""
        starts = range(0, segment.rows.last.size, self._rows_at_once)
        if not self._memories:
            yield from ((slice(start, start + self._rows_at_once), None) for start in starts)
            return
        sequences = Sequences(segment)
        for picks in np.array_split(sequences.filled, min(len(starts), len(sequences.filled))):
            packed = sequences.pack(picks)
            yield packed.rows, self.recall_along(packed)

    def log_std(self) -> Floats:
        return self.log_std_tensor.numpy(force=True)
