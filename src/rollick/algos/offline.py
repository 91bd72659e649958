"""What offline algorithms share. They train the policy that PPO trains, so that PPO can continue it."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from rollick.algos.learner import AlgoConfig, Algorithm, Learner, Setup, Update
from rollick.algos.off_policy import load_training_state, network_bytes, training_state
from rollick.algos.statistics import Statistics
from rollick.base.arrays import NamedArrays, State
from rollick.base.config import Count, FlagOrAuto, Number
from rollick.base.schedules import Scheduled, rate_at
from rollick.data.datasets.store import DatasetBuffer
from rollick.data.segment import SegmentShape
from rollick.data.transitions import Transitions
from rollick.networks.build import build_networks
from rollick.networks.network import Network
from rollick.networks.spec import LOG_STD, NetworkSpec
from rollick.networks.standard import actor_critic_spec, refuse_rnn
from rollick.networks.updater import AdamConfig, Metrics
from rollick.policies.actor_critic import ActorCritic

_MOST_SAMPLE_VALUES = 2**23


class OfflineConfig(AdamConfig, AlgoConfig):
    """docs/guides/offline.md explains each key."""

    lr: Scheduled = 3e-4
    minibatch: Count = 256
    normalize_observations: FlagOrAuto = True
    steps_per_iteration: Count = 100
    min_log_std: Annotated[Number, Field(ge=-20, le=5)] = -2.5


class OfflineLearner(Learner):
    """A subclass fills `updaters` and `extra_networks`, and writes `learn`."""

    segment_shape = SegmentShape(1)
    config: OfflineConfig
    policy: ActorCritic

    def __init__(self, setup: Setup, network: Network) -> None:
        self.config = setup.algo
        self.policy = ActorCritic([network])
        self.backend = network.backend
        self.statistics = Statistics(self.policy, self.config.normalize_observations)
        self.extra_networks: dict[str, Network] = {}
        """Those that are no part of the policy, by their stored names."""
        self.updates = 0

    @abstractmethod
    def learn(self, batch: Transitions, lr: float) -> Metrics:
        """One update, on a batch whose observations are normalised."""

    def update(self, batch: Transitions, steps: int) -> Update:
        lr = self.adjust_rate(rate_at(self.config.lr, steps))
        self.updates += 1
        with np.errstate(over="ignore", invalid="ignore"):  # an updater reports what is not finite
            metrics = self.learn(self.policy.standardise_batch(batch), lr)
        log_std = self.policy.network.arrays.get(LOG_STD)
        if lr and log_std is not None:
            # The actions of a deterministic expert would drive the deviation to zero, and the gradient out of bounds.
            log_std[...] = log_std.clip(self.config.min_log_std, None)
        self.policy.version += 1
        return Update(metrics | {"lr": lr}, 1)

    def fit(self, data: DatasetBuffer) -> None:
        """Fits the normalisers to a random share of the data, or to all. Those from `init_from` stay if they fit."""
        share = _MOST_SAMPLE_VALUES / max(data.rows * self.policy.spaces.observation_size, 1)
        random = np.random.default_rng(0)
        sampled = []
        for batch in data.iter_batches():
            self.statistics.note_masks(batch.inputs, np.arange(len(batch.action)))
            sampled.append(batch.inputs.observation[random.random(len(batch.action)) < share])
        observations = np.concatenate(sampled)
        normaliser = self.policy.observation_normaliser
        if normaliser.fitted:
            normaliser.refit(observations, np.zeros(len(observations), bool), whole_episodes=True)
        elif self.statistics.normalises and not self.statistics.is_inherited:
            normaliser.update(observations, np.arange(len(observations)))

    def start_from(self, weights: NamedArrays) -> None:
        self.statistics.start_from(self.policy.with_own_heads(weights))

    def state_dict(self) -> State:
        state = training_state(self.updaters, self.extra_networks, self.updates)
        return state | {"is_borrowed": self.statistics.is_inherited}

    def load_state_dict(self, state: State) -> None:
        self.updates = load_training_state(self.updaters, self.extra_networks, state)
        self.statistics.is_inherited = bool(state["is_borrowed"])


class OfflineAlgorithm(Algorithm):
    Learner: ClassVar[Callable[..., OfflineLearner]]
    """It takes the setup, and then a network for each of `specs`."""
    fixed_keys = ("normalize_observations",)
    is_offline = True

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        refuse_rnn(setup.net, setup.algo.name)
        return [actor_critic_spec(setup.net, setup.spaces)]

    def make_learner(self, setup: Setup) -> OfflineLearner:
        networks = build_networks(self.specs(setup), setup.hardware(setup.algo.minibatch), setup.seed)
        return type(self).Learner(setup, *networks)

    def make_buffer(self, setup: Setup) -> DatasetBuffer:
        assert setup.open_data is not None
        config = setup.algo
        outcomes = {"gamma": config.gamma, "reward": config.reward} if self.reads == "outcomes" else {}
        return DatasetBuffer(
            setup.open_data(), config.minibatch, setup.seed, updates=config.steps_per_iteration, **outcomes
        )

    def begin(self, setup: Setup, learner: OfflineLearner, buffer: DatasetBuffer) -> None:
        learner.fit(buffer)

    def resume(self, learner: OfflineLearner, buffer: DatasetBuffer) -> None:
        if buffer.has_changed:
            learner.fit(buffer)

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        return network_bytes(self.specs(setup), setup.algo.minibatch)
