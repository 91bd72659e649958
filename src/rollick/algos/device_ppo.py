"""PPO on a tensor env's Rollout. It prepares the batch on the device, and then runs the epochs of `ppo.py`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rollick.algos.densities import Density
from rollick.algos.learner import Setup, Update
from rollick.algos.on_policy import MAX_LOG_RATIO, TINY, Batch
from rollick.algos.ppo import PPO, PPOLearner
from rollick.algos.statistics import sample_of
from rollick.base.device import start_reading
from rollick.data.device.random import DeviceRandom
from rollick.data.device.returns import generalised_advantages
from rollick.data.device.rollout import Rollout, Tensor, flattened
from rollick.data.spaces import Inputs
from rollick.policies.actor_critic import ActorCritic


class DevicePPOLearner(PPOLearner):
    """The host waits once, for the metrics. So the statistics of rewards, too, are updated after the epochs."""

    def __init__(self, setup: Setup, policy: ActorCritic) -> None:
        super().__init__(setup, policy)
        self._device = policy.network.device
        self._shuffler = DeviceRandom(self._shuffler.streams, self._device)
        self._rows_at_once = max(self.config.minibatch, setup.columns)

    def _outputs(self, inputs: Inputs, output: str) -> Tensor:
        starts = range(0, len(inputs.observation), self._rows_at_once)
        chunks = (inputs.take(slice(start, start + self._rows_at_once)) for start in starts)
        return torch.cat([self.policy.network(chunk, None, output) for chunk in chunks])

    def _values(self, inputs: Inputs) -> Tensor:
        return self.policy.value_normaliser.restore(self._outputs(inputs, "critic"))

    def _advantages(self, rollout: Rollout, values: Tensor, next_values: Tensor) -> Tensor:
        """The values and the result are [row, 1]."""
        config = self.config
        rewards: Tensor = self.policy.limit_rewards(config.reward.apply(rollout.reward), config.reward)
        rewards = rewards.where(rollout.is_finite, torch.nan)  # every step is then skipped
        terminal = rollout.terminal if config.bootstrap_truncated else rollout.last
        by_step = values.view_as(rewards), next_values.view_as(rewards)
        return generalised_advantages(rewards, *by_step, rollout.last, terminal, config.gamma, config.gae_lambda).view(
            -1, 1
        )

    def _moments(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance over the rows of all learners."""
        variance, mean = torch.var_mean(values.double(), 0, correction=0)
        return self.group.moments(len(values), mean, variance)

    def fit_value_normaliser(self, batch: Any) -> None:
        no_values = batch.reward.new_zeros(batch.steps(), 1)
        returns = self._device.to_numpy(self._advantages(batch, no_values, no_values))
        self.policy.value_normaliser.update(returns, np.arange(len(returns)), self.group)

    def update(self, batch: Any, steps: int) -> Update:
        rollout: Rollout = batch
        config, policy = self.config, self.policy
        lr = self.lr_at(steps)
        steps_before = self.updaters["policy"].steps
        inputs = policy.standardise(flattened(rollout.inputs))
        values = self._values(inputs)
        advantages = self._advantages(rollout, values, self._values(policy.standardise(flattened(rollout.following))))
        returns = values + advantages

        total = sum(self.group.counts(len(returns)))
        mean_advantage, error_variance = self._moments(advantages[:, 0])
        mean, variance = self._moments(returns)
        updates_popart = config.normalize_values and lr > 0
        old: Any = self._device.put(policy.value_normaliser.shift_and_scale())
        shift, scale = old
        moments = policy.value_normaliser.merged(total, mean, variance)
        if updates_popart:
            is_usable = (moments[0] + moments[1]).isfinite()
            new = moments[0].where(is_usable, shift), moments[1].sqrt().where(is_usable, scale)
            policy.rescale_critic(old, new)
            shift, scale = new
        wait = start_reading([*moments, torch.where(variance > 0, 1 - error_variance / variance, 0.0)])

        advantages = advantages[:, 0]
        if config.normalize_advantages and total > 1:
            least_spread = 1e-8 * advantages.abs().max().clamp(max=1.0)
            advantages = (advantages - mean_advantage) / (error_variance.sqrt() + least_spread).clamp(min=TINY)
        values, returns = ((each - shift.float()) / scale.float() for each in (values, returns))
        unmasked = inputs._replace(mask=inputs.mask[:, :0])
        prepared = Batch(
            unmasked, rollout.action.flatten(0, 1), rollout.log_prob.flatten(), advantages, values, returns
        )
        picks = torch.arange(len(returns), device=self._device.name)
        try:
            metrics = self.optimize(prepared, None, picks, len(picks), steps, self._kl_of_batch(prepared))
        finally:  # the critic has been rescaled, and may yet be saved
            *moments_on_host, explained_variance = wait()
            if updates_popart and np.isfinite(moments_on_host).all():
                policy.value_normaliser.assign(total, *moments_on_host)

        if lr > 0:
            sample = self.statistics.pooled(sample_of(rollout, config.reward))
            policy.reward_statistics.update(sample.reward, sample.last)
            if policy.observation_normaliser.fitted:
                self.statistics.add_observations(sample)
        policy.version += 1
        metrics = {"lr": lr, "explained_variance": explained_variance.item(), **metrics}
        return Update(metrics, self.updaters["policy"].steps - steps_before)

    def _kl_of_batch(self, batch: Batch) -> Iterator[float]:
        """As `_kl_of_epochs`. The host waits for each."""
        network = self.policy.network
        density = Density(self.policy.spaces.actions, self._device)
        before: Tensor = batch.log_prob
        while True:
            outputs = self._outputs(batch.inputs, "actor")
            now, _ = density(outputs, network.log_std.detach(), batch.inputs.mask, batch.action)
            log_ratio = (now - before).double().clamp(max=MAX_LOG_RATIO)
            before = now
            yield float(self.group.means([(log_ratio.expm1() - log_ratio).mean()], len(now))[0])


class DevicePPO(PPO):
    Learner = DevicePPOLearner
