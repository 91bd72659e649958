"""rl_games' YAML files. docs/guides/from_rl_games.md says which version's behaviour each key follows."""

from rollick.workflows.convert import parse, shared
from rollick.workflows.convert.draft import Draft, Reader
from rollick.workflows.convert.rl_games import envs, off_policy, ppo
from rollick.workflows.convert.rl_games.experiments import expand

__all__ = ["convert", "expand"]

_ALGORITHMS = {"a2c_discrete": "ppo", "a2c_continuous": "ppo", "ppo": "ppo", "sac": "sac", "dqn": "dqn"}
_CONVERTERS = {"ppo": ppo.convert, "sac": off_policy.convert_sac, "dqn": off_policy.convert_dqn}
_MODELS = {
    "ppo": "discrete_a2c multi_discrete_a2c discrete_a2c_lstm continuous_a2c_logstd continuous_a2c_lstm_logstd",
    "sac": "soft_actor_critic",
    "dqn": "dqn",
}
_BOOKKEEPING = (
    "full_experiment_name train_dir network_path log_path print_stats use_diagnostics algo_observer episodes_to_log "
    "torch_compile vecenv_type defer_summaries_sec summaries_interval_sec_min summaries_interval_sec_max"
)


def convert(draft: Draft) -> None:
    file = Reader(draft)
    params = file.section("params")
    algo = params.section("algo")
    config = params.section("config")
    name = shared.algorithm(algo, "name", algo.peek("name"), _ALGORITHMS)
    file.put({"algo.name": name})
    file.no_effect("label name", "it only labels the run")
    file.find("experiment_config")  # This lets a renamed copy of that block be recognised.
    config.without_outside("name", "the run is named after its env").copy("name", "name", parse.text, None)
    params.copy("seed", "seed", parse.seed, None)
    params.section("model").read("name", "algo.name", parse.words(*_MODELS[name].split()), None)
    if params.read("load_checkpoint", "init_from", parse.flag, False):
        shared.checkpoint(params, "load_path load_checkpoint", "rl_games")
    else:
        params.no_effect("load_checkpoint load_path", "no checkpoint is loaded")

    envs.convert(params, config)
    _shape_rewards(config)
    config.copy("gamma", "algo.gamma", parse.fraction, 0.99, required=name != "sac")
    _CONVERTERS[name](params, config)
    _stop(config)
    _hardware(params, config)
    config.no_effect(_BOOKKEEPING, shared.BOOKKEEPING)
    config.no_effect("player", "it is for --play. Use `rollick eval`, which is greedy unless --stochastic")
    if name == "ppo":
        shared.l2_penalty(config, "weight_decay")
    elif config.is_on("weight_decay", (0,)):
        config.refuse("weight_decay", "it converts only for PPO", unless="algo.weight_decay")
    config.unsupported("population_based_training", (False,), "such switch; use `rollick tune` for PBT")
    what = "self-play of this kind, only for PettingZoo games"
    config.unsupported("self_play self_play_config", (False,), what, unless="selfplay")
    draft.finish("rl_games", ignores_renamed_blocks=True)


def _shape_rewards(config: Reader) -> None:
    config.copy("reward_scale", "algo.reward.scale", parse.number, None)
    config.copy("reward_shift", "algo.reward.shift", parse.number, None)
    shaper = config.section("reward_shaper")
    shaper.copy("scale_value", "algo.reward.scale", parse.number, None)
    shaper.copy("shift_value", "algo.reward.shift", parse.number, None)
    shaper.copy("log_val", "algo.reward.log", parse.flag, None)
    for side, unlimited in (("min", float("-inf")), ("max", float("inf"))):
        if shaper.peek(f"{side}_val") == unlimited:
            shaper.no_effect(f"{side}_val", "it sets no limit")
        else:
            shaper.copy(f"{side}_val", f"algo.reward.{side}", parse.number, None)
    shaper.no_effect("is_torch", shared.BOOKKEEPING)


def _stop(config: Reader) -> None:
    has_score = config.copy("score_to_win", "stop.reward", parse.number, None) is not None
    if has_score and config.peek("games_to_track", 100) != 100:
        config.approximated("games_to_track", "stop.reward uses the last 100 episodes")
    else:
        config.no_effect("games_to_track", "the mean reward is that of the last 100 episodes")
    config.no_effect("save_best_after", "the best checkpoint is kept, and stop.reward counts, from 100 episodes on")


def _hardware(params: Reader, config: Reader) -> None:
    params.no_effect("torch_threads", shared.BOOKKEEPING)
    shared.device(config, "device device_name cuda_device")
    config = config.without_outside("multi_gpu", "there is one learner unless you give learners.count")
    if config.read("multi_gpu", "device", parse.flag, False):
        config.note("multi_gpu", "adapted", "the file has no number of GPUs, so give it as learners.count")
    else:
        config.no_effect("multi_gpu", "it is switched off")
    config.left_out("mixed_precision", (False,), "net.precision=auto uses bf16 only for a CNN, if the hardware can")
