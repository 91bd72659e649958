"""Any network, in PyTorch."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers
from rollick.base.errors import count_of
from rollick.data.histories import History, RecurrentInputs, state_before
from rollick.data.observations import Part
from rollick.data.segment import Segment
from rollick.data.sequences import Packed, Sequences
from rollick.data.spaces import Inputs
from rollick.networks.layers import CNN, RNN, Custom, Linear, shape_after
from rollick.networks.network import Hardware, Network
from rollick.networks.recurrent_spec import RecurrentSpec, replayed_state_size
from rollick.networks.spec import ACTION, LOG_STD, Block, NetworkSpec, with_neighbours_merged
from rollick.networks.torch.custom import UserModule, as_floats
from rollick.networks.torch.layers import Recurrence, TorchRNN, build_layers, in_float32
from rollick.networks.torch.setup import Tensor, TorchDevice, choose_device, nn, seeded, torch

_LEAST_ROWS_AT_ONCE = 256


def build_on_torch(
    specs: Sequence[NetworkSpec], hardware: Hardware, seeds: Sequence[int], reason: str
) -> list["TorchNetwork"]:
    """The size of users' modules is known only once they are built, so the device is chosen after that."""
    networks = [TorchNetwork(spec, seed, hardware.rows, reason) for spec, seed in zip(specs, seeds, strict=True)]
    modules = [module for network in networks for module in network.modules.values()]
    size = sum(tensor.numel() for module in modules for tensor in module.parameters())
    kinds = {type(layer) for spec in specs for layer, _ in spec.layers()}
    net = specs[0].net
    may_capture = net.cuda_graphs and Custom not in kinds  # a user's module may do anything in Python
    may_capture &= not replayed_state_size(specs)  # a graph has fixed shapes, and replayed sequences have not
    device = choose_device(hardware, size, net.precision, has_cnn=CNN in kinds, may_capture=may_capture)
    for network in networks:
        network.move_to(device)
    return networks


def _concatenated(tensors: list[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors, 1)


class TorchBlock:
    """Under bf16, its result is float32, and so are the last Linear layer of an output and any recurrent layer."""

    def __init__(self, block: Block, spec: NetworkSpec, widths: dict[str, int], modules: dict[str, nn.Module]) -> None:
        self.name = block.name
        inputs = spec.inputs_of(block)
        self._inputs = with_neighbours_merged(inputs)
        layers = list(block.layers)
        shape = spec.input_shape(block, widths)
        self._takes_bytes = bool(layers) and isinstance(layers[0], CNN)
        ends_in_head = block.name in spec.outputs and bool(layers) and isinstance(layers[-1], Linear)
        self.user_module = None
        if layers and isinstance(first := layers[0], Custom):
            parts = [part for part in inputs if not isinstance(part, str)]
            self.user_module = UserModule(first, parts, spec.spaces.observations)
            modules[first.name] = self.user_module.module
            layers = layers[1:]
            shape = (self.user_module.features,)
        self._functions = build_layers(layers, shape, modules)
        self._head = self._functions.pop() if ends_in_head else None
        widths[block.name] = shape_after(layers, shape)[0]

    def __call__(self, values: Tensor, pixels: Tensor, results: dict[str, Any], recurrence: Recurrence | None) -> Any:
        if self.user_module:
            features = self.user_module.forward(values, pixels)
        else:
            features = _concatenated([self._read(source, values, pixels, results) for source in self._inputs])
        for function in self._functions:
            features = function(features, recurrence) if isinstance(function, TorchRNN) else function(features)
        if self._head:
            with in_float32(features):
                return self._head(features.float())
        return features.float() if isinstance(features, Tensor) else features

    def _read(self, source: str | Part, values: Tensor, pixels: Tensor, results: dict[str, Any]) -> Any:
        if isinstance(source, str):
            return results[source]
        if not source.is_image:
            return values[:, source.start : source.stop]
        columns = pixels[:, source.start : source.stop]
        return columns if self._takes_bytes else as_floats(columns)


class TorchNetwork(Network):
    """The buffers of users' modules count as weights."""

    backend = "torch"
    device: TorchDevice

    def __init__(self, spec: NetworkSpec, seed: int, minibatch: int, reason: str) -> None:
        """`move_to` must follow."""
        self.spec = spec
        self._seed = seed
        self._rows_at_once = max(minibatch, _LEAST_ROWS_AT_ONCE)
        self._reason = reason
        self.modules: dict[str, nn.Module] = {}
        widths = {ACTION: spec.widths[ACTION]}
        with seeded(seed):
            self.blocks = {block.name: TorchBlock(block, spec, widths, self.modules) for block in spec.blocks}
        self._state_sizes = [layer.state_size for layer, _ in spec.layers() if isinstance(layer, RNN)]
        self.state_size = sum(self._state_sizes)
        # A recurrent layer must see every step, even when no output that is asked for depends on it.
        recurrent = [block.name for block in spec.blocks if any(isinstance(layer, RNN) for layer in block.layers)]
        self._up_to_memory = [self.blocks[block.name] for block in spec.blocks_for(recurrent)]
        self._needed = {
            output: [self.blocks[block.name] for block in spec.blocks_for([*spec.output_names(output), *recurrent])]
            for output in (None, *spec.outputs)
        }

    def move_to(self, device: TorchDevice) -> None:
        self.device = device
        self.log_std = nn.Parameter(torch.zeros(len(self.spec.log_std or ()), device=device.name))
        self.tensors: dict[str, Tensor] = {LOG_STD: self.log_std} if len(self.log_std) else {}
        for prefix, module in self.modules.items():
            module.to(device.name)
            self.tensors |= dict(module.named_parameters(prefix)) | dict(module.named_buffers(prefix))
        self._forward_only = device.captured(torch.no_grad()(self.forward))

    @property
    def arrays(self) -> dict[str, Tensor]:
        """They are not kept, since a user's module may move its tensors, as `flatten_parameters` does on a GPU."""
        return {name: tensor.detach() for name, tensor in self.tensors.items()}

    def forward(self, inputs: Inputs, action: Any, output: str | None, recurrence: Recurrence | None = None) -> Tensor:
        """With gradients, if the caller has them on."""
        names = self.spec.output_names(output)
        results = {ACTION: self.device.put(action)}
        blocks = self._needed[output]
        if isinstance(inputs, RecurrentInputs):
            results[self._up_to_memory[-1].name] = self._features(self.device.put(inputs.history))
            blocks = [block for block in blocks if block not in self._up_to_memory]
        self._run(blocks, inputs, results, recurrence)
        return _concatenated([results[name] for name in names])

    def _run(
        self, blocks: list[TorchBlock], inputs: Inputs, results: dict[str, Any], recurrence: Recurrence | None
    ) -> Any:
        """Adds each block's result to `results`, and returns the last."""
        values: Any = self.device.put(inputs.observation)
        pixels: Any = self.device.put(inputs.pixels)
        with self.device.autocast():
            for block in blocks:
                results[block.name] = block(values, pixels, results, recurrence)
        return results[blocks[-1].name]

    def _features(self, history: History) -> Any:
        """The recurrent layer's result for each row."""
        state = self.burn_in(history.burn_in, history.burn_in_lengths, history.state)
        batch_sizes = torch.full((len(history.steps.observation) // len(state),), len(state))
        return self._run(self._up_to_memory, history.steps, {}, Recurrence([state], batch_sizes))[history.rows]

    def burn_in(self, steps: Inputs, lengths: Integers, state: Floats) -> Any:
        assert isinstance(self.spec, RecurrentSpec)
        own: Any = self.device.put(state[:, self.spec.state_columns])
        ends: Any = self.device.put(lengths[:, None])
        with torch.no_grad():
            for step, start in enumerate(range(0, len(steps.observation), len(state))):
                recurrence = Recurrence([own])
                self._run(self._up_to_memory, steps.take(slice(start, start + len(state))), {}, recurrence)
                own = recurrence.states[0].where(step < ends, own)
        return own

    def __call__(self, inputs: Inputs, action: Any = None, output: str | None = None) -> Tensor:
        if torch.is_grad_enabled() and getattr(action, "requires_grad", False):
            return self.forward(inputs, action, output)
        return self._forward_only(inputs, action, output)

    def _chunks(self, rows: int) -> list[slice]:
        """Few enough rows at a time that their activations fit where a minibatch's do."""
        return [slice(start, start + self._rows_at_once) for start in range(0, rows or 1, self._rows_at_once)]

    def _on_host(self, chunks: list[Tensor]) -> Floats:
        """Always a copy, since a result may be a view of a module's own tensor, and a sampler writes over it."""
        return self.device.to_numpy(torch.cat(chunks))

    def infer(self, inputs: Inputs, action: Floats | None = None, output: str | None = None) -> Floats:
        results = []
        with torch.inference_mode():
            if isinstance(inputs, RecurrentInputs):
                return self._on_host([self.forward(inputs, action, output)])
            for rows in self._chunks(len(inputs.observation)):
                results.append(self._forward_only(inputs.take(rows), None if action is None else action[rows], output))
        return self._on_host(results)

    def _recurrence(self, state: Floats, batch_sizes: Tensor | None = None) -> Recurrence:
        on_device: Any = self.device.put(state)
        return Recurrence(list(on_device.split(self._state_sizes, 1)), batch_sizes)

    def along_sequences(self, packed: Packed) -> Recurrence:
        return self._recurrence(packed.state, torch.from_numpy(packed.batch_sizes))

    def step(self, inputs: Inputs, first: Flags, state: Floats, output: str) -> tuple[Floats, Floats | None]:
        if not self.state_size:
            return super().step(inputs, first, state, output)
        recurrence = self._recurrence(state_before(first, state))
        with torch.inference_mode():
            results = self.forward(inputs, None, output, recurrence)
        return self._on_host([results]), self.device.to_numpy(_concatenated(recurrence.states))

    def along(self, inputs: Inputs, segment: Segment, output: str | None = None) -> Floats:
        if not self.state_size:
            return super().along(inputs, segment, output)
        sequences = Sequences(segment)
        count = min(len(self._chunks(len(inputs.observation))), len(sequences.filled))
        packs = [sequences.pack(picks) for picks in np.array_split(sequences.filled, count)]
        with torch.inference_mode():
            chunks = [self.forward(inputs.take(each.rows), None, output, self.along_sequences(each)) for each in packs]
        results = np.zeros((len(inputs.observation), chunks[0].shape[1]), np.float32)
        results[np.concatenate([each.rows for each in packs])] = self._on_host(chunks)
        return results

    def copy(self) -> Self:
        twin = type(self)(self.spec, self._seed, self._rows_at_once, self._reason)
        twin.move_to(self.device)
        twin.polyak_update(self, 1.0)
        return twin

    def polyak_update(self, source: Self, tau: float) -> None:
        blended = [name for name, tensor in self.tensors.items() if tau < 1 and tensor.is_floating_point()]
        with torch.no_grad():
            if blended:
                torch._foreach_lerp_(
                    [self.tensors[name] for name in blended], [source.tensors[name] for name in blended], tau
                )
            for name in self.tensors.keys() - blended:
                self.tensors[name].copy_(source.tensors[name])

    def describe_backend(self) -> str:
        device = self.device
        place = count_of(device.threads, "thread") if device.is_cpu else device.name
        place += " with CUDA graphs" * device.has_graphs
        return f"torch {torch.__version__}, {place}, {device.precision} (for {self._reason})"
