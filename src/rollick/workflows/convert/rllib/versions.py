"""RLlib's defaults have changed, and a file does not state its version, so that is told from its keys."""

import enum

from rollick.workflows.convert.draft import Reader


class Version(enum.Enum):
    OLD = "Ray 1.1"
    MIDDLE = "Ray 2 on the old API stack"
    NEW = "Ray 2 on the new API stack"


_ONLY_NEW = "train_batch_size_per_learner actor_lr critic_lr alpha_lr model_config _model_config"
_RECENT = "num_env_runners num_envs_per_env_runner num_learners num_epochs minibatch_size"
"""Both stacks have these names."""
_NEVER_NEW = (
    "model exploration_config observation_filter optimization q_model_config policy_model_config hiddens lr_schedule "
    "entropy_coeff_schedule"
)
_MIDDLE = (
    "num_rollout_workers replay_buffer_config num_steps_sampled_before_learning_starts evaluation_duration "
    "min_sample_timesteps_per_iteration min_time_s_per_iteration q_model_config policy_model_config "
    "metrics_num_episodes_for_smoothing enable_connectors"
)


def version_of(experiment: Reader, config: Reader, *, has_new_stack: bool) -> Version:
    stop = experiment.peek("stop")
    limits = " ".join(map(str, stop)) if isinstance(stop, dict) else ""
    if (switch := config.peek("enable_rl_module_and_learner _enable_new_api_stack")) is not None:
        return Version.NEW if switch and has_new_stack else Version.MIDDLE
    if has_new_stack and config.find(_ONLY_NEW):
        return Version.NEW
    if config.find(_RECENT) or "env_runners/" in limits or "_lifetime" in limits:
        return Version.NEW if has_new_stack and not config.find(_NEVER_NEW) else Version.MIDDLE
    return Version.MIDDLE if config.find(_MIDDLE) or "sampler_results/" in limits else Version.OLD
