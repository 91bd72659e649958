"""PPO's loss in PyTorch: the readable reference, which `compiled.py` is tested against."""

from rollick.algos.learner import Setup
from rollick.algos.ppo.update import MAX_LOG_RATIO, Batch, Coefficients, Losses, PPOLearner
from rollick.base.arrays import Integers
from rollick.base.errors import count_of
from rollick.kernels.adam import FIRST_DECAY, SECOND_DECAY
from rollick.policies.distributions import HALF_LOG_TAU
from rollick.policies.network import LOG_STD, Architecture
from rollick.policies.torch_network import TorchNetwork
from rollick.policies.torch_setup import LEAST_WORK_FOR_THREADS, torch

# isort: split
from torch import Tensor
from torch.optim.adam import adam


class TorchLearner(PPOLearner):
    def __init__(self, setup: Setup) -> None:
        architecture = Architecture.of(setup.net, setup.spaces)
        rows = min(setup.algo.minibatch, setup.algo.rollout * setup.columns)
        is_small = rows * architecture.parameter_count() < LEAST_WORK_FOR_THREADS
        self.threads = 1 if is_small and setup.may_use_fewer_threads else setup.threads
        self._network = TorchNetwork(architecture, self.threads)
        super().__init__(setup, self._network)
        self._parameters: list[Tensor] = list(self._network.tensors.values())
        self._gradients, self._first, self._second = ([torch.zeros_like(p) for p in self._parameters] for _ in range(3))
        self.gradients, self.first_moments, self.second_moments = (
            {name: tensor.numpy() for name, tensor in zip(self._network.tensors, tensors, strict=True)}
            for tensors in (self._gradients, self._first, self._second)
        )
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            parameter.grad = gradient

    def load_batch(self, batch: Batch, coefficients: Coefficients) -> None:
        self._batch = [torch.from_numpy(array) for array in batch]
        self._coefficients_now = coefficients

    def _density(self, outputs: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's log-probability, the mean entropy, and the mean bounds loss."""
        if not self._network.architecture.gaussian:
            log_probs = outputs.T.contiguous().log_softmax(0)  # along the rows: far faster for few actions
            entropy = -(log_probs.exp() * log_probs).sum(0).mean()
            return log_probs.gather(0, action.T.long())[0], entropy, torch.zeros(())
        log_std = self._network.tensors[LOG_STD]
        noise = (action - outputs) / log_std.exp()
        log_prob = (-0.5 * noise.square() - log_std - HALF_LOG_TAU).sum(1)
        beyond = (outputs.abs() - torch.from_numpy(self.soft_bounds)).relu()
        return log_prob, (log_std + 0.5 + HALF_LOG_TAU).sum(), beyond.square().sum(1).mean()

    def compute_gradients(self, rows: Integers) -> Losses:
        weight, picks = self._coefficients_now, torch.from_numpy(rows)
        observation, action, old_log_prob, advantage, old_value, target = (
            column.index_select(0, picks) for column in self._batch
        )
        with torch.enable_grad():
            outputs, value = self._network.forward(observation)
            log_prob, entropy, bounds_loss = self._density(outputs, action)

            log_ratio = (log_prob - old_log_prob).clamp(max=MAX_LOG_RATIO)
            ratio = log_ratio.exp()
            clipped_ratio = ratio.clamp(1 - weight.clip, 1 + weight.clip)
            policy_loss = -torch.minimum(ratio * advantage, clipped_ratio * advantage).mean()
            kl = (ratio - 1 - log_ratio).mean()  # unbiased for KL(old, new), and never negative

            clipped_value = old_value + (value - old_value).clamp(-weight.value_clip, weight.value_clip)
            value_loss = torch.maximum((value - target).square(), (clipped_value - target).square()).mean()

            loss = policy_loss + weight.value * value_loss - weight.entropy * entropy
            loss = loss + weight.kl * kl + weight.bounds * bounds_loss
            torch._foreach_zero_(self._gradients)
            loss.backward()  # type: ignore[no-untyped-call]

        clip_fraction = (clipped_ratio != ratio).float().mean()
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(self._gradients, 2, dtype=torch.float64)))
        terms = policy_loss, value_loss, entropy, kl, bounds_loss, clip_fraction, norm
        return Losses(*(term.item() for term in terms))

    def apply_gradients(self, scale: float, rate: float) -> None:
        steps_taken = [torch.tensor(self.optimiser_steps - 1.0) for _ in self._parameters]
        with torch.no_grad():
            torch._foreach_mul_(self._gradients, scale)
            adam(
                self._parameters,
                self._gradients,
                self._first,
                self._second,
                [],
                steps_taken,
                lr=rate,
                beta1=FIRST_DECAY,
                beta2=SECOND_DECAY,
                eps=self.config.adam_epsilon,
                weight_decay=0.0,
                amsgrad=False,
                maximize=False,
                fused=True,
            )

    def describe(self) -> dict[str, str]:
        backend = f"torch {torch.__version__}, {count_of(torch.get_num_threads(), 'thread')} (net.backend asks for it)"
        return {"network": str(self._network.architecture), "backend": backend}
