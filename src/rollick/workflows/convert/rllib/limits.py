"""`stop`, and the periods that RLlib counts in iterations."""

from rollick.workflows.convert import parse
from rollick.workflows.convert.reader import Reader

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


def convert(experiment: Reader, config: Reader, iteration_steps: int) -> None:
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
