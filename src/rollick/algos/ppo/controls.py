"""The rate and the loss's coefficients, as schedules and the KL divergence move them."""

import math

from rollick.algos.ppo.config import PPOConfig
from rollick.algos.shared.surrogate.terms import Coefficients
from rollick.base.arrays import State
from rollick.base.schedules import Adaptive, Controlled, rate_at, value_at


def _factor(kl: float, target: float) -> float:
    return 1.5 if kl > 2 * target else 1 / 1.5 if kl < target / 2 else 1.0


class Controls:
    def __init__(self, config: PPOConfig) -> None:
        self.config = config
        self._adaptive_rate = Controlled(config.lr.start if isinstance(config.lr, Adaptive) else 0.0)
        self._kl_coef = Controlled(config.kl_penalty.coef)

    def rate(self, steps: int) -> float:
        return self._adaptive_rate.value if isinstance(self.config.lr, Adaptive) else rate_at(self.config.lr, steps)

    def coefficients(self, steps: int) -> Coefficients:
        config = self.config
        return Coefficients(
            clip=math.inf if config.clip is None else rate_at(config.clip, steps),
            value_clip=config.value_clip or math.inf,
            value=config.value_coef,
            entropy=value_at(config.entropy_coef, steps),
            kl=self._kl_coef.value,
            bounds=config.bounds_coef,
        )

    def follows_kl(self) -> bool:
        return isinstance(self.config.lr, Adaptive) or self.config.kl_penalty.coef > 0

    def adapts_each_epoch(self) -> bool:
        return isinstance(self.config.lr, Adaptive) and self.config.lr.per == "epoch"

    def adapt_rate(self, kl: float) -> float:
        if isinstance(lr := self.config.lr, Adaptive):
            self._adaptive_rate.value = min(max(self._adaptive_rate.value / _factor(kl, lr.kl), lr.min), lr.max)
        return self._adaptive_rate.value

    def adapt_to(self, kl: float) -> None:
        """Takes the divergence of a whole update."""
        penalty = self.config.kl_penalty
        if not self.adapts_each_epoch():
            self.adapt_rate(kl)
        if penalty.coef and penalty.target is not None:
            # Bounded, so that a long calm or a long storm is not remembered for ever.
            self._kl_coef.value = min(max(self._kl_coef.value * _factor(kl, penalty.target), 1e-4), 1e4)

    def state_dict(self) -> State:
        return {"adaptive_rate": self._adaptive_rate.state_dict(), "kl_coef": self._kl_coef.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self._adaptive_rate.load_state_dict(state["adaptive_rate"])
        self._kl_coef.load_state_dict(state["kl_coef"])
