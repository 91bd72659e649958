"""The `algo` section for SAC. docs/guides/off_policy.md explains each key."""

from rollick.algos.shared.off_policy import OffPolicyConfig
from rollick.base.config import Number, Positive
from rollick.base.schedules import Scheduled


class SACConfig(OffPolicyConfig):
    name: str = "sac"
    critic_lr: Scheduled | None = None
    temperature: Positive = 1.0
    temperature_lr: Scheduled | None = None
    target_entropy: Number | None = None
