"""What all of RLlib's algorithms share: the env, workers, schedules, limits, and the keys that are about Ray itself."""

import itertools
import re
from typing import Any

from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rllib.versions import Version

FRAGMENT = "rollout_fragment_length sample_batch_size"
BATCH = "train_batch_size_per_learner _train_batch_size_per_learner train_batch_size"
_PLUMBING = re.compile(
    r"framework(_str)?|use_pytorch|eager.*|no_eager_on_workers|enable_tf1_exec_eagerly|(local_)?tf_session_args"
    r"|torch_compile_.*|log_.*|logger_c.*|monitor|record_env|render_env|compress_observations|extra_python_environs_.*"
    r"|num_cpus_.*|num_gpus_per_(worker|env_runner)|custom_resources_.*|(object_store_)?memory(_per_worker)?"
    r"|placement_strategy|_fake_gpus|simple_optimizer|remote_(worker_envs|env_batch_wait_ms)|.*_timeout(_s)?|timeout_s_.*"
    r"|(ignore|recreate|restart)_\w*(failures|workers|runners|environments)|max_num_\w+_restarts|delay_between_\w+"
    r"|num_consecutive_\w+|validate_\w+|disable_env_checking|create_env_on_\w+|enable_connectors|enable_rl_module_and_learner"
    r"|enable_env_runner_and_connector_v2|_use_trajectory_view_api|evaluation_num_(workers|env_runners)|in_evaluation"
    r"|evaluation_parallel_to_training|store_buffer_in_checkpoints|output(_\w+)?|input_evaluation|num_learners"
    r"|num_(data_loader_buffers|parallel_data_loaders|multi_gpu_tower_stacks|aggregation_workers|gpu_loader_threads)"
)
_NO_CALLBACKS = re.compile(r"\b(DefaultCallbacks|RLlibCallback)\b")
ITERATION_STEPS = "min_sample_timesteps_per_iteration min_sample_timesteps_per_reporting timesteps_per_iteration"
_REPORT_PERIODS = "min_iter_time_s min_time_s_per_iteration min_time_s_per_reporting min_train_timesteps_per_iteration"
_STEPS = "timesteps_total num_env_steps_sampled_lifetime num_env_steps_sampled agent_timesteps_total"
_REWARDS = ("episode_reward_mean", "episode_return_mean")
_METRICS = {
    **dict.fromkeys(("episode_reward_max", "episode_return_max"), "reward_max"),
    **dict.fromkeys(("episode_reward_min", "episode_return_min"), "reward_min"),
    **dict.fromkeys(("episodes_total", "num_episodes_lifetime"), "episodes"),
    "episode_len_mean": "length_mean",
}


def convert_env(experiment: Reader, config: Reader, version: Version) -> None:
    holder = experiment if experiment.find("env") else config
    written = holder.read("env", "env.id", parse.text, None)
    if holder is experiment:
        config.no_effect("env", "the experiment's own env takes its place")
    env_id = envs.choose(holder, "env", written)
    kwargs: dict[str, Any] = config.read("env_config", "env.kwargs", parse.section, {})
    envs.put_kwargs(config, "env_config", kwargs, written)
    config.copy("seed", "seed", parse.seed, None)
    config.copy("gamma", "algo.gamma", parse.fraction, 0.99)
    config.copy("horizon", "env.max_episode_steps", parse.count, None)
    config.left_out("soft_horizon", (False,), "the env is reset at the horizon")
    if envs.never_terminates(env_id):
        config.no_effect("no_done_at_end", "this env only runs out of time, and Rollick bootstraps at a time limit")
    else:
        config.left_out("no_done_at_end", (False,), "returns bootstrap at a time limit, but not at a termination")
    filters = parse.one_of({"NoFilter": False, "MeanStdFilter": True, "ConcurrentMeanStdFilter": True})
    config.copy("observation_filter", "algo.normalize_observations", filters, False)
    config.left_out("synchronize_filters", (True,), "all workers have the same statistics")
    config.left_out("sample_async", (False,), "workers collect only when they are asked to")
    modes = parse.one_of({"truncate_episodes": False, "complete_episodes": True})
    if config.read("batch_mode", "algo.rollout", modes, False):
        config.approximated("batch_mode", "rollouts cut episodes short, and bootstrap from the critic's value")

    model = config.section("model")
    preprocessor = config.read("preprocessor_pref", "env.atari", parse.words("deepmind", "rllib"), "deepmind")
    has_wrappers = preprocessor == "deepmind" and envs.is_atari(env_id) and version is not Version.NEW
    if has_wrappers:
        frames = 4 if model.read("framestack", "env.frame_stack", parse.flag, True) else 1
        envs.atari(holder, "env", frames, size=model.read("dim", "env.atari.size", parse.count, 84))
        model.no_effect("grayscale zero_mean", "RLlib's Atari wrappers ignore it")
    elif envs.is_atari(env_id):
        holder.approximated("env", "the game gets the usual Atari preprocessing, which RLlib leaves to you here")
        envs.atari(holder, "env", 4)
    if not has_wrappers:
        model.no_effect("framestack dim grayscale zero_mean", "it is for RLlib's Atari wrappers")
    clip = config.read("clip_rewards", "algo.reward.clip", _flag_or_number, None)
    if clip is True and not envs.is_atari(env_id):
        config.approximated("clip_rewards", "rewards are clipped to [-1, 1], and not replaced by their sign")
    if clip or (clip is None and has_wrappers):
        config.put({"algo.reward.clip": float(clip or 1)})
    if config.read("num_gpus num_gpus_per_learner gpu", "device", _flag_or_number, None):
        shared.gpu(config, "num_gpus num_gpus_per_learner gpu")


def _flag_or_number(value: Any) -> float:
    return value if type(value) is bool else parse.nonnegative(value)


def workers(config: Reader, default: int) -> tuple[int, int]:
    """Sets the workers and their envs. Returns how many processes collect, and how many envs each has."""
    count = config.copy("num_env_runners num_rollout_workers num_workers", "workers.count", parse.whole, default)
    each = config.read("num_envs_per_env_runner num_envs_per_worker", "env.count", parse.count, 1)
    config.put({"env.count": max(count, 1) * each})
    return max(count, 1), each


def _corners(value: Any) -> list[list[float]]:
    if not (isinstance(value, list) and value and all(isinstance(pair, list) and len(pair) == 2 for pair in value)):
        raise ValueError("should be a list of [step, value] pairs")
    steps = [parse.whole(step) for step, _ in value]
    if steps != sorted(steps):
        raise ValueError("should have its steps in rising order")
    # RLlib takes two corners at one step for a jump. Rollick's steps must rise, so the jump lasts one step.
    rising = itertools.accumulate(steps, lambda previous, step: max(step, previous + 1))
    return [[step, parse.nonnegative(level)] for step, (_, level) in zip(rising, value, strict=True)]


def scheduled(config: Reader, name: str, to: str, default: Any) -> None:
    """A number, or the corners of a schedule, under `name` or under `name`_schedule."""
    if config.peek(key := f"{name}_schedule"):
        config.no_effect(name, f"{key} takes its place")
    else:
        config.no_effect(key, "it is switched off")
        key = name
    if not isinstance(config.peek(key), list):
        config.copy(key, to, parse.nonnegative, default)
    elif corners := config.read(key, to, _corners, None):
        first_step, start = corners[0]
        last_step, end = corners[-1]
        is_linear = len(corners) <= 2 and first_step == 0
        config.put({to: shared.linear(start, end, last_step) if is_linear else shared.piecewise(corners)})
        if first_step:
            config.approximated(key, "the first value holds before the first corner, where RLlib uses the last")
    else:
        config.put({to: default})


def grad_clip(config: Reader, names: str, default: float | None) -> None:
    config.put({"algo.max_grad_norm": config.read(names, "algo.max_grad_norm", parse.positive_or_null, default)})


def convert_limits(experiment: Reader, config: Reader, iteration_steps: int) -> None:
    """Converts `stop`, and the periods that RLlib counts in iterations."""
    stop = experiment.section("stop")
    stop.copy("time_total_s", "stop.seconds", parse.nonnegative, None)
    if config.settings["algo.name"] == "ppo":  # Only here is one of RLlib's iterations also one of Rollick's.
        stop.copy("training_iteration", "stop.iterations", parse.period, None)
        experiment.copy("checkpoint_freq", "checkpoint.every_iterations", parse.period, None)
    else:
        _in_steps(stop, "training_iteration", "stop.steps", iteration_steps)
        _in_steps(experiment, "checkpoint_freq", "checkpoint.every_steps", iteration_steps)
    for name in stop.values:
        if isinstance(name, str) and name.split() == [name]:
            _stop_metric(stop, name)
    window = "metrics_num_episodes_for_smoothing metrics_smoothing_episodes"
    if "stop.reward" in stop.settings and config.peek(window, 100) != 100:
        config.approximated(window, "stop.reward uses the last 100 episodes, and waits until there are that many")
    else:
        config.no_effect(window, "the mean reward is that of the last 100 episodes")

    experiment.copy("keep_checkpoints_num", "checkpoint.keep", parse.count, None)
    experiment.no_effect("checkpoint_config", "Rollick's `checkpoint` section decides that")
    _in_steps(config, "evaluation_interval", "eval.every_steps", iteration_steps)
    if "eval.every_steps" in config.settings:
        _evaluation(config)
    else:
        names = "evaluation_interval evaluation_duration evaluation_duration_unit evaluation_num_episodes"
        config.no_effect(f"{names} evaluation_config", "nothing is evaluated during training")
    config.no_effect(f"{ITERATION_STEPS} {_REPORT_PERIODS}", "it only spaces out RLlib's reports")


def _in_steps(reader: Reader, name: str, to: str, iteration_steps: int) -> None:
    """Converts a number of RLlib's iterations to env steps."""
    if count := reader.read(name, to, parse.whole, None):
        reader.put({to: count * iteration_steps})
        if reader.settings["algo.name"] != "ppo":
            reader.approximated(name, f"one of RLlib's iterations is taken to be {iteration_steps:,} steps")


def _stop_metric(stop: Reader, name: str) -> None:
    last = name.rpartition("/")[2]
    is_evaluation = name.startswith("evaluation/")
    if last in _STEPS.split():
        if steps := stop.read(name, "stop.steps", parse.count, None):
            stop.put({"stop.steps": min(steps, stop.settings.get("stop.steps", steps))})
    elif last in _REWARDS and not is_evaluation:
        stop.copy(name, "stop.reward", parse.number, None)
    elif last in _REWARDS or (last in _METRICS and not is_evaluation):
        target = stop.read(name, "stop.metric", parse.number, None)
        if target is not None:
            stop.settings.setdefault("stop.metric", {})[_METRICS.get(last, "eval/reward_mean")] = target


def _evaluation(config: Reader) -> None:
    config.copy("evaluation_duration evaluation_num_episodes", "eval.episodes", parse.count, 10)
    config.read("evaluation_duration_unit", "eval.episodes", parse.words("episodes"), None)
    options = config.section("evaluation_config")
    explores = config.settings["algo.name"] not in ("dqn", "apex", "td3")
    options.copy("explore exploration_enabled", "eval.stochastic", parse.flag, explores)
    options.copy("env_config", "eval.env.kwargs", lambda value: parse.section(value) or None, None)
    options.no_effect("render_env record_env", "`rollick eval` renders")


def convert_other_keys(config: Reader) -> None:
    for name in config.values:
        if isinstance(name, str) and len(name) < 80 and _PLUMBING.fullmatch(name) and " " not in name:
            config.no_effect(name, shared.BOOKKEEPING)
    if (learners := config.peek("num_learners")) not in (None, 0, 1):
        config.approximated(
            "num_learners", f"one learner has the batch size of one of the {learners}; see learners.count"
        )
    config.unsupported("input", ("sampler",), "reader for RLlib's recorded batches")
    config.unsupported("postprocess_inputs shuffle_buffer_size", (False, 0), "reader for RLlib's recorded batches")
    config.unsupported("explore", (True,), "training without exploration")
    config.unsupported("custom_eval_function", (), "hook for RLlib's evaluation")
    config.unsupported("fake_sampler", (False,), "fake sampler")
    config.unsupported("before_learn_on_batch", (), "hook on batches")
    config.unsupported(
        "replay_sequence_length", (1,), "conversion of replayed sequences", unless="algo.sequence_length"
    )
    config.unsupported("observation_space action_space", (), "spaces other than the env's")
    config.unsupported("grad_clip_by", ("global_norm",), "gradient clipping other than by the global norm")
    hooks = config.peek("callbacks")
    if _NO_CALLBACKS.search(str(hooks)) or not any(hooks.values() if isinstance(hooks, dict) else [hooks]):
        config.no_effect("callbacks", "there are none")
    else:
        config.refuse("callbacks", "they are written for RLlib's hooks", unless="callbacks")
    agents = config.section("multiagent")
    for holder in (agents, config):
        for name in ("policies", "policy_mapping_fn", "policies_to_train", "observation_fn"):
            if _is_for_one_policy(holder.peek(name)):
                holder.no_effect(name, "there is one policy")
            else:
                holder.unsupported(name, ({}, []), "reader for RLlib's policy objects", unless="policies")
    agents.no_effect("replay_mode count_steps_by policy_map_capacity policy_map_cache", "there is one policy")


def _is_for_one_policy(value: Any) -> bool:
    """Whether it is what RLlib stores for a run that has named no policies."""
    if isinstance(value, dict) and list(value) == ["default_policy"]:
        return isinstance(value["default_policy"], list) and not any(value["default_policy"])
    return isinstance(value, str) and ".DEFAULT_POLICY_MAPPING_FN " in value
