"""A config as RLlib stores it in params.json: with every key, including those of the API stack not in use."""

import re
from typing import Any

from rollick.base.config import Key
from rollick.workflows.convert import parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rllib.versions import Version

_ONLY_IN_A_WHOLE_CONFIG = "extra_python_environs_for_driver"
_MAY_BE_MINUS_ONE = ("target_entropy", "v_min", "v_max", "clip_rewards")
_OLD_STACK = (
    "model exploration_config observation_filter optimization q_model_config policy_model_config hiddens opt_type"
)
_NEW_STACK = (
    "_model_config _train_batch_size_per_learner actor_lr critic_lr alpha_lr epsilon use_circular_buffer "
    "circular_buffer_num_batches circular_buffer_iterations_per_batch"
)
_UNUSED = re.compile(
    r"input_\w+|(\w+_)?offline_\w+|prelearner_\w+|materialize_\w+|dataset_num_iters_\w+|ope_split_batch_by_episode"
    r"|ignore_final_observation|actions_in_input_normalized|_lr_vf|_\w*prior_exploration_config"
)
"""None of these affects learning without another key, such as `input`, which is refused."""
_PLUMBING = re.compile(
    r"max_requests_in_flight_\w+|evaluation_(auto_duration|error|force)_\w+|\w*env_runner_state_server\w*"
    r"|num_aggregator_actors_per_learner|num_gpus_per_learner_worker|local_gpu_idx"
    r"|create_local_env_runner|gym_env_vectorize_mode|episodes_to_numpy|episode_lookback_horizon|stats_cls_lookup"
    r"|keep_per_episode_custom_metrics|always_(attach_evaluation_results|check_shapes)|enable_async_evaluation"
    r"|export_native_model_files|checkpoint_trainable_policies_only|_use_msgpack_checkpoints|_validate_config"
    r"|count_steps_by|policy_map_\w+|policy_states_are_swappable|auto_wrap_old_gym_envs|_?is_atari"
    r"|_tf_policy_handles_more_than_one_loss|_dont_auto_sync_env_runner_states|_disable_execution_plan_api"
    r"|_enable_(new_api_stack|rl_module_api|learner_api)|_use_default_native_models"
)
_OFF = re.compile(
    r"_disable_\w+|_env_runners_only|_skip_learners|_separate_vf_optimizer|never_skip_update|shuffle_batch_per_epoch"
    r"|torch_skip_nan_gradients|\w+_use_layernorm|burn_in_len"
)
_ON = re.compile(r"add_default_connectors_\w+|(update|use)_worker_filter_stats|broadcast_env_runner_states|_is_online")
_DEFAULTS: dict[str, Any] = {
    "action_mask_key": "action_mask",
    "merge_env_runner_states": "training_only",
    "sample_collector": "<class 'ray.rllib.evaluation.collectors.simple_list_collector.SimpleListCollector'>",
    "num_epochs": 1,
    "num_learner_workers": 0,
    "simple_queue_size": 32,
    "log_std_clip_param": 20,
    "fusionnet_hiddens": [256, 256],
    "fusionnet_activation": "tanh",
}


def with_model_parsed(config: dict[Any, Any]) -> dict[Any, Any]:
    """RLlib stores a DefaultModelConfig as the text of its call."""
    name, is_call, arguments = str(config.get("_model_config")).partition("(")
    if name == "DefaultModelConfig" and is_call:
        return config | {"_model_config": parse.expression(f"dict({arguments}")}
    return config


def in_use(config: Reader, version: Version) -> Reader:
    """The config without the keys that RLlib stores but ignores."""
    if _ONLY_IN_A_WHOLE_CONFIG not in config.values:
        return config
    is_new = version is Version.NEW
    other_stack = _OLD_STACK if is_new else _NEW_STACK
    ignored = other_stack if "_model_config" in config.values else ""
    config.no_effect(ignored, f"it is for RLlib's {'old' if is_new else 'new'} API stack")

    def without_unset(reader: Reader, skipped: list[str]) -> dict[Any, Any]:
        kept = {}
        for name, value in reader.values.items():
            if name in skipped:
                continue
            is_retired = type(value) is int and value == -1 and name not in _MAY_BE_MINUS_ONE
            if is_retired or (value is None and name == "_train_batch_size_per_learner"):
                reader.draft.note((*reader.key, str(name)), "no effect", "it is not set")
            elif reader is config and name in ("model", "replay_buffer_config") and isinstance(value, dict):
                kept[name] = without_unset(reader.section(name), [])
            else:
                kept[name] = value
        return kept

    return Reader(config.draft, without_unset(config, ignored.split()), config.key)


def why_no_effect(config: Reader, key: Key, value: Any) -> str | None:
    """Why an unread key has no effect, or None if it may have one."""
    name = key[-1]
    if key[: len(config.key)] != config.key or len(name) > 80:
        return None
    if _PLUMBING.fullmatch(name):
        return shared.BOOKKEEPING
    if _UNUSED.fullmatch(name):
        return "it belongs to a feature that is off"
    default = bool(_ON.fullmatch(name)) if _ON.fullmatch(name) or _OFF.fullmatch(name) else _DEFAULTS.get(name)
    is_unset = _ONLY_IN_A_WHOLE_CONFIG in config.values and value in (None, {}, [])
    return "it is switched off, or at its default" if is_unset or (default is not None and value == default) else None
