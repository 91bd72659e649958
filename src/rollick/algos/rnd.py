"""Random network distillation (Burda et al., 2019): a bonus for observations that are unlike the earlier ones.

A predictor learns the outputs of a fixed random network, and its error is the bonus.
"""

from statistics import fmean
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from rollick.algos.learner import Setup
from rollick.base.arrays import Floats, Integers, State
from rollick.base.config import Count, Fraction, NotNegative, Section, by_flag
from rollick.base.device import DeviceArray
from rollick.base.errors import Diverged, RunError
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.random import Shuffler
from rollick.networks.build import build_network, make_updater
from rollick.networks.config import ActivationName, Encoder, EncoderConfig, NetConfig, Widths
from rollick.networks.encoders import dense_layers, plan_encoders
from rollick.networks.layers import Linear
from rollick.networks.network import Network, copy_into
from rollick.networks.spec import Block, NetworkSpec
from rollick.networks.updater import Loss, Metrics, fetch_metrics
from rollick.policies.normaliser import ObservationNormaliser, ValueNormaliser, from_format_1

_CLIP = 5.0


class TargetConfig(Section):
    encoder: Encoder = EncoderConfig()
    hidden: Widths = Field(default_factory=lambda: [128])
    activation: ActivationName = "relu"


class PredictorConfig(TargetConfig):
    hidden: Widths = Field(default_factory=lambda: [128, 128])


class RNDConfig(Section):
    """The `algo.rnd` section. docs/reference/networks.md explains it."""

    scale: NotNegative = 0.5
    gamma: Fraction = 0.99
    episodic: bool = False
    lr: NotNegative = 3e-4
    epochs: Count = 1
    outputs: Count = 64
    target: TargetConfig = TargetConfig()
    predictor: PredictorConfig = PredictorConfig()


RNDSection = Annotated[RNDConfig | None, BeforeValidator(by_flag)]


def rnd_spec(config: RNDConfig, spaces: Spaces, backend: str = "auto") -> NetworkSpec:
    """It computes in float32, since the bonus is a small difference between two large outputs."""
    blocks = []
    for name, net in (("target", config.target), ("predictor", config.predictor)):
        plans = plan_encoders(spaces.observations, net.encoder, {}, net.activation, f"algo.rnd.{name}")
        encoders = [plan.block(f"{name}.encoder.{index}") for index, plan in enumerate(plans)]
        layers = [*dense_layers(f"{name}.dense", net.hidden, net.activation), Linear(f"{name}.head", config.outputs)]
        blocks += [*encoders, Block(name, [block.name for block in encoders], layers)]
    settings = NetConfig.model_validate({"backend": backend, "precision": "float32"})
    return NetworkSpec(
        spaces, blocks, ["target", "predictor"], settings, seed_labels=(["novelty"], ["novelty modules"])
    )


def prediction_errors(predicted: DeviceArray, target: DeviceArray) -> DeviceArray:
    return ((predicted - target) ** 2).mean(1)


def prediction_loss(predicted: DeviceArray, target: DeviceArray) -> Metrics:
    return {"loss": prediction_errors(predicted, target).mean()}


def prediction_derivative(predicted: Floats, target: Floats) -> DeviceArray:
    return 2 * (predicted - target) / predicted.size


class RND:
    def __init__(self, setup: Setup, policy_network: Network) -> None:
        self._config: RNDConfig = setup.algo.rnd
        self._minibatch: int = setup.algo.minibatch
        hardware = setup.hardware(self._minibatch)
        if policy_network.backend == "torch":  # torch has one set of threads, and the policy has chosen them
            hardware = hardware._replace(threads=None, may_use_fewer_threads=False)
        spec = rnd_spec(self._config, setup.spaces, "torch" if policy_network.backend == "torch" else setup.net.backend)
        self._network = build_network(spec, hardware, setup.seed)
        for name, tensor in getattr(self._network, "tensors", {}).items():  # a checkpoint has no moments for these
            tensor.requires_grad_(tensor.requires_grad and not name.startswith("target."))
        self._updater = make_updater(self._network, Loss(prediction_loss, prediction_derivative), output="predictor")
        for moments in self._updater.moments.values():
            for name in [name for name in moments if name.startswith("target.")]:
                del moments[name]
        self._shuffler = Shuffler(setup.seed, "novelty minibatches")
        # The target cannot adapt to the scale of its inputs, so pixels are standardised too.
        self._values = ObservationNormaliser(setup.spaces.observation_size)
        self._pixels = ObservationNormaliser(setup.spaces.pixel_size)
        self._returns = ValueNormaliser(1)
        self._running_returns = np.zeros(0)
        self._statistics = self._values.arrays("values") | self._pixels.arrays("pixels")
        self._statistics |= self._returns.arrays("returns")

    def _minibatches(self, rows: Integers) -> list[Integers]:
        return np.array_split(rows, -(-len(rows) // self._minibatch))

    def _standardised(self, inputs: Inputs, rows: Integers) -> Inputs:
        values = self._values.standardise(inputs.observation[rows])
        pixels: Any = self._pixels.standardise(inputs.pixels[rows].astype(np.float32))
        return Inputs(values.clip(-_CLIP, _CLIP), pixels.clip(-_CLIP, _CLIP, out=pixels), inputs.mask[rows])

    def bonus(self, segment: Segment) -> Floats:
        """Each row's bonus for arriving at its observation, in units of the spread of the discounted bonuses."""
        inputs = segment.rows.inputs()
        arrived = _arrivals(segment)
        for rows in self._minibatches(arrived):
            self._values.update(inputs.observation, rows)
            self._pixels.update(inputs.pixels[rows].astype(np.float32), np.arange(len(rows)))
        bonus = np.zeros(segment.rows.last.shape, np.float32)
        for rows in self._minibatches(arrived):
            both = self._network(self._standardised(inputs, rows))
            target, predicted = both[:, : self._config.outputs], both[:, self._config.outputs :]
            bonus.flat[rows] = self._network.device.to_numpy(prediction_errors(predicted, target))

        if len(self._running_returns) != len(segment.length):
            self._running_returns = np.zeros(len(segment.length))
        returns = np.zeros_like(bonus)
        acted = segment.acted()
        for row in range(1, len(bonus)):
            discounted = self._config.gamma * self._running_returns + bonus[row]
            returns[row] = self._running_returns = np.where(acted[row - 1], discounted, self._running_returns)
        self._returns.update(returns.reshape(-1, 1), arrived)
        return bonus / np.float32(self._returns.shift_and_scale()[1][0])

    def learn(self, segment: Segment) -> float:
        """Trains the predictor on the observations that `bonus` was paid for, and returns its mean error."""
        arrived = _arrivals(segment)
        history = []
        try:
            for order in self._shuffler.shuffles(arrived, self._config.epochs):
                for rows in self._minibatches(order):
                    inputs = self._standardised(segment.rows.inputs(), rows)
                    target = self._network(inputs, output="target")
                    history.append(self._updater.step(inputs, lr=self._config.lr, target=target))
            return fmean(metrics["loss"] for metrics in fetch_metrics(history, [self._updater]))
        except Diverged:  # self-play would recover from that by lowering algo.lr, which does not help here
            raise RunError("The predictor of algo.rnd diverged, and no step was taken. Lower algo.rnd.lr.") from None

    def close(self) -> None:
        self._network.close()

    def state_dict(self) -> State:
        state = {"weights": self._network.parameters, "statistics": self._statistics, "running": self._running_returns}
        return {**state, **self._updater.state_dict(), "streams": self._shuffler.streams}

    def load_state_dict(self, state: State) -> None:
        self._network.load_weights(state["weights"])
        self._updater.load_state_dict(state)
        statistics = state["statistics"]
        if "values.statistics" not in statistics:
            statistics = from_format_1(statistics, self._statistics)
        copy_into(self._statistics, statistics)
        self._running_returns = state["running"]
        self._shuffler.streams[:] = state["streams"]


def _arrivals(segment: Segment) -> Integers:
    """The rows that an action led to."""
    return np.flatnonzero(segment.acted()) + len(segment.length)
