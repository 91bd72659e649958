"""Variants of Simba, each with one part changed. ablation.yaml has the network for them."""

import dataclasses

import numpy as np

from rollick.algos import sac, simba
from rollick.algos.learner import Setup
from rollick.base.arrays import Floats, State
from rollick.data.transitions import Transitions
from rollick.extend import Activation, AdamConfig, Block, LayerNorm, Linear, Loss, NetworkSpec, make_updater
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.network import Network
from rollick.networks.updater import Metrics
from rollick.policies.categorical import BINS, WithCategoricalCritics

_LARGEST_RETURN = 1600  # that HalfCheetah reaches with a discount of 0.99
_SIZE = 128
_REFRESH_EVERY = 250


class SquaredError(sac.SAC):
    """With SAC's critics, which give one value each."""

    Config = simba.SimbaConfig


class FixedBinsLearner(simba.SimbaLearner):
    def __init__(self, setup: Setup, policy: WithCategoricalCritics) -> None:
        super().__init__(setup, policy)
        policy.bins[:] = np.linspace(-_LARGEST_RETURN, _LARGEST_RETURN, BINS)

    def fit_bins(self, below: float, above: float) -> None:
        pass


class FixedBins(simba.Simba):
    """With one range of returns for all robots, in the place of one that follows them. Set `algo.reward.scale=1`."""

    Learner = FixedBinsLearner


def _mlp(name: str) -> list:
    hidden = [layer for index in range(2) for layer in (Linear(f"{name}.{index}", _SIZE), Activation("elu"))]
    return [*hidden, Linear(f"{name}.2", _SIZE)]


# A layer norm whose gain is never trained takes the place of TD7's division by the mean absolute value.
_OF_STATE = Block("state", ["observation"], [*_mlp("state"), LayerNorm("state.norm")])
_OF_PAIR = Block("pair", ["state", "action"], _mlp("pair"))


def _prediction_loss(predicted: Floats, target: Floats) -> tuple[Floats, Metrics]:
    errors = predicted - target
    return 2 * errors / errors.size, {"loss": float(np.mean(errors**2))}


class WithEmbeddings(WithCategoricalCritics):
    kind = "with_embeddings"


class EmbeddingsLearner(simba.SimbaLearner):
    """The actor and the critics hold frozen copies of an encoder that learns to predict the next state's embedding."""

    def __init__(self, setup: Setup, policy: WithCategoricalCritics) -> None:
        super().__init__(setup, policy)
        spec = NetworkSpec(setup.spaces, [_OF_STATE, _OF_PAIR], ["state", "pair"], setup.net)
        self._encoder = CompiledNetwork(spec, policy.critics.model.threads, self.config.minibatch)
        self._encoder.load_weights(_unprefixed(policy.critics.parameters))
        self._frozen = self._encoder.weights()
        loss = Loss(_prediction_loss, fused=_prediction_loss)
        self.updaters["encoder"] = make_updater(self._encoder, loss, AdamConfig(), "pair")

    def learn(self, batch: Transitions, steps: int) -> Metrics:
        target = self._encoder(batch.following, batch.action, "state")
        loss = self.updaters["encoder"].step(batch.inputs, batch.action, lr=3e-4, target=target)["loss"]
        for name in ("state.norm.weight", "state.norm.bias"):
            self._encoder.arrays[name][...] = self._frozen[name]
        if self.updates % _REFRESH_EVERY == 0:
            self._frozen = self._encoder.weights()
        metrics = super().learn(batch, steps)
        for network in self.policy.networks:
            for name, array in _unprefixed(network.arrays).items():
                array[...] = self._frozen[name]
        return metrics | {"encoder_loss": loss}

    def state_dict(self) -> State:
        return super().state_dict() | {"encoder_weights": self._encoder.weights(), "frozen": self._frozen}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._encoder.load_weights(state["encoder_weights"])
        self._frozen = state["frozen"]


def _unprefixed(arrays: dict[str, Floats]) -> dict[str, Floats]:
    return {name.partition("/")[2]: array for name, array in arrays.items() if "/" in name}


def _with_embeddings(spec: NetworkSpec, embeddings: list[Block]) -> NetworkSpec:
    def renamed(layer):
        return dataclasses.replace(layer, name=f"{spec.outputs[0]}/{layer.name}") if hasattr(layer, "name") else layer

    copies = [block._replace(layers=list(map(renamed, block.layers))) for block in embeddings]
    names = [block.name for block in embeddings]
    own = [
        block._replace(inputs=[*block.inputs, *names]) if block.name in spec.outputs else block for block in spec.blocks
    ]
    return dataclasses.replace(spec, blocks=[*copies, *own])


class Embeddings(simba.Simba):
    """With the embeddings of TD7 (Fujimoto et al., 2023) as further inputs. It runs only on the kernels."""

    Learner = EmbeddingsLearner

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        actor, critics = super().specs(setup)
        return [_with_embeddings(actor, [_OF_STATE]), _with_embeddings(critics, [_OF_STATE, _OF_PAIR])]

    def policy_on(self, networks: list[Network], setup: Setup) -> WithCategoricalCritics:
        return WithEmbeddings(networks)
