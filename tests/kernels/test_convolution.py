"""Rollick's convolution against torch's, in float64."""

import numpy as np
import pytest

from rollick.kernels import pixels
from rollick.kernels.matmul import WIDTHS
from rollick.networks.torch import convolution as torch_convolution
from rollick.networks.torch.convolution import convolve
from rollick.networks.torch.setup import nn, torch


def results(function, pictures, layer, pull):
    pictures = pictures.clone().requires_grad_(pictures.is_floating_point())
    outputs = function(pictures, layer)
    inputs = [layer.weight, layer.bias, *[pictures][: pictures.requires_grad]]
    return [outputs.detach(), *torch.autograd.grad((outputs * pull.to(outputs.dtype)).sum(), inputs)]


def random_case(seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    size, stride, padding, channels = (int(rng.integers(*span)) for span in ((1, 6), (1, 5), (0, 4), (1, 9)))
    layer = nn.Conv2d(channels, 16 * int(rng.integers(1, 5)), size, stride, padding)
    shape = (int(rng.choice([1, 3, 37])), *rng.integers(size, 14, 2).tolist(), channels)
    pictures = torch.randint(0, 256, shape, dtype=torch.uint8) if seed % 3 == 0 else torch.randn(shape)
    pull = torch.randn_like(layer(pictures.float().permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
    return pictures, layer, pull


@pytest.mark.learning
@pytest.mark.parametrize("width", WIDTHS)
def test_results_and_gradients_are_torchs(width, monkeypatch):
    monkeypatch.setattr(torch_convolution, "_width", lambda: width)
    for seed in range(40):
        case, relu = random_case(seed), bool(seed % 2)

        def naive(pictures, layer, relu=relu):
            weights = layer.weight.double(), layer.bias.double()
            found = nn.functional.conv2d(pictures.double().permute(0, 3, 1, 2), *weights, layer.stride, layer.padding)
            return (found.relu() if relu else found).permute(0, 2, 3, 1)

        ours = results(lambda pictures, layer, relu=relu: convolve(pictures, layer.weight, layer, relu=relu), *case)
        for found, expected in zip(ours, results(naive, *case), strict=True):
            np.testing.assert_allclose(found, expected, atol=2e-5 * float(expected.abs().max()) + 1e-7, err_msg=seed)


def test_threads_do_not_change_a_bit():
    layer, pictures, before = nn.Conv2d(3, 32, 3), torch.randn(70, 9, 9, 3), torch.get_num_threads()
    found = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(results(lambda p, own: convolve(p, own.weight, own, relu=True), pictures, layer, torch.ones(1)))
    torch.set_num_threads(before)
    assert all(map(torch.equal, *found))


def test_weights_for_other_channels_are_refused():
    layer = nn.Conv2d(3, 16, 3)
    with pytest.raises(ValueError, match="do not fit"):
        convolve(torch.zeros(1, 5, 5, 4), layer.weight, layer, relu=True)


def test_planes_are_interleaved():
    rows = np.random.default_rng(0).integers(0, 256, (3, 4 * 35), np.uint8)
    np.testing.assert_array_equal(pixels.interleaved(rows), rows.reshape(3, 4, 35).transpose(0, 2, 1).reshape(3, -1))
