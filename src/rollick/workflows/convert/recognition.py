"""Tells which tool a config file is for. Every `train FILE` runs this, so it imports no converter."""

from typing import Any, Literal

Tool = Literal["rl_games", "rllib", "zoo"]

_SHARED_WITH_RLLIB = {"env", "seed", "callbacks", "name", "stop", "policies"}
_ONLY_OURS = {
    *("algo", "net", "workers", "learner", "eval", "checkpoint", "data", "preset", "threads", "device", "tune"),
    *("init_from", "storage", "track", "selfplay", "turns", "policy_mapping"),
}
_ONLY_RLLIBS = {
    *("num_workers", "num_rollout_workers", "num_env_runners", "num_envs_per_worker", "num_envs_per_env_runner"),
    *("train_batch_size", "train_batch_size_per_learner", "sample_batch_size", "rollout_fragment_length"),
    *("sgd_minibatch_size", "num_sgd_iter", "kl_coeff", "clip_param", "vf_loss_coeff", "entropy_coeff", "framework"),
    *("num_gpus", "observation_filter", "batch_mode", "target_network_update_freq", "double_q", "exploration_config"),
    *("replay_buffer_config", "prioritized_replay", "timesteps_per_iteration", "vtrace"),
}


def _sections(values: dict[Any, Any]) -> set[str]:
    return {str(name).split(".")[0] for name in values}


def own_keys(values: Any) -> list[str]:
    """Those that make a file count as Rollick's."""
    return sorted(_sections(values) & (_ONLY_OURS | {"env"})) if isinstance(values, dict) else []


def is_zoo_entry(value: Any) -> bool:
    """Whether it holds Stable-Baselines3's settings for one env."""
    return isinstance(value, dict) and ("n_timesteps" in value or str(value.get("policy")).endswith("Policy"))


def is_experiment(value: Any) -> bool:
    """Whether it is an RLlib experiment."""
    return isinstance(value, dict) and ("run" in value or isinstance(value.get("config"), dict))


def tool_of(values: Any, file_name: str) -> Tool | None:
    """None means Rollick's own. That is the answer in doubt, so that a typo in such a file gets a helpful error."""
    if is_zoo_entry(values) and own_keys(values) in ([], ["device"]):
        return "zoo"
    if not isinstance(values, dict) or _sections(values) & _ONLY_OURS:
        return None
    if "env" in values:
        if isinstance(values.get("run"), str) and is_experiment(values):
            return "rllib"
        is_stored = file_name.lower() == "params.json" and _sections(values) - _SHARED_WITH_RLLIB
        return "rllib" if is_stored or len(values.keys() & _ONLY_RLLIBS) > 1 else None
    if "env" in _sections(values):
        return None
    if isinstance(params := values.get("params"), dict) and params.keys() & {"algo", "network", "model"}:
        return "rl_games"
    entries = [entry for name, entry in values.items() if isinstance(entry, dict) and name not in _SHARED_WITH_RLLIB]
    if any(map(is_zoo_entry, entries)):
        return "zoo"
    is_bare = "run" in values or len(values.keys() & _ONLY_RLLIBS) > 1
    return "rllib" if is_bare or any(map(is_experiment, entries)) else None
