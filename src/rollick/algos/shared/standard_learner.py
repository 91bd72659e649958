"""What the learners of Rollick's own policies share."""

from typing import Any, Literal

from rollick.algos.learner import Learner
from rollick.algos.shared.sample import Sample
from rollick.base.arrays import Integers
from rollick.base.errors import warn
from rollick.data.spaces import Inputs
from rollick.policies.standard import StandardPolicy


class StandardLearner(Learner):
    policy: StandardPolicy
    _may_be_another_task = False
    """Whether the statistics come from what may be another task, and have yet to be checked against this one."""

    def _set_up_normaliser(self, setting: bool | Literal["auto"]) -> None:
        """`setting` is `algo.normalize_observations`."""
        normaliser = self.policy.observation_normaliser
        self._normalises = bool(setting) and self.policy.spaces.observation_size > 0
        normaliser.keeps_fit_columns = setting == "auto"
        if self._normalises:
            normaliser.compile_kernels()

    def expect_another_task(self) -> None:
        self._may_be_another_task = True

    def _refit(self, sample: Sample) -> bool:
        """Drops the inherited statistics that do not fit this task. Returns whether the rewards' scale has changed."""
        policy = self.policy
        if policy.observation_normaliser.fitted:
            most_have_ended = bool(2 * sample.last.sum() >= max(sample.first.sum(), 1))
            policy.observation_normaliser.refit(sample.observation, sample.first, whole_episodes=most_have_ended)
        has_other_rewards = not policy.reward_statistics.fits(sample.reward, sample.last)
        if has_other_rewards:
            policy.reward_statistics.forget()
        return has_other_rewards

    def _note_masks(self, inputs: Inputs, rows: Integers) -> None:
        if not self.policy.expects_masks and not inputs.mask.all() and not inputs.mask[rows].all():
            self.policy.note_masks()

    def _network_phrase(self) -> str:
        return str(self.policy.architecture)

    def _warn_of_other_scaling(self) -> None:
        """After `start_from`. Weights mean nothing under another scaling of their inputs, so theirs holds."""
        normaliser = self.policy.observation_normaliser
        if self._normalises and not normaliser.fitted and not normaliser.keeps_fit_columns:
            warn("The policy of init_from was trained on raw observations, so this run does not normalise them.")
        elif not self._normalises and normaliser.fitted:
            warn("The policy of init_from needs normalised observations, so its statistics are kept.")

    def describe(self) -> dict[str, str]:
        size = sum(array.size for array in self.policy.parameters.values())
        network = f"{self._network_phrase()}, {size:,} parameters"
        return {"network": network, "backend": self.policy.modules[0].computes_with()}

    def chosen(self) -> dict[str, Any]:
        module = self.policy.modules[0]
        hardware = {"threads": module.threads, "device": module.device}
        return {"net.backend": self.backend, "net.precision": module.precision, **hardware}

    def close(self) -> None:
        for module in self.policy.modules:
            module.close()
