"""RLlib's DQN, Ape-X and SAC, and the keys that all its off-policy algorithms share."""

import math
from typing import Any, NamedTuple

from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rllib import common, model
from rollick.workflows.convert.rllib.common import BATCH, FRAGMENT, ITERATION_STEPS
from rollick.workflows.convert.rllib.versions import Version

_BUFFERS = {
    f"{agents}{kind}{unit}ReplayBuffer": bool(kind)
    for agents in ("", "MultiAgent")
    for kind in ("", "Prioritized")
    for unit in ("", "Episode")
}
# Each learning rate's name on the old API stack, on the new one, and in Rollick.
_SAC_RATES = (("actor", "actor", "lr"), ("critic", "critic", "critic_lr"), ("entropy", "alpha", "temperature_lr"))


class Defaults(NamedTuple):
    """RLlib's defaults for one algorithm. Unless they are set, they are those of DDPG."""

    workers: int = 0
    fragment: int = 1
    batch: int = 256
    n_step: int = 1
    warmup: int = 1500
    capacity: int = 50_000
    prioritized: bool = True
    target_period: int = 0
    iteration: int = 1000
    grad_clip: float | None = None


_DQN = Defaults(fragment=4, batch=32, warmup=1000, target_period=500, grad_clip=40.0)
_APEX = Defaults(32, 50, 512, 3, 50_000, 2_000_000, target_period=500_000, iteration=25_000, grad_clip=40.0)


def convert_common(config: Reader, version: Version, defaults: Defaults) -> int:
    collectors, each = common.workers(config, defaults.workers)
    n_step = config.copy("n_step", "algo.n_step", parse.count, defaults.n_step)
    fragment = defaults.fragment if version is Version.OLD or defaults is _APEX else None
    rollout = config.read(FRAGMENT, "algo.rollout", parse.count_or_unset, fragment) or n_step
    if defaults in (_DQN, _APEX):
        rollout = max(rollout, n_step)
    batch = config.copy(BATCH, "algo.minibatch", parse.count, defaults.batch)
    intensity = config.read("training_intensity", "algo.updates_per_step", parse.positive, None)
    if defaults is _APEX and not intensity:
        intensity = 1
        if version is Version.OLD:
            how = "RLlib's learner runs as fast as it can. Here it samples one transition per env step, as in Ray 2"
            config.approximated("training_intensity", how)
    period = config.read("target_network_update_freq", "algo.target_every", parse.whole, defaults.target_period)
    if defaults is _APEX:  # Its period counts sampled transitions.
        per_step = (intensity or 1) / batch
        period = round(period / batch)
    else:  # The period counts env steps, and is checked once per iteration.
        collected, updates = _iteration(config, version, rollout, intensity and intensity / batch)
        per_step = updates / collected
        period = round(math.ceil(period / collected) * updates)
    config.put({"algo.rollout": rollout, "algo.updates_per_step": per_step, "algo.target_every": max(period, 1)})
    common.grad_clip(config, "grad_clip grad_norm_clipping", defaults.grad_clip)
    _replay(config, defaults)
    steps = config.peek(ITERATION_STEPS)
    return max(steps if type(steps) is int else defaults.iteration, rollout * collectors * each)


def _iteration(config: Reader, version: Version, rollout: int, per_step: float | None) -> tuple[int, float]:
    """The env steps and gradient steps between which RLlib alternates. `per_step` is the ratio that is asked for."""
    count = config.settings["env.count"]
    workers = config.settings["workers.count"]
    steps = rollout * count
    if not per_step:
        return steps, 1
    if version is Version.OLD:
        if count > 1:
            how = "it applies to the steps of all envs. Ray 1.1 counts those of one env, and so learns less often"
            config.approximated("training_intensity", how)
        return steps, per_step * steps
    # Ray 2 counts the learner's own envs among the workers', although they do not collect.
    wanted = per_step * steps * (workers + 1) / max(workers, 1)
    return (steps * round(1 / wanted), 1) if wanted < 1 else (steps, round(wanted))


def _is_prioritized(buffer: Any) -> bool:
    """Tells from the buffer's class name, which params.json may hold as the repr of the class."""
    return parse.one_of(_BUFFERS)(buffer.removesuffix("'>").rpartition(".")[2] if isinstance(buffer, str) else buffer)


def _replay(config: Reader, defaults: Defaults) -> None:
    buffer = config.section("replay_buffer_config")

    def copy(names: str, to: str, parser: parse.Parser[Any], default: Any) -> Any:
        """Ray 2 moved these keys, and marks their old places with -1."""
        for holder in (buffer, config):
            if holder.peek(names) == -1:
                holder.no_effect(names, "it is not set")
            else:
                default = holder.read(names, to, parser, default)
        config.put({to: default})
        return default

    warmup = copy("learning_starts min_size_for_sampling", "algo.warmup", parse.whole, defaults.warmup)
    config.copy("num_steps_sampled_before_learning_starts", "algo.warmup", parse.whole, warmup)
    copy("capacity buffer_size", "algo.replay.size", parse.count, defaults.capacity)
    by_type = buffer.read("type", "algo.replay.prioritized", _is_prioritized, defaults.prioritized)
    is_prioritized = copy("prioritized_replay", "algo.replay.prioritized", parse.flag, by_type)
    annealing = "final_prioritized_replay_beta prioritized_replay_beta_annealing_timesteps beta_annealing_fraction"
    for holder in (buffer, config):
        holder.left_out("worker_side_prioritization", (defaults is _APEX, -1), "only Ape-X's workers set priorities")
        if is_prioritized:
            holder.left_out("prioritized_replay_eps", (1e-6, -1), "1e-6 is added to each error")
        else:
            names = f"prioritized_replay_alpha prioritized_replay_beta prioritized_replay_eps alpha beta {annealing}"
            holder.no_effect(names, "replay is uniform")
    buffer.unsupported(
        "replay_sequence_length", (1,), "conversion of replayed sequences", unless="algo.sequence_length"
    )
    buffer.no_effect("_enable_replay_buffer_api no_local_replay_buffer", shared.BOOKKEEPING)
    if not is_prioritized:
        return
    copy("prioritized_replay_alpha alpha", "algo.replay.alpha", parse.fraction, 0.6)
    first = copy("prioritized_replay_beta beta", "algo.replay.beta", parse.fraction, 0.4)
    if defaults is _APEX:
        config.no_effect(annealing, "RLlib's Ape-X does not anneal beta")
        return
    last = config.read("final_prioritized_replay_beta", "algo.replay.beta", parse.fraction, first)
    share = config.read("beta_annealing_fraction", "algo.replay.beta", parse.nonnegative, 0.2)
    whole = config.read("schedule_max_timesteps", "algo.replay.beta", parse.count, 100_000)
    steps = config.read("prioritized_replay_beta_annealing_timesteps", "algo.replay.beta", parse.whole, share * whole)
    config.put({"algo.replay.beta": first if first == last else shared.linear(first, last, steps)})


def _q_learning(config: Reader, version: Version) -> None:
    common.scheduled(config, "lr", "algo.lr", 5e-4)
    config.copy("adam_epsilon", "algo.adam_epsilon", parse.positive, 1e-8)
    config.copy("double_q", "algo.double", parse.flag, True)
    config.copy("dueling", "algo.dueling", parse.flag, True)
    config.copy("tau", "algo.tau", parse.positive_fraction, 1.0)
    losses = parse.one_of({"huber": 1.0, "mse": None})
    config.put({"algo.huber": config.read("td_error_loss_fn", "algo.huber", losses, 1.0)})
    shared.atoms(config, "num_atoms")
    what = "such exploration; DQN is epsilon-greedy"
    config.unsupported("noisy soft_q parameter_noise", (False,), what, unless="algo.epsilon")
    config.no_effect("sigma0 softmax_temp categorical_distribution_temperature", "it is for other exploration")
    config.no_effect("normalize_actions clip_actions", "the actions are discrete")

    section = model.section(config)
    if version is Version.NEW:
        heads, activation = model.heads(section)
        config.no_effect("hiddens", "it is for RLlib's old API stack")
    else:
        heads = config.read("hiddens", "net.hidden", parse.widths, [256])
        activation = "relu"
        section.unsupported("post_fcnet_hiddens", ([],), "third group of dense layers", unless="net.hidden")
        section.no_effect("post_fcnet_activation", "there are no such layers")
    trunk = model.trunk(section, version)
    if version is Version.NEW and model.lstm(section):
        config.copy("burn_in_len", "algo.burn_in", parse.whole, 0)
    if heads or "net.recurrent" in config.settings:
        model.as_encoder(section, trunk, heads, activation)
    else:
        model.as_mlp(section, trunk, heads, activation)
        if config.settings["algo.dueling"]:
            section.put({"net.shared": True})  # The value and advantage streams split only at the outputs.
    model.off_policy(section)


def convert_dqn(config: Reader, version: Version) -> int:
    _q_learning(config, version)
    config.unsupported("optimizer", ({},), "options for the optimizer")
    config.unsupported("per_worker_exploration", (False,), "per-worker epsilon outside Ape-X")
    if version is Version.NEW and not config.find("exploration_config"):
        common.scheduled(config, "epsilon", "algo.epsilon", shared.linear(1.0, 0.05, 10_000))
    elif (section := config.section("exploration_config")).peek("type", "EpsilonGreedy") != "EpsilonGreedy":
        why = f"Rollick's DQN is epsilon-greedy, and has no {str(section.peek('type'))[:60]}"
        config.refuse("exploration_config", why, unless="algo.epsilon")
    else:
        section.read("type", "algo.epsilon", parse.text, None)
        whole = config.read("schedule_max_timesteps", "algo.epsilon", parse.count, 100_000)
        steps = whole * config.read("exploration_fraction", "algo.epsilon", parse.nonnegative, 0.1)
        last = config.read("exploration_final_eps", "algo.epsilon", parse.fraction, 0.02)
        first = section.read("initial_epsilon", "algo.epsilon", parse.fraction, 1.0)
        last = section.read("final_epsilon", "algo.epsilon", parse.fraction, last)
        steps = section.read("epsilon_timesteps", "algo.epsilon", parse.whole, steps)
        config.put({"algo.epsilon": shared.linear(first, last, steps)})
    return convert_common(config, version, _DQN)


def convert_apex(config: Reader, version: Version) -> int:
    _q_learning(config, version)
    config.put({"algo.epsilon": 0.4, "algo.epsilon_spread": 7.0})
    section = config.section("exploration_config")
    why = "each Ape-X worker has a fixed epsilon"
    section.unsupported("type", ("PerWorkerEpsilonGreedy",), "other exploration in Ape-X", unless="algo.epsilon")
    config.unsupported("per_worker_exploration", (True,), "other exploration in Ape-X", unless="algo.epsilon")
    section.no_effect("initial_epsilon final_epsilon epsilon_timesteps", why)
    config.no_effect("exploration_fraction exploration_final_eps schedule_max_timesteps", why)
    optimizer = config.section("optimizer")
    optimizer.left_out("max_weight_sync_delay", (), "a worker gets the newest weights for each fragment")
    optimizer.no_effect("num_replay_buffer_shards debug", shared.BOOKKEEPING)
    return convert_common(config, version, _APEX)


def require_box_actions(config: Reader, algorithm: str) -> None:
    if envs.is_discrete(env_id := config.settings["env.id"]):
        top = Reader(config.draft)
        holder = top if top.find("env") else config
        holder.give_up("env", f"Rollick's {algorithm} is for Box actions, and those of {env_id} are discrete")


def ignore_model(config: Reader, why: str) -> None:
    """For an algorithm whose networks are not in `model`, although a custom model there would still be used."""
    if isinstance(section := config.peek("model"), dict) and section.get("custom_model"):
        config.refuse("model", "its custom_model is a class that is registered with RLlib", unless="net.module")
    else:
        config.no_effect("model", why)


def convert_sac(config: Reader, version: Version) -> int:
    require_box_actions(config, "SAC")
    is_new = version is Version.NEW
    rates = config.section("optimization")
    for old, new, to in _SAC_RATES:
        default = 3e-5 if is_new and to == "lr" else 3e-4
        lr = rates.read(f"{old}_learning_rate", f"algo.{to}", parse.nonnegative, default)
        common.scheduled(config, f"{new}_lr", f"algo.{to}", lr)
    config.no_effect("lr", "RLlib's SAC has a learning rate for each network")
    config.copy("tau", "algo.tau", parse.positive_fraction, 0.005)
    config.copy("initial_alpha", "algo.temperature", parse.positive, 1.0)
    config.copy("target_entropy", "algo.target_entropy", parse.target_entropy, None)
    config.put({"algo.adam_epsilon": 1e-8 if is_new else 1e-7})
    config.draft.remark("approximated", "the critics' loss is the squared error, where RLlib uses the Huber loss")
    config.unsupported("twin_q", (True,), "SAC with one critic")
    config.unsupported("exploration_enabled", (True,), "training without exploration")
    config.unsupported("use_state_preprocessor", (False, -1), "such preprocessor", unless="net.encoder")
    config.unsupported("_use_beta_distribution", (False,), "Beta distribution")
    config.unsupported("_deterministic_loss", (False,), "deterministic loss")
    config.unsupported("optimizer", ({},), "options for the optimizer")
    config.section("exploration_config").unsupported("type", ("StochasticSampling",), "other exploration in SAC")
    config.no_effect("normalize_actions clip_actions", "SAC's actions are squashed into the env's bounds")

    if is_new and not config.find("policy_model_config q_model_config"):
        section = model.section(config)
        model.as_mlp(section, model.trunk(section, version), *model.heads(section))
        model.off_policy(section)
        for name in ("fusionnet_hiddens", *filter(section.find, ["fusionnet_activation"])):
            section.approximated(name, "a critic has the actor's layers, over the observation and the action together")
    else:
        _two_sections(config)
    config.put({"net.init": "uniform" if is_new else "xavier", "net.actor_gain": 1.0})
    return convert_common(config, version, Defaults(capacity=1_000_000, prioritized=is_new, iteration=100))


def _two_sections(config: Reader) -> None:
    """SAC's networks on the old API stack."""
    widths = []
    activations = []
    for names, to in (("policy_model_config policy_model", "hidden"), ("q_model_config Q_model", "critic_hidden")):
        section = config.section(names)
        widths.append(section.read("fcnet_hiddens hidden_layer_sizes", f"net.{to}", parse.widths, [256, 256]))
        activation = section.read("fcnet_activation hidden_activation", "net.activation", model.ACTIVATION, "relu")
        activations.append(activation)
        section.unsupported("custom_model", (), "access to classes registered with RLlib", unless="net.module")
        section.unsupported("post_fcnet_hiddens", ([],), "second group of dense layers", unless="net.hidden")
        section.no_effect("custom_model_config post_fcnet_activation", "it is for other networks")
    ignore_model(config, "RLlib's SAC has a section for each network")
    shared.hidden_layers(config, *widths)
    config.put({"net.activation": activations[0]})
    if activations[0] != activations[1]:
        config.approximated("q_model_config Q_model", "the critics have the actor's activation")
