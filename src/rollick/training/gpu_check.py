"""Before a run first learns on a GPU, it compares that update there with the same on the CPU."""

import dataclasses
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from rollick.algos.learner import Algorithm, Learner, Setup
from rollick.base.errors import RunError
from rollick.data.device.rollout import Rollout
from rollick.data.segment import Segment, join_segments
from rollick.networks.torch.graphs import relative_error
from rollick.networks.torch.setup import Tensor, torch

_MAX_STEPS = 512
_TOLERANCE = 0.05


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Simulators turn it on for the process. Its rounding can outweigh the small gradient of a trained policy."""
    cuda: Any = torch.backends.cuda
    cudnn: Any = torch.backends.cudnn
    settings: list[tuple[Any, str, object]] = [(cuda.matmul, "allow_tf32", False), (cudnn, "allow_tf32", False)]
    if hasattr(cudnn, "conv"):  # from torch 2.9, those raise if the program has used these
        settings = [(backend, "fp32_precision", "ieee") for backend in (cuda.matmul, cudnn.conv, cudnn.rnn)]
    with ExitStack() as restoring:
        for backend, name, value in settings:
            restoring.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        yield


def compare_with_cpu(algorithm: Algorithm, setup: Setup, learner: Learner, batch: Any, steps: int) -> float:
    """Returns the gradients' relative error. Two new learners take the update in float32, so `learner` is untouched."""
    envs = max(_MAX_STEPS // learner.segment_shape.rollout, 1)
    if isinstance(batch, Rollout):
        batch = batch.of_envs(envs)
    elif isinstance(batch, Segment):
        batch = join_segments([batch.columns(slice(0, envs))])
    # Normalising would blow up the rounding errors of advantages that are all alike.
    changes = {"epochs": 1, "normalize_advantages": False, "target_kl": None}
    algo = setup.algo.model_copy(update={key: value for key, value in changes.items() if hasattr(setup.algo, key)})
    net = setup.net.model_copy(update={"backend": "torch", "precision": "float32", "cuda_graphs": False})

    def gradients_on(device: str) -> list[Tensor]:
        twin = algorithm.make_learner(dataclasses.replace(setup, algo=algo, net=net, device=device))
        with closing(twin), warnings.catch_warnings(action="ignore"):
            twin.start_from(learner.policy.weights())
            updaters = twin.updaters.values()
            twin.update(next(iter(updaters)).network.device.put(batch) if setup.on_device else batch, steps)
        # Adam's moments began at zero, so they are sums of this update's gradients.
        return [moment for updater in updaters for moment in updater.moments["first_moments"].values()]

    gpu = learner.chosen()["device"]
    with _without_tf32():
        error = relative_error(gradients_on(gpu), gradients_on("cpu"))
    if error > _TOLERANCE:
        raise RunError(
            f"The first update's gradients on {gpu} differ from those on the CPU by {error:.0%}, so nothing was "
            "learned. Check the GPU, its driver and any module of your own, or set device=cpu."
        )
    return error
