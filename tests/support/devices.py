"""What a GPU would show, seen on a CPU: graphs that repeat only tensor operations, and the host's waits."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"))
DEVICES = ["cpu", GPU]
_READS = ("_local_scalar_dense", "nonzero", "masked_select", "equal", "unique")


def _is_read(operation, arguments):
    name = operation.overloadpacket.__name__
    masks = [each for each in tree_leaves(arguments[1:2]) if getattr(each, "dtype", None) == torch.bool]
    return name in _READS or (name.startswith("index") and bool(masks))


class RecordedGraph(TorchDispatchMode):
    """As a CUDA graph, it fixes every address and number that Python gave, and refuses what would need the host."""

    replays = 0

    def __init__(self):
        super().__init__()
        self._calls, self._overwritten = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        if _is_read(operation, arguments) or operation.overloadpacket.__name__ == "lift_fresh":
            raise RuntimeError(f"{operation} is not permitted when capturing")
        given = dict(zip((each.name for each in operation._schema.arguments), arguments, strict=False)) | options
        written = [
            given.get(each.name) for each in operation._schema.arguments if each.alias_info and each.alias_info.is_write
        ]
        if torch.Tag.inplace_view in operation.tags:
            return operation(*arguments, **options)
        self._overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(written) if tensor is not None]
        result = operation(*arguments, **options)
        if not operation.is_view:
            aliases = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, (arguments, options, result))
            self._calls.append((operation, *aliases, bool(written)))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        with torch.no_grad():
            for tensor, before in reversed(self._overwritten):
                tensor.copy_(before)

    def pool(self):
        return None

    def replay(self):
        RecordedGraph.replays += 1
        for operation, arguments, options, result, is_in_place in self._calls:
            values = operation(*arguments, **options)
            for target, value in zip(tree_leaves(result), tree_leaves(values), strict=True):
                if not is_in_place and isinstance(target, torch.Tensor):
                    target.copy_(value)


def _record(run, device, pool):
    with RecordedGraph() as graph:
        result = run()
    return graph, result


def as_on_a_gpu(monkeypatch):
    """From now on torch's networks on the CPU take a GPU's paths, with recorded graphs."""
    monkeypatch.setattr("rollick.networks.torch.setup.can_capture", lambda device: True)
    monkeypatch.setattr("rollick.networks.torch.setup.TorchDevice.is_cpu", False)
    monkeypatch.setattr("rollick.networks.torch.graphs.record", _record)


class Trace(TorchDispatchMode):
    """Notes each operation with its shapes, and counts the reads before which there is new work to wait for."""

    def __init__(self):
        super().__init__()
        self.operations, self.waits, self._has_work = [], 0, False
        trace = self

        class Conversions(TorchFunctionMode):
            def __torch_function__(self, function, types, arguments=(), options=None):
                if function.__name__ in ("numpy", "tolist", "__array__"):
                    trace._read()
                return function(*arguments, **(options or {}))

        self._conversions = Conversions()

    def _read(self):
        self.waits += self._has_work
        self._has_work = False

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if _is_read(operation, arguments):
            self._read()
        elif not operation.is_view:
            self._has_work = True
            self.operations.append((operation, [getattr(each, "shape", None) for each in tree_leaves(arguments)]))
        return operation(*arguments, **(options or {}))

    def __enter__(self):
        self._conversions.__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._conversions.__exit__(*error)
