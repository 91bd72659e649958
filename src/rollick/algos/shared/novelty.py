"""Random network distillation (Burda et al., 2019): a bonus for observations that are unlike the earlier ones.

A predictor learns the outputs of a fixed random network, and its error is the bonus.
"""

import math

import numpy as np

from rollick.algos.shared.novelty_config import NoveltyConfig, NoveltyNet
from rollick.base.arrays import Floats, Integers, State
from rollick.base.errors import RunError
from rollick.base.seeds import derive_seed
from rollick.data.observations import Observations
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.kernels.random import make_streams, shuffle
from rollick.networks.encoders import plan_encoders
from rollick.networks.initialisers import initial_weights
from rollick.networks.network import Hardware, copy_into
from rollick.networks.torch.encoders import Dense, Encoder, joined, with_gain
from rollick.networks.torch.setup import Placed, Tensor, nn, seeded, torch
from rollick.networks.torch.weights import Adam, Weights
from rollick.policies.normaliser import ObservationNormaliser, ValueNormaliser, from_format_1

_CLIP = 5.0
_ADAM_EPSILON = 1e-8


class _Embedding(nn.Module):
    def __init__(self, net: NoveltyNet, observations: Observations, outputs: int, section: str) -> None:
        super().__init__()
        plans = plan_encoders(observations, net.encoder, {}, activation=net.activation, section=section)
        self.has_pictures = any(plan.grid for plan in plans)
        encoders = [Encoder(plan, observations) for plan in plans]
        self.encoder = nn.ModuleList(encoders)
        self.dense = Dense((sum(encoder.dense.size for encoder in encoders), *net.hidden), net.activation)
        self.head = with_gain(nn.Linear(self.dense.size, outputs), 1.0)

    def forward(self, values: Tensor, pixels: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.dense(joined([encoder(values, pixels) for encoder in self.encoder])))
        return outputs


class Distillation:
    """It computes in float32, since the bonus is a small difference between two large outputs."""

    def __init__(self, config: NoveltyConfig, observations: Observations, hardware: Hardware, seed: int) -> None:
        self._config, self._minibatch = config, hardware.rows
        with seeded(derive_seed(seed, "novelty modules")):
            self._target = _Embedding(config.target, observations, config.outputs, "algo.rnd.target")
            self._predictor = _Embedding(config.predictor, observations, config.outputs, "algo.rnd.predictor")
        self._target.requires_grad_(False)
        size = sum(tensor.numel() for tensor in self._predictor.parameters())
        self._placed = Placed.choose(hardware, size, "float32", has_pictures=self._predictor.has_pictures)
        self._weights = Weights({"target": self._target, "predictor": self._predictor}, {}, self._placed.device)
        self._weights.write(initial_weights(self._weights.first_weights, "orthogonal", derive_seed(seed, "novelty")))
        self._adam, self._steps = Adam(self._weights, _ADAM_EPSILON), 0
        self._streams = make_streams([seed], "novelty minibatches")
        # The target cannot adapt to the scale of its inputs, so pixels are standardised too.
        self._values = ObservationNormaliser(observations.size)
        self._pixels = ObservationNormaliser(observations.pixel_size)
        self._returns = ValueNormaliser(1)
        self._running = np.zeros(0)
        self._statistics = (
            self._values.arrays("values") | self._pixels.arrays("pixels") | self._returns.arrays("returns")
        )

    def _minibatches(self, rows: Integers) -> list[Integers]:
        return np.array_split(rows, -(-len(rows) // self._minibatch))

    def _errors(self, inputs: Inputs, rows: Integers) -> Tensor:
        pairs = (self._values, inputs.observation), (self._pixels, inputs.pixels)
        seen = [self._placed.tensor(own.standardise(array[rows].astype(np.float32))) for own, array in pairs]
        seen = [tensor.clamp_(-_CLIP, _CLIP) for tensor in seen]
        errors: Tensor = (self._predictor(*seen) - self._target(*seen)).square().mean(1)
        return errors

    def bonus(self, segment: Segment) -> Floats:
        """Each row's bonus for arriving at its observation, in units of the spread of the discounted bonuses."""
        inputs, arrived = segment.rows.inputs(), _arrivals(segment)
        for rows in self._minibatches(arrived):
            self._values.update(inputs.observation, rows)
            self._pixels.update(inputs.pixels[rows].astype(np.float32), np.arange(len(rows)))
        bonus = np.zeros(segment.rows.last.shape, np.float32)
        with torch.no_grad():
            for rows in self._minibatches(arrived):
                bonus.flat[rows] = self._errors(inputs, rows).numpy(force=True)
        if len(self._running) != len(segment.length):
            self._running = np.zeros(len(segment.length))
        sums, acted = np.zeros_like(bonus), segment.acted()
        for row in range(1, len(bonus)):
            discounted = self._config.gamma * self._running + bonus[row]
            sums[row] = self._running = np.where(acted[row - 1], discounted, self._running)
        self._returns.update(sums.reshape(-1, 1), arrived)
        return bonus / np.float32(self._returns.shift_and_scale()[1][0])

    def learn(self, segment: Segment) -> float:
        """Trains the predictor on the observations that `bonus` was paid for, and returns its mean error."""
        inputs, arrived, losses = segment.rows.inputs(), _arrivals(segment), []
        for _ in range(self._config.epochs):
            shuffle(arrived, self._streams, 0)
            for rows in self._minibatches(arrived):
                with torch.enable_grad():
                    norm = self._adam.differentiate(loss := self._errors(inputs, rows).mean())
                if not math.isfinite(norm.item()):
                    raise RunError("The novelty predictor diverged, and no step was taken. Lower algo.rnd.lr.")
                self._steps += 1
                self._adam.step(self._steps, self._config.lr)
                losses.append(loss.item())
        return sum(losses) / len(losses)

    def state_dict(self) -> State:
        own = {"weights": self._weights.arrays(), "statistics": self._statistics, "running": self._running}
        return {**own, **self._adam.state_dict(), "steps": self._steps, "streams": self._streams}

    def load_state_dict(self, state: State) -> None:
        self._weights.load(state["weights"])
        self._adam.load_state_dict(state)
        statistics = state["statistics"]
        if "values.statistics" not in statistics:
            statistics = from_format_1(statistics, self._statistics)
        copy_into(self._statistics, statistics)
        self._running, self._steps, self._streams[:] = state["running"], int(state["steps"]), state["streams"]


def _arrivals(segment: Segment) -> Integers:
    """The rows that an action led to."""
    return np.flatnonzero(segment.acted()) + len(segment.length)
