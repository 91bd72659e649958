"""What off-policy algorithms share: a replay buffer, target networks, and observations and rewards of a good size."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from rollick.algos.hindsight import HindsightBuffer
from rollick.algos.learner import AlgoConfig, Algorithm, Learner, Setup, Update
from rollick.algos.statistics import ReplayStatistics
from rollick.base.arrays import NamedArrays, State
from rollick.base.config import Count, FlagOrAuto, Fraction, NumberOrAuto, Positive, Total
from rollick.base.device import Device, DeviceArray
from rollick.base.errors import InputError
from rollick.base.schedules import Scheduled, is_always_zero, rate_at
from rollick.data.datasets.rows import as_segment
from rollick.data.device.rollout import Rollout
from rollick.data.replay.buffer import ReplayBuffer, replay_bytes
from rollick.data.replay.config import ReplayConfig
from rollick.data.replay.ring import row_bytes
from rollick.data.replay.sequences import SequenceBuffer
from rollick.data.returns import RewardShaping
from rollick.data.segment import Segment, SegmentShape
from rollick.data.transitions import Transitions
from rollick.kernels.compiler import prepare
from rollick.kernels.random import fill_normal, make_streams
from rollick.networks.build import build_networks, torch_reason
from rollick.networks.network import Network
from rollick.networks.recurrent_spec import replayed_state_size
from rollick.networks.spec import NetworkSpec
from rollick.networks.updater import AdamConfig, Metrics, Updater
from rollick.policies.standard import StandardPolicy

Tau = Annotated[Positive, Field(le=1)]
_HARD_TARGET_PERIOD = 100


class _ScaledRewards(RewardShaping):
    scale: NumberOrAuto = "auto"


class OffPolicyConfig(AdamConfig, AlgoConfig):
    """docs/guides/off_policy.md explains each key."""

    lr: Scheduled = 3e-4
    minibatch: Count = 256
    # Statistics that move change the meaning of the target network's inputs, which can cost more than it gains.
    normalize_observations: FlagOrAuto = "auto"
    gamma: Fraction = 0.99
    rollout: Count = 32
    n_step: Count = 1
    sequence_length: Count = 16
    burn_in: Total = 8
    warmup: Total = 1000
    updates_per_step: Positive = 1.0
    replay: ReplayConfig = ReplayConfig()
    tau: Tau = 0.005
    target_every: Count | None = None
    reward: _ScaledRewards = _ScaledRewards()


class Noise:
    """Standard normal noise of one shape, on the networks' device. It is drawn there if the data lies there."""

    def __init__(self, shape: tuple[int, ...], setup: Setup, device: Device) -> None:
        self.streams = make_streams([setup.seed], "noise")
        self._put = device.put
        self._values = np.zeros(shape, np.float32)
        self._on_device = None
        if setup.on_device:
            from rollick.data.device.random import DeviceRandom

            self._on_device = DeviceRandom(self.streams, device)
        else:
            prepare(fill_normal, self._values.reshape(-1), self.streams, 0)

    def draw(self) -> DeviceArray:
        if self._on_device:
            return self._on_device.normal(*self._values.shape)
        fill_normal(self._values.reshape(-1), self.streams, 0)
        return self._put(self._values)


class OffPolicyLearner(Learner):
    """A subclass fills `updaters`, and writes `learn`. The last of the policy's networks holds the critics."""

    config: OffPolicyConfig
    policy: StandardPolicy
    updaters: dict[str, Updater]

    def __init__(self, setup: Setup, policy: StandardPolicy) -> None:
        self.config = config = setup.algo
        self.policy = policy
        self.segment_shape = SegmentShape(config.rollout)
        self.critics = policy.networks[-1]
        self.backend = self.critics.backend
        self.target_critics = self.critics.copy()
        self.targets = {"target": (self.target_critics, self.critics)}
        """Each target network with the one that it follows, by its stored name."""
        self.target_period = config.target_every or (_HARD_TARGET_PERIOD if config.tau == 1 else 1)
        self.updates = 0
        self._unobserved: Rollout | None = None
        # The first statistics are taken just before the first update.
        warmup = config.warmup - config.rollout * setup.columns * setup.group.size
        self.statistics = ReplayStatistics(policy, config.normalize_observations, config.reward, warmup, setup.group)

    @abstractmethod
    def learn(self, batch: Transitions, steps: int) -> Metrics:
        """One update, on a batch that is normalised and on the networks' device.

        Among its metrics are "q_mean", and "errors": each transition's TD error, for prioritized replay.
        """

    def update(self, batch: Transitions, steps: int) -> Update:
        policy = self.policy
        batch = policy.standardise_batch(batch)
        reward = policy.limit_rewards(batch.reward, self.config.reward, self.config.n_step)
        unit = float(policy.reward_statistics.unit[0])
        if unit != 1:
            reward = reward / unit
        if reward is not batch.reward:
            batch = batch._replace(reward=reward)

        self.updates += 1
        with np.errstate(over="ignore", invalid="ignore"):  # an updater reports what is not finite
            metrics = self.learn(self.critics.device.put(batch), steps)
        if self.updates % self.target_period == 0:
            for target, source in self.targets.values():
                target.polyak_update(source, self.config.tau)
        policy.version += 1

        errors = metrics.pop("errors")
        metrics["q_mean"] = metrics["q_mean"] * unit
        if not self.config.replay.prioritized:
            return Update(metrics, 1)
        return self.read_metrics([Update(metrics, 1, self.critics.device.to_numpy(errors))])[0]

    def lr_at(self, steps: int) -> float:
        return self.adjust_rate(rate_at(self.config.lr, steps))

    def second_lr(self, scheduled: float, steps: int) -> float:
        """For a second learning rate. Self-play changes it by the same factor as `algo.lr`."""
        usual = rate_at(self.config.lr, steps)
        return scheduled * (self.lr_at(steps) / usual) if usual else self.adjust_rate(scheduled)

    def is_warming_up(self, steps: int) -> bool:
        """Whether to act at random. A policy from `init_from` does better than that."""
        return steps < self.config.warmup and not self.statistics.is_inherited

    def observe(self, segment: Segment | Rollout) -> None:
        if isinstance(segment, Rollout) and self.updates and not self.statistics.may_be_another_task:
            self._unobserved = segment  # reading it now would make the host wait a second time
        else:
            self._observe(segment)

    def read_metrics(self, updates: list[Update]) -> list[Update]:
        rollout, self._unobserved = self._unobserved, None
        updates = super().read_metrics(updates)
        if rollout:
            self._observe(rollout)
        return updates

    def _observe(self, segment: Segment | Rollout) -> None:
        if is_always_zero(self.config.lr):  # a rate that is 0 only for now must find the statistics ready
            return
        if unit_growth := self.statistics.observe(segment, has_learned=self.updates > 0):
            self.rescale_values(unit_growth)
        if self.statistics.found_other_rewards:
            self.expect_other_values()

    def expect_other_values(self) -> None:
        """Called when the inherited critics turn out to have learned from rewards of another scale."""

    def rescale_values(self, factor: float) -> None:
        """As in PopArt, the critics' heads are scaled against the unit, so that their estimates stay put."""
        for network in (self.critics, self.target_critics):
            for name, array in network.arrays.items():
                if name.rpartition(".")[0].removesuffix(".head") in network.spec.outputs:
                    array /= float(np.float32(factor))

    def expect_another_task(self) -> None:
        self.statistics.expect_another_task()

    def start_from(self, weights: NamedArrays) -> None:
        self.statistics.start_from(weights)
        for target, source in self.targets.values():
            target.polyak_update(source, 1.0)

    def _target_networks(self) -> dict[str, Network]:
        return {name: target for name, (target, _) in self.targets.items()}

    def state_dict(self) -> State:
        return training_state(self.updaters, self._target_networks(), self.updates) | self.statistics.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.updates = load_training_state(self.updaters, self._target_networks(), state)
        self.statistics.load_state_dict(state)


def training_state(updaters: Mapping[str, Updater], networks: Mapping[str, Network], updates: int) -> State:
    """`networks` are those that are no part of the policy."""
    return {
        "optimisers": {name: updater.state_dict() for name, updater in updaters.items()},
        "networks": {name: network.parameters for name, network in networks.items()},
        "updates": updates,
    }


def load_training_state(updaters: Mapping[str, Updater], networks: Mapping[str, Network], state: State) -> int:
    """Returns the count of updates. In format 1 that is also each optimizer's count of steps."""
    for name, updater in updaters.items():
        updater.load_state_dict({"steps": state["updates"], **state["optimisers"][name]})
    for name, network in networks.items():
        network.load_weights(state["networks"][name])
    return int(state["updates"])


def network_bytes(specs: list[NetworkSpec], minibatch: int) -> dict[str, int]:
    """Each network has gradients, two moments and a target, and keeps its activations and their gradients."""
    costs = [spec.cost() for spec in specs]
    row = sum(cost.activations for cost in costs) + specs[0].spaces.pixel_size
    copies = 2 if torch_reason(specs, "cpu") else 6  # each of the kernels' passes has memory of its own
    return {
        "the networks of net.hidden, with their optimizers": 24 * sum(cost.parameters for cost in costs),
        "the activations of net.hidden, for algo.minibatch samples": 4 * copies * minibatch * row,
    }


class OffPolicyAlgorithm(Algorithm):
    Learner: ClassVar[type[OffPolicyLearner]]
    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_observations",)
    reads = "outcomes"  # of the config's `data`, to fill the replay buffer

    @abstractmethod
    def specs(self, setup: Setup) -> list[NetworkSpec]:
        """Of the policy's networks."""

    @abstractmethod
    def policy_on(self, networks: list[Network], setup: Setup) -> StandardPolicy: ...

    def make_learner(self, setup: Setup) -> OffPolicyLearner:
        networks = build_networks(self.specs(setup), setup.hardware(setup.algo.minibatch), setup.seed)
        return self.Learner(setup, self.policy_on(networks, setup))

    def make_policy(self, setup: Setup) -> StandardPolicy:
        return self.policy_on(build_networks(self.specs(setup), setup.hardware(setup.columns), None), setup)

    def make_buffer(self, setup: Setup) -> ReplayBuffer:
        names = ("replay", "minibatch", "n_step", "gamma", "reward", "warmup", "updates_per_step")
        settings: dict[str, Any] = {name: getattr(setup.algo, name) for name in names}
        buffer: ReplayBuffer
        if setup.algo.replay.hindsight:
            buffer = HindsightBuffer(setup, **settings)
        elif state_size := replayed_state_size(self.specs(setup)):
            if setup.open_data:
                raise InputError("data holds no recurrent states to replay. Leave it out, or set net.recurrent=none.")
            buffer = SequenceBuffer(setup, state_size, setup.algo.sequence_length, setup.algo.burn_in, **settings)
        elif setup.on_device:
            from rollick.data.device.replay import DeviceReplayBuffer
            from rollick.networks.torch.setup import device_named

            buffer = DeviceReplayBuffer(setup, device_named(setup.device, setup.net), **settings)
        else:
            buffer = ReplayBuffer(setup, **settings)
        buffer.group = setup.group
        return buffer

    def begin(self, setup: Setup, learner: OffPolicyLearner, buffer: ReplayBuffer) -> None:
        """Puts the config's `data` into the replay buffer."""
        if not setup.open_data:
            return
        rows = 0
        for chunk in setup.open_data().chunks():
            segment = as_segment(chunk, setup.spaces)
            learner.observe(buffer.for_statistics(segment))
            buffer.prefill(segment)
            rows += len(segment.rows.last)
        if rows > len(buffer):
            raise InputError(
                f"The data needs room for {rows:,} observations, but algo.replay.size is {len(buffer):,}, so its start "
                f"would never be learned from. Raise that to {rows:,} or more, or give less data."
            )

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        config = setup.algo
        replay = replay_bytes(config.replay, setup.spaces, setup.frames)
        segment = SegmentShape(config.rollout).size_bytes(setup.columns, setup.spaces)
        specs = self.specs(setup)
        needs = {
            f"the replay buffer of algo.replay.size, {config.replay.size:,} steps": replay,
            "the rollouts of env.count x algo.rollout": 2 * segment,
            **network_bytes(specs, config.minibatch),
        }
        if state_size := replayed_state_size(specs):
            states = config.replay.size + 2 * config.rollout * setup.columns
            needs["the states of net.recurrent_size, for algo.replay.size steps"] = 4 * state_size * states
            # There are about twice as many sequences as a minibatch holds of whole ones.
            steps = config.burn_in + config.sequence_length + config.n_step
            rows = 2 * steps * -(-config.minibatch // config.sequence_length)
            needs["the sequences of algo.burn_in"] = rows * (8 * state_size + 3 * row_bytes(setup.spaces, 1))
        return needs
