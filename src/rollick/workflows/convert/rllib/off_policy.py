"""RLlib's DQN, Ape-X and SAC."""

import math
from typing import Any, NamedTuple

from rollick.workflows.convert import envs, kinds, shared
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.rllib import common, model
from rollick.workflows.convert.rllib.common import BATCH, FRAGMENT, Iteration
from rollick.workflows.convert.rllib.limits import ITERATION_STEPS
from rollick.workflows.convert.rllib.versions import Version

_OLD_EPSILON = "exploration_fraction exploration_final_eps"
_BUFFERS = {
    f"{agents}{kind}{rows}ReplayBuffer": bool(kind)
    for agents in ("", "MultiAgent")
    for kind in ("", "Prioritized")
    for rows in ("", "Episode")
}


class _Defaults(NamedTuple):
    workers: int
    fragment: int
    batch: int
    n_step: int
    warmup: int
    capacity: int
    prioritized: bool
    target_period: int
    iteration: int
    grad_clip: float | None


_DQN = _Defaults(0, 4, 32, 1, 1000, 50_000, True, 500, 1000, 40.0)
_APEX = _Defaults(32, 50, 512, 3, 50_000, 2_000_000, True, 500_000, 25_000, 40.0)
_SAC = _Defaults(0, 1, 256, 1, 1500, 1_000_000, False, 0, 100, None)


def _from_replay(config: Part, version: Version, usual: _Defaults) -> Iteration:
    collectors, each = common.workers(config, usual.workers)
    n_step = config.copy("n_step", "algo.n_step", kinds.count, usual.n_step)
    is_auto = version is not Version.OLD and usual is not _APEX
    rollout = config.read(FRAGMENT, "algo.rollout", kinds.count_or_unset, None if is_auto else usual.fragment) or n_step
    rollout = rollout if usual.grad_clip is None else max(rollout, n_step)  # RLlib does so for all but SAC
    batch = config.copy(BATCH, "algo.minibatch", kinds.count, usual.batch)
    intensity = config.read("training_intensity", "algo.updates_per_step", kinds.positive, None)
    if usual is _APEX and not intensity:
        intensity = 1
        if version is Version.OLD:
            how = "RLlib's learner runs as fast as it can. Here it replays one row for each new one, as in Ray 2"
            config.approximated("training_intensity", how)
    period = config.read("target_network_update_freq", "algo.target_every", kinds.whole, usual.target_period)
    if usual is _APEX:  # its period is in the rows that were learned from
        per_step, period = (intensity or 1) / batch, round(period / batch)
    else:  # the period is in collected steps, whose count moves once a round
        collected, updates = _round(config, version, rollout, intensity and intensity / batch)
        per_step, period = updates / collected, round(math.ceil(period / collected) * updates)
    config.put({"algo.rollout": rollout, "algo.updates_per_step": per_step, "algo.target_every": max(period, 1)})
    limit = config.read(
        "grad_clip grad_norm_clipping", "algo.max_grad_norm", kinds.optional(kinds.positive), usual.grad_clip
    )
    config.put({"algo.max_grad_norm": limit})
    _replay(config, usual)
    steps = config.peek(ITERATION_STEPS)
    return Iteration(max(steps if type(steps) is int else usual.iteration, rollout * collectors * each))


def _round(config: Part, version: Version, rollout: int, per_step: float | None) -> tuple[int, float]:
    """The env steps and the gradient steps with which RLlib takes turns. `per_step` is what the file asks for."""
    count, workers = (config.ledger.settings[key] for key in ("env.count", "workers.count"))
    steps = rollout * count
    if not per_step:
        return steps, 1
    if version is Version.OLD:
        if count > 1:
            how = (
                "it holds for the steps of all envs together. Ray 1.1 counts those of one env, and so learns less often"
            )
            config.approximated("training_intensity", how)
        return steps, per_step * steps
    # Ray 2 counts the learner's own envs among the workers', although they do not collect.
    wanted = per_step * steps * (workers + 1) / max(workers, 1)
    return (steps * round(1 / wanted), 1) if wanted < 1 else (steps, round(wanted))


def _is_prioritised(buffer: Any) -> bool:
    """By the class's name, which params.json may hold as Python prints the class."""
    return kinds.one_of(_BUFFERS)(buffer.removesuffix("'>").rpartition(".")[2] if isinstance(buffer, str) else buffer)


def _replay(config: Part, usual: _Defaults) -> None:
    buffer = config.part("replay_buffer_config")

    def read(names: str, to: str, kind: kinds.Kind[Any], default: Any) -> Any:
        """Ray 2 moved these keys, and marks their old places with -1."""
        for holder in (buffer, config):
            if holder.peek(names) == -1:
                holder.no_effect(names, "it is not set")
            else:
                default = holder.read(names, to, kind, default)
        return default

    warmup = read("learning_starts", "algo.warmup", kinds.whole, usual.warmup)
    config.copy("num_steps_sampled_before_learning_starts", "algo.warmup", kinds.whole, warmup)
    config.put({"algo.replay.size": read("capacity buffer_size", "algo.replay.size", kinds.count, usual.capacity)})
    by_type = buffer.read("type", "algo.replay.prioritized", _is_prioritised, usual.prioritized)
    is_prioritized = read("prioritized_replay", "algo.replay.prioritized", kinds.flag, by_type)
    config.put({"algo.replay.prioritized": is_prioritized})
    annealing = "final_prioritized_replay_beta prioritized_replay_beta_annealing_timesteps beta_annealing_fraction"
    for holder in (buffer, config):
        holder.left_out(
            "worker_side_prioritization", (usual is _APEX, -1), "only Ape-X's workers give first priorities"
        )
    buffer.only("replay_sequence_length", (1,), "replay of sequences")
    buffer.no_effect("_enable_replay_buffer_api no_local_replay_buffer", shared.BOOKKEEPING)
    if not is_prioritized:
        for holder in (buffer, config):
            names = f"prioritized_replay_alpha prioritized_replay_beta prioritized_replay_eps alpha beta {annealing}"
            holder.no_effect(names, "replay is uniform")
        return
    for holder in (buffer, config):
        holder.left_out("prioritized_replay_eps", (1e-6, -1), "1e-6 is added to each error")
    config.put({"algo.replay.alpha": read("prioritized_replay_alpha alpha", "algo.replay.alpha", kinds.fraction, 0.6)})
    first = read("prioritized_replay_beta beta", "algo.replay.beta", kinds.fraction, 0.4)
    if usual is _APEX:
        config.no_effect(annealing, "RLlib's Ape-X keeps its first beta")
        config.put({"algo.replay.beta": first})
        return
    last = config.read(
        "final_prioritized_replay_beta", "algo.replay.beta", kinds.fraction, 0.4 if first == 0.4 else first
    )
    share = config.read("beta_annealing_fraction", "algo.replay.beta", kinds.weight, 0.2)
    whole = config.read("schedule_max_timesteps", "algo.replay.beta", kinds.count, 100_000)
    steps = config.read("prioritized_replay_beta_annealing_timesteps", "algo.replay.beta", kinds.whole, share * whole)
    config.put({"algo.replay.beta": first if first == last else shared.linear(first, last, steps)})


def _q_learning(config: Part, version: Version) -> None:
    common.scheduled(config, "lr", "algo.lr", 5e-4)
    config.copy("adam_epsilon", "algo.adam_epsilon", kinds.positive, 1e-8)
    config.copy("double_q", "algo.double", kinds.flag, True)
    config.copy("dueling", "algo.dueling", kinds.flag, True)
    config.copy("tau", "algo.tau", kinds.share, 1.0)
    config.put(
        {"algo.huber": config.read("td_error_loss_fn", "algo.huber", kinds.one_of({"huber": 1.0, "mse": None}), 1.0)}
    )
    if (atoms := config.copy("num_atoms", "algo.quantiles", kinds.count, 1)) > 1:
        config.approximated("num_atoms", f"{atoms} quantiles are learned (QR-DQN), and not the chances of atoms (C51)")
    config.details("v_min v_max", "C51", is_on=atoms > 1)
    for name in ("noisy", "soft_q", "parameter_noise"):
        config.only(name, (False,), "such way to explore; it explores by epsilon", unless="algo.epsilon")
    config.no_effect("sigma0 softmax_temp categorical_distribution_temperature", "it belongs to another way to explore")
    config.no_effect("normalize_actions clip_actions", "the actions are discrete")

    own = model.section(config)
    if version is Version.NEW:
        heads, activation = model.heads(own)
        config.no_effect("hiddens", "it is for RLlib's old API stack")
    else:
        heads, activation = config.read("hiddens", "net.hidden", kinds.widths, [256]), "relu"
        own.only("post_fcnet_hiddens", ([],), "third group of dense layers", unless="net.hidden")
        own.no_effect("post_fcnet_activation", "there are no such layers")
    is_dueling = config.ledger.settings["algo.dueling"]
    (model.under_more_layers if heads else model.in_one_tower)(own, model.trunk(own, version), heads, activation)
    own.put({"net.shared": True} if is_dueling and not heads else {})  # the streams part only at the outputs
    model.for_replay(own)


def convert_dqn(config: Part, version: Version) -> Iteration:
    _q_learning(config, version)
    config.only("optimizer", ({},), "options for the optimiser")
    config.only("per_worker_exploration", (False,), "epsilon for each worker, but in Ape-X")
    if version is Version.NEW and not config.find("exploration_config"):
        common.scheduled(config, "epsilon", "algo.epsilon", shared.linear(1.0, 0.05, 10_000))
    elif (own := config.part("exploration_config")).peek("type", "EpsilonGreedy") != "EpsilonGreedy":
        why = f"Rollick explores by epsilon, and has no {str(own.peek('type'))[:60]}"
        config.refuse("exploration_config", why, unless="algo.epsilon")
    else:
        own.read("type", "algo.epsilon", kinds.text, None)
        whole = config.read("schedule_max_timesteps", "algo.epsilon", kinds.count, 100_000)
        steps = whole * config.read("exploration_fraction", "algo.epsilon", kinds.weight, 0.1)
        last = config.read("exploration_final_eps", "algo.epsilon", kinds.fraction, 0.02)
        first = own.read("initial_epsilon", "algo.epsilon", kinds.fraction, 1.0)
        last = own.read("final_epsilon", "algo.epsilon", kinds.fraction, last)
        steps = own.read("epsilon_timesteps", "algo.epsilon", kinds.whole, steps)
        config.put({"algo.epsilon": shared.linear(first, last, steps)})
    return _from_replay(config, version, _DQN)


def convert_apex(config: Part, version: Version) -> Iteration:
    _q_learning(config, version)
    config.put({"algo.epsilon": 0.4, "algo.epsilon_spread": 7.0})
    own, why = config.part("exploration_config"), "each of Ape-X's workers has a fixed epsilon of its own"
    own.only("type", ("PerWorkerEpsilonGreedy",), "other way to explore in Ape-X", unless="algo.epsilon")
    config.only("per_worker_exploration", (True,), "other way to explore in Ape-X", unless="algo.epsilon")
    own.no_effect("initial_epsilon final_epsilon epsilon_timesteps", why)
    config.no_effect(f"{_OLD_EPSILON} schedule_max_timesteps", why)
    optimiser = config.part("optimizer")
    optimiser.left_out("max_weight_sync_delay", (), "a worker gets the newest weights for each fragment")
    optimiser.no_effect("num_replay_buffer_shards debug", shared.BOOKKEEPING)
    return _from_replay(config, version, _APEX)


def convert_sac(config: Part, version: Version) -> Iteration:
    if envs.is_discrete(env_id := config.ledger.settings["env.id"]):
        holder = top if (top := Part(config.ledger)).find("env") else config
        holder.give_up("env", f"Rollick's SAC is for Box actions, and those of {env_id} are discrete")
    is_new, rates = version is Version.NEW, config.part("optimization")
    for old, new, to in (
        ("actor", "actor", "lr"),
        ("critic", "critic", "critic_lr"),
        ("entropy", "alpha", "temperature_lr"),
    ):
        rate = rates.read(f"{old}_learning_rate", f"algo.{to}", kinds.weight, 3e-5 if is_new and to == "lr" else 3e-4)
        common.scheduled(config, f"{new}_lr", f"algo.{to}", rate)
    config.no_effect("lr", "RLlib's SAC has a rate for each network")
    config.copy("tau", "algo.tau", kinds.share, 0.005)
    config.copy("initial_alpha", "algo.temperature", kinds.positive, 1.0)
    config.copy("target_entropy", "algo.target_entropy", lambda own: None if own == "auto" else kinds.number(own), None)
    config.put({"algo.adam_epsilon": 1e-8 if is_new else 1e-7})
    config.ledger.remark("approximated", "the critics' loss is the squared error, where RLlib has Huber's")
    config.only("twin_q", (True,), "SAC with one critic")
    config.only("exploration_enabled", (True,), "training without exploration")
    config.only("use_state_preprocessor", (False, -1), "such preprocessor", unless="net.encoder")
    config.only("_use_beta_distribution", (False,), "Beta distribution")
    config.only("_deterministic_loss", (False,), "deterministic loss")
    config.only("optimizer", ({},), "options for the optimiser")
    config.part("exploration_config").only("type", ("StochasticSampling",), "other way to explore in SAC")
    config.no_effect("normalize_actions clip_actions", "SAC's actions are squashed into the env's bounds")

    if is_new and not config.find("policy_model_config q_model_config"):
        own = model.section(config)
        model.in_one_tower(own, model.trunk(own, version), *model.heads(own))
        model.for_replay(own)
        for name in ("fusionnet_hiddens", *filter(own.find, ["fusionnet_activation"])):
            own.approximated(name, "a critic has the actor's layers, over the observation and the action together")
    else:
        _two_sections(config)
    config.put({"net.init": "uniform" if is_new else "xavier", "net.actor_gain": 1.0})
    return _from_replay(config, version, _SAC._replace(prioritized=is_new))


def _two_sections(config: Part) -> None:
    """SAC's networks on the old API stack."""
    shapes = []
    for own in (config.part("policy_model_config policy_model"), config.part("q_model_config Q_model")):
        hidden = own.read("fcnet_hiddens hidden_layer_sizes", "net.hidden", kinds.widths, [256, 256])
        shapes.append(
            (hidden, own.read("fcnet_activation hidden_activation", "net.activation", model.ACTIVATION, "relu"))
        )
        own.only("custom_model", (), "access to classes that are registered with RLlib", unless="net.module")
        own.only("post_fcnet_hiddens", ([],), "second group of dense layers", unless="net.hidden")
        own.no_effect("custom_model_config post_fcnet_activation", "it is for other networks")
    if isinstance(whole := config.peek("model"), dict) and whole.get("custom_model"):
        config.refuse("model", "its custom_model is a class that is registered with RLlib", unless="net.module")
    else:
        config.no_effect("model", "RLlib's SAC has a section for each network")
    if shapes[0] != shapes[1]:
        config.approximated("q_model_config Q_model", "the critics have the actor's layers")
    config.put({"net.hidden": shapes[0][0], "net.activation": shapes[0][1]})
