"""`stop`, and the periods that RLlib counts in iterations."""

from rollick.workflows.convert import kinds
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.rllib.common import Iteration

ITERATION_STEPS = "min_sample_timesteps_per_iteration min_sample_timesteps_per_reporting timesteps_per_iteration"
_STEPS = "timesteps_total num_env_steps_sampled_lifetime num_env_steps_sampled agent_timesteps_total"
_REWARDS = ("episode_reward_mean", "episode_return_mean")
_METRICS = {
    **dict.fromkeys(("episode_reward_max", "episode_return_max"), "reward_max"),
    **dict.fromkeys(("episode_reward_min", "episode_return_min"), "reward_min"),
    **dict.fromkeys(("episodes_total", "num_episodes_lifetime"), "episodes"),
    "episode_len_mean": "length_mean",
}


def convert(experiment: Part, config: Part, iteration: Iteration) -> None:
    def in_own_unit(part: Part, names: str, iterations: str, steps: str) -> int | None:
        """Sets the key `iterations` if they are the same in both tools. Otherwise returns the value for `steps`."""
        if not iteration.is_exact:
            return in_steps(part, names, steps)
        part.copy(names, iterations, lambda value: kinds.whole(value) or None, None)
        return None

    def in_steps(part: Part, names: str, to: str) -> int | None:
        if not (count := part.read(names, to, kinds.whole, None)):
            return None
        if not iteration.is_exact:
            part.approximated(names, f"one of RLlib's iterations is taken to be {iteration.steps:,} steps")
        return count * iteration.steps

    stop, metrics = experiment.part("stop"), {}
    stop.copy("time_total_s", "stop.seconds", kinds.weight, None)
    steps = [in_own_unit(stop, "training_iteration", "stop.iterations", "stop.steps")]
    for name in (name for name in stop.values if isinstance(name, str) and name.split() == [name]):
        last = name.rpartition("/")[2]
        if last in _STEPS.split():
            steps.append(stop.read(name, "stop.steps", kinds.count, None))
        elif last in _REWARDS and name.startswith("evaluation/"):
            metrics["eval/reward_mean"] = stop.read(name, "stop.metric", kinds.number, None)
        elif last in _REWARDS:
            stop.copy(name, "stop.reward", kinds.number, None)
        elif last in _METRICS and not name.startswith("evaluation/"):
            metrics[_METRICS[last]] = stop.read(name, "stop.metric", kinds.number, None)
    if any(steps):
        stop.put({"stop.steps": min(filter(None, steps))})
    if metrics := {name: value for name, value in metrics.items() if value is not None}:
        stop.put({"stop.metric": metrics})
    window = "metrics_num_episodes_for_smoothing metrics_smoothing_episodes"
    if "stop.reward" in stop.ledger.settings and config.peek(window, 100) != 100:
        config.approximated(window, "stop.reward goes by the last 100 episodes, and waits until there are so many")
    else:
        config.no_effect(window, "the mean reward is that of the last 100 episodes")

    if period := in_own_unit(experiment, "checkpoint_freq", "checkpoint.every_iterations", "checkpoint.every_steps"):
        experiment.put({"checkpoint.every_steps": period})
    experiment.copy("keep_checkpoints_num", "checkpoint.keep", kinds.count, None)
    experiment.no_effect("checkpoint_config", "Rollick's `checkpoint` section decides that")
    if period := in_steps(config, "evaluation_interval", "eval.every_steps"):
        config.put({"eval.every_steps": period})
        _evaluation(config)
    else:
        names = "evaluation_interval evaluation_duration evaluation_duration_unit evaluation_num_episodes"
        config.no_effect(f"{names} evaluation_config", "nothing is evaluated during training")
    config.no_effect(
        f"{ITERATION_STEPS} min_iter_time_s min_time_s_per_iteration min_time_s_per_reporting "
        "min_train_timesteps_per_iteration",
        "it only spaces out RLlib's reports",
    )


def _evaluation(config: Part) -> None:
    config.copy("evaluation_duration evaluation_num_episodes", "eval.episodes", kinds.count, 10)
    config.read("evaluation_duration_unit", "eval.episodes", kinds.words("episodes"), None)
    own, explores = config.part("evaluation_config"), config.ledger.settings["algo.name"] not in ("dqn", "apex")
    own.copy("explore exploration_enabled", "eval.stochastic", kinds.flag, explores)
    own.copy("env_config", "eval.env.kwargs", lambda value: kinds.section(value) or None, None)
    own.no_effect("render_env record_env", "`rollick eval` renders")
