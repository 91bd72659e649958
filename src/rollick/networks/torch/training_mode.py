"""A user's module runs in eval mode. A new run refuses one that relies on training mode."""

from collections.abc import Callable
from typing import Any

from rollick.base.errors import InputError
from rollick.networks.torch.setup import Tensor, nn, seeded, torch

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
_LAZY_BATCH_NORMS = (nn.LazyBatchNorm1d, nn.LazyBatchNorm2d, nn.LazyBatchNorm3d)
_DROPOUTS = (nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d, nn.AlphaDropout, nn.FeatureAlphaDropout)
_MOST_LAYERS_NAMED = 4


def to_eval_mode(module: nn.Module) -> None:
    """Dropout and batch statistics would make the learner's probabilities differ from those that acted."""
    module.eval()
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):  # cuDNN differentiates these in training mode only
            layer.train().dropout = 0.0


def refuse_training_mode(module: nn.Module, described_as: str, probe: Callable[[], Any]) -> None:
    """Refuses layers that were left in training mode and would act otherwise in eval mode. `probe` runs the module."""
    layers = {name: layer for name, layer in module.named_modules() if layer.training}
    found = [f"{type(layer).__name__} ({name})" for name, layer in layers.items() if _needs_training_mode(layer)]
    if len(found) > _MOST_LAYERS_NAMED:
        found[_MOST_LAYERS_NAMED:] = [f"{len(found) - _MOST_LAYERS_NAMED} more such layers"]
    if not found and _differs_in_eval_mode(module, list(layers.values()), probe):
        found = ["code that acts only in training mode, such as F.dropout or running statistics"]
    if found:
        raise InputError(
            f"{described_as} has {', '.join(found)}, which would do nothing: a module runs in eval mode, so that the "
            "learner sees the probabilities that acted. Use LayerNorm or GroupNorm in place of BatchNorm, and no "
            "dropout. If eval mode is what you want, as for a pretrained encoder, call .eval() on that part."
        )


def _needs_training_mode(layer: nn.Module) -> bool:
    if isinstance(layer, _DROPOUTS):
        return bool(layer.p > 0)
    if isinstance(layer, nn.RNNBase):
        return layer.dropout > 0 and layer.num_layers > 1
    if isinstance(layer, nn.MultiheadAttention):
        return bool(layer.dropout > 0)
    return isinstance(layer, _BATCH_NORMS + _LAZY_BATCH_NORMS)


def _differs_in_eval_mode(module: nn.Module, layers: list[nn.Module], probe: Callable[[], Any]) -> bool:
    """Finds code that reads `self.training` itself."""
    module.eval()
    with torch.no_grad():
        probe()  # lazy layers draw their weights now, from the run's generator
    in_eval_mode, buffers_in_eval_mode = _effects(module, probe)
    for layer in layers:
        layer.training = True
    in_training_mode, buffers = _effects(module, probe)
    if not all(map(_are_equal, buffers, buffers_in_eval_mode)):  # as with spectral_norm, whose outputs drift slowly
        return True
    # Some of torch's layers take a faster path in eval mode, which rounds differently.
    pairs = zip(in_eval_mode, in_training_mode, strict=False)
    return not all(torch.allclose(one, other, rtol=1e-3, atol=1e-4, equal_nan=True) for one, other in pairs)


def _are_equal(one: Tensor, other: Tensor) -> bool:
    return torch.equal(one.nan_to_num(), other.nan_to_num())


def _effects(module: nn.Module, probe: Callable[[], Any]) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs, and the buffers after them. It leaves the buffers, and torch's generator, as they were."""
    before = [buffer.clone() for buffer in module.buffers()]
    with seeded(0), torch.no_grad():
        result = probe()
        parts = result if isinstance(result, tuple | list) else [result]
        outputs = [part.clone() for part in parts if isinstance(part, Tensor)]
        after = [buffer.clone() for buffer in module.buffers()]
        for buffer, saved in zip(module.buffers(), before, strict=False):
            if not torch.equal(buffer, saved):
                buffer.data = saved
    return outputs, after
