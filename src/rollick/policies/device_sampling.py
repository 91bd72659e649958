"""Each standard policy's sampler in torch, for the rows of a tensor env. None takes an action mask."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from rollick.data.device.random import as_normal
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.categorical import WithCategoricalCritics
from rollick.policies.deterministic import UNIFORM, Deterministic
from rollick.policies.distributions import HALF_LOG_TAU
from rollick.policies.q_policy import QPolicy
from rollick.policies.squashed import LEAST_LOG_STD, MOST_LOG_STD, SquashedGaussian

Tensor = Any
Sampler = Callable[[Any, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""From the policy, its network's outputs, uniform noise [row, action value + 1] and the policy's `exploration`, it
makes the samples and their log-probabilities. Only on-policy learners read those, so the others' are zero."""


def _actor_critic(policy: ActorCritic, outputs: Tensor, noise: Tensor, _exploration: Tensor) -> tuple[Tensor, Tensor]:
    actions = policy.spaces.actions
    samples, log_probs = [], []
    for element, (start, stop) in enumerate(itertools.pairwise(actions.edges.tolist())):
        by_choice = outputs[:, start:stop].log_softmax(1)
        chosen = (by_choice[:, :-1].exp().cumsum(1) <= noise[:, element, None]).sum(1, keepdim=True)
        samples.append(chosen.float())
        log_probs.append(by_choice.gather(1, chosen))
    if actions.box_size:
        log_std = policy.network.log_std
        mean = outputs[:, actions.choices :]
        samples.append(mean + log_std.exp() * as_normal(noise[:, actions.elements : actions.size]))
        rounded = (samples[-1] - mean) / log_std.exp()  # the learner sees the sample as it was rounded
        log_probs.append(-0.5 * rounded.square() - log_std - HALF_LOG_TAU)
    return torch.cat(samples, 1), torch.cat(log_probs, 1).sum(1)


def _without_log_prob(sample: Tensor) -> tuple[Tensor, Tensor]:
    return sample.float(), torch.zeros(len(sample), device=sample.device)


def _squashed(_policy: SquashedGaussian, outputs: Tensor, noise: Tensor, exploration: Tensor) -> tuple[Tensor, Tensor]:
    mean, log_std = outputs.chunk(2, 1)
    sample = (mean + log_std.clamp(LEAST_LOG_STD, MOST_LOG_STD).exp() * as_normal(noise[:, :-1])).tanh()
    return _without_log_prob(torch.where(exploration >= 1, 2 * noise[:, :-1] - 1, sample))


def _deterministic(
    _policy: Deterministic, outputs: Tensor, noise: Tensor, exploration: Tensor
) -> tuple[Tensor, Tensor]:
    sample = (outputs.tanh() + exploration * as_normal(noise[:, :-1])).clamp(-1, 1)
    return _without_log_prob(torch.where(exploration >= UNIFORM, 2 * noise[:, :-1] - 1, sample))


def _epsilon_greedy(policy: QPolicy, outputs: Tensor, noise: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor]:
    values = outputs.unflatten(1, (-1, policy.head.quantiles)).sum(2)
    explores = noise[:, -1] < epsilon
    chosen = [
        torch.where(explores, (noise[:, element] * (stop - start)).long(), values[:, start:stop].argmax(1))
        for element, (start, stop) in enumerate(itertools.pairwise(policy.spaces.actions.edges.tolist()))
    ]
    return _without_log_prob(torch.stack(chosen, 1))


SAMPLERS: dict[type, Sampler] = {
    ActorCritic: _actor_critic,
    SquashedGaussian: _squashed,
    WithCategoricalCritics: _squashed,
    Deterministic: _deterministic,
    QPolicy: _epsilon_greedy,
}
