"""What the learners of Rollick's own policies share."""

from typing import Any

from rollick.algos.learner import Learner
from rollick.base.errors import warn
from rollick.policies.standard import StandardPolicy


class StandardLearner(Learner):
    policy: StandardPolicy

    def _network_phrase(self) -> str:
        return str(self.policy.architecture)

    def _warn_of_other_scaling(self, normalises: bool) -> None:
        """After `start_from`. Weights mean nothing under another scaling of their inputs, so theirs holds."""
        if normalises and not self.policy.observation_normaliser.fitted:
            warn("The policy of init_from was trained on raw observations, so this run does not normalise them.")
        elif not normalises and self.policy.observation_normaliser.fitted:
            warn("The policy of init_from needs normalised observations, so its statistics are kept, and stay fixed.")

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
