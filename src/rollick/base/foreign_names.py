"""What Stable-Baselines3 and RLlib call Rollick's keys and metrics, for the suggestion in an error."""

from collections.abc import Collection

from rollick.base.errors import did_you_mean

# Where a name stands twice, the first key that the algorithm has is meant.
_KEYS = {
    "algo.lr": "learning_rate actor_lr",
    "algo.n_step": "n_steps",
    "algo.rollout": "n_steps train_freq train_batch_size rollout_fragment_length sample_batch_size horizon_length",
    "algo.minibatch": "batch_size minibatch_size sgd_minibatch_size",
    "algo.epochs": "n_epochs num_epochs num_sgd_iter",
    "algo.gae_lambda": "lambda lambda_",
    "algo.clip": "clip_range clip_param",
    "algo.value_clip": "clip_range_vf vf_clip_param",
    "algo.temperature": "ent_coef initial_alpha",
    "algo.temperature_lr": "alpha_lr",
    "algo.entropy_coef": "ent_coef entropy_coeff",
    "algo.value_coef": "vf_coef vf_loss_coeff",
    "algo.max_grad_norm": "grad_clip",
    "algo.kl_penalty": "kl_coeff kl_target",
    "algo.normalize_advantages": "normalize_advantage",
    "algo.normalize_observations": "normalize norm_obs clip_obs observation_filter",
    "algo.normalize_values": "norm_reward",
    "algo.reward.clip": "clip_reward clip_rewards",
    "algo.replay.size": "buffer_size capacity",
    "algo.replay.prioritized": "prioritized_replay",
    "algo.replay.hindsight": "replay_buffer_class n_sampled_goal goal_selection_strategy",
    "algo.replay": "replay_buffer_kwargs replay_buffer_config",
    "algo.warmup": "learning_starts num_steps_sampled_before_learning_starts",
    "algo.updates_per_step": "gradient_steps training_intensity",
    "algo.target_every": "target_update_interval target_network_update_freq",
    "algo.epsilon": "exploration_fraction exploration_initial_eps exploration_final_eps exploration_config",
    "algo.double": "double_q",
    "algo.quantiles": "n_quantiles num_atoms",
    "algo.exploration_noise": "action_noise noise_std",
    "algo.target_noise": "target_policy_noise",
    "algo.twin_critics": "n_critics twin_q",
    "algo.sequence_length": "max_seq_len",
    "net": "policy_kwargs model model_config",
    "net.hidden": "net_arch fcnet_hiddens hiddens",
    "net.activation": "activation_fn fcnet_activation",
    "net.encoder": "policy features_extractor_class features_extractor_kwargs conv_filters",
    "net.module": "custom_model",
    "net.shared": "vf_share_layers",
    "net.shared_encoder": "share_features_extractor",
    "net.init": "ortho_init",
    "net.recurrent": "use_lstm",
    "net.recurrent_size": "lstm_hidden_size lstm_cell_size",
    "env.count": "n_envs num_envs num_envs_per_worker num_envs_per_env_runner",
    "env.kwargs": "env_kwargs env_config",
    "env.wrappers": "env_wrapper wrapper_class",
    "env.frame_stack": "n_stack",
    "workers.count": "num_workers num_env_runners num_rollout_workers vec_env_cls",
    "learners.count": "num_learners",
    "device": "num_gpus",
    "stop.steps": "total_timesteps n_timesteps timesteps_total num_env_steps_sampled_lifetime",
    "stop.reward": "reward_threshold episode_reward_mean episode_return_mean",
    "stop.iterations": "training_iteration",
    "stop.seconds": "time_total_s",
    "eval.every_steps": "eval_freq evaluation_interval",
    "eval.episodes": "n_eval_episodes evaluation_duration",
    "checkpoint.every_steps": "save_freq",
    "checkpoint.every_iterations": "checkpoint_freq",
    "track.tensorboard": "tensorboard_log",
}
_ADVICE = {
    "deterministic": "Evaluations are deterministic unless eval.stochastic is true.",
    "n_critics": "SAC has two critics.",
    "use_sde": "Rollick has no gSDE, and explores with plain Gaussian noise.",
    "verbose": "To print less, give quiet=True or --quiet.",
}
"""For those that no key of the run stands for."""
_METRICS = {
    "reward_mean": "ep_rew_mean episode_reward_mean episode_return_mean mean_reward",
    "reward_max": "episode_reward_max episode_return_max",
    "reward_min": "episode_reward_min episode_return_min",
    "length_mean": "ep_len_mean episode_len_mean mean_ep_length",
    "success_rate": "success_rate",
    "info/is_success/last": "success_rate",
    "steps": "total_timesteps timesteps_total num_env_steps_sampled_lifetime",
    "iteration": "iterations training_iteration",
    "seconds": "time_elapsed time_total_s",
    "updates": "n_updates",
    "episodes": "episodes_total num_episodes_lifetime",
    "learn/kl": "approx_kl mean_kl_loss",
    "learn/lr": "learning_rate cur_lr",
    "learn/policy_loss": "policy_gradient_loss",
    "learn/value_loss": "vf_loss",
    "learn/entropy": "entropy_loss",
    "learn/epsilon": "exploration_rate",
    "learn/temperature": "ent_coef",
}


def key_meant_by(name: str, known: Collection[str]) -> str | None:
    """The one among the `known` dotted keys that does what another library's key does."""
    return next((key for key, names in _KEYS.items() if name in names.split() and key in known), None)


def advice_on(name: str) -> str | None:
    return _ADVICE.get(name)


def metric_hint(name: str, logged: Collection[str]) -> str:
    """As `did_you_mean`. It knows names such as rollout/ep_rew_mean and env_runners/episode_return_mean too."""
    word = name.rpartition("/")[2]
    meant = [metric for metric, names in _METRICS.items() if word in names.split()] + [f"learn/{word}"]
    if name.startswith(("eval/", "evaluation/")):
        meant = [f"eval/{metric}" for metric in meant] + meant
    found = next((metric for metric in meant if metric in logged), None)
    return f" Did you mean {found}?" if found else did_you_mean(name, logged)
