"""The algorithms of Stable-Baselines3, and sb3-contrib's recurrent PPO and QR-DQN, with their `policy_kwargs`."""

import re
from typing import Any

from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.zoo import wrappers

# SB3's Ornstein-Uhlenbeck noise starts each episode at 0, and its std then rises towards 1.83 sigma (theta is 0.15
# and dt 0.01). This is its root mean square over an episode of 1,000 steps, in sigmas.
_OU_STD = 1.5
ACTIVATIONS = {name: name.lower() for name in ("Tanh", "ReLU", "ELU", "GELU", "SELU", "Sigmoid", "Softplus")}
ACTIVATIONS |= {"Identity": "none", "SiLU": "swish", "LeakyReLU": "leaky_relu"}
_POLICIES = {f"{kind}{memory}Policy": kind for kind in ("Mlp", "Cnn", "MultiInput") for memory in ("", "Lstm")}


def _scheduled(value: Any) -> float | dict[str, Any]:
    if isinstance(value, str) and value.startswith("lin_"):
        return shared.linear(parse.nonnegative(value.removeprefix("lin_")), 0.0)
    return parse.nonnegative(value)


def convert_ppo(entry: Reader, rollout: int = 2048, minibatch: int = 64) -> Reader:
    rollout = entry.copy("n_steps", "algo.rollout", parse.count, rollout)
    entry.copy("batch_size", "algo.minibatch", parse.count, minibatch)
    if parts := entry.read("n_minibatches", "algo.minibatch", parse.count, None):  # Isaac Lab's
        if not entry.find("n_envs"):
            entry.refuse("n_minibatches", "the file has no number of envs to share out", unless="env.count")
        entry.put({"algo.minibatch": max(rollout * _env_count(entry) // parts, 1)})
    entry.copy("n_epochs", "algo.epochs", parse.count, 10)
    entry.copy("clip_range", "algo.clip", _scheduled, 0.2)
    entry.copy("target_kl", "algo.target_kl", parse.positive, None)
    if limit := entry.read("clip_range_vf", "algo.value_clip", _scheduled, None):
        entry.put({"algo.value_clip": (limit["start"] or None) if isinstance(limit, dict) else limit})
        entry.approximated("clip_range_vf", "the range is constant, and the loss is max(clipped, unclipped)")
    return _actor_critic(entry, lr=3e-4, gae_lambda=0.95, normalizes_advantages=True)


def convert_a2c(entry: Reader) -> None:
    """One step on the whole batch, without clipping, makes PPO's gradient that of A2C."""
    rollout = entry.copy("n_steps", "algo.rollout", parse.count, 5)
    entry.put({"algo.minibatch": rollout * _env_count(entry), "algo.epochs": 1, "algo.clip": None})
    if entry.read("use_rms_prop", "algo.adam_epsilon", parse.flag, True):
        entry.approximated("use_rms_prop", "the optimizer is Adam, and not RMSProp")
    entry.no_effect("rms_prop_eps", "the optimizer is Adam")
    _actor_critic(entry, lr=7e-4, gae_lambda=1.0, normalizes_advantages=False)


def _env_count(entry: Reader) -> int:
    given = entry.draft.given("env.count")
    return given if type(given) is int else int(entry.settings["env.count"])


def _actor_critic(entry: Reader, *, lr: float, gae_lambda: float, normalizes_advantages: bool) -> Reader:
    """Converts the keys that PPO and A2C share. Returns `policy_kwargs`."""
    entry.copy("learning_rate", "algo.lr", _scheduled, lr)
    entry.copy("gae_lambda", "algo.gae_lambda", parse.fraction, gae_lambda)
    entry.copy("ent_coef", "algo.entropy_coef", parse.nonnegative, 0.0)
    entry.copy("vf_coef", "algo.value_coef", parse.nonnegative, 0.5)
    entry.copy("max_grad_norm", "algo.max_grad_norm", parse.positive, 0.5)
    entry.copy("normalize_advantage", "algo.normalize_advantages", parse.flag, normalizes_advantages)
    options = _policy(entry, [64, 64], "tanh")
    options.copy("share_features_extractor", "net.shared_encoder", parse.flag, None)
    _stochastic_noise(entry, options)
    return options


def convert_recurrent_ppo(entry: Reader) -> None:
    options = convert_ppo(entry, rollout=128, minibatch=128)
    length = min(entry.settings["algo.rollout"], entry.settings["algo.minibatch"])
    entry.put({"net.recurrent": "lstm", "algo.sequence_length": length})
    options.copy("lstm_hidden_size", "net.recurrent_size", parse.count, 256)
    options.left_out("n_lstm_layers", (1,), "there is one recurrent layer")
    options.left_out("shared_lstm", (False,), "the critic has an LSTM of its own")
    options.left_out("enable_critic_lstm", (True,), "the critic has an LSTM of its own")


def _frequency(value: Any) -> tuple[int, bool]:
    """The count, and whether it counts episodes rather than steps."""
    if isinstance(value, list) and len(value) == 2:
        return parse.count(value[0]), parse.words("step", "episode")(value[1]) == "episode"
    return parse.count(value), False


def _off_policy(entry: Reader, *, lr: float, minibatch: int, frequency: int) -> tuple[int, int]:
    """Converts the keys that all off-policy algorithms have. Returns the env and gradient steps of one iteration."""
    entry.copy("learning_rate", "algo.lr", _scheduled, lr)
    entry.copy("batch_size", "algo.minibatch", parse.count, minibatch)
    entry.copy("buffer_size", "algo.replay.size", parse.count, 1_000_000)
    entry.copy("learning_starts", "algo.warmup", parse.whole, 100)
    entry.copy("n_steps", "algo.n_step", parse.count, 1)
    rollout, in_episodes = entry.read("train_freq", "algo.rollout", _frequency, (frequency, False))
    updates = entry.read("gradient_steps", "algo.updates_per_step", parse.count_or_unset, 1)
    if in_episodes:
        limits = (wrapper["kwargs"].get("max_episode_steps") for wrapper in entry.settings.get("env.wrappers", ()))
        default = envs.time_limit(entry.settings["env.id"]) or 1000
        length = next((limit for limit in limits if type(limit) is int and 0 < limit < 2**31), default)
        entry.approximated("train_freq", f"an episode is taken to last {length:,} steps")
        rollout *= length
    steps = rollout * entry.settings["env.count"]
    entry.put({"algo.rollout": rollout, "algo.updates_per_step": (updates or steps) / steps})
    entry.no_effect("optimize_memory_usage", shared.BOOKKEEPING)
    is_hindsight = entry.peek("replay_buffer_class") == "HerReplayBuffer"
    if not is_hindsight and entry.is_on("replay_buffer_class", ("ReplayBuffer", "DictReplayBuffer")):
        entry.refuse("replay_buffer_class", "Rollick has no such replay buffer")
        entry.no_effect("replay_buffer_kwargs", "it belongs to replay_buffer_class")
    else:
        options = entry.section("replay_buffer_kwargs")
        options.left_out("handle_timeout_termination", (True,), "returns are bootstrapped at a time limit")
        if is_hindsight:
            _hindsight(entry, options)
    return steps, updates or steps


def _hindsight(entry: Reader, options: Reader) -> None:
    entry.read("replay_buffer_class", "algo.replay.hindsight", parse.text, None)
    options.copy("n_sampled_goal", "algo.replay.hindsight.goals", parse.count, 4)
    strategies = parse.words("future", "final", "episode")
    options.copy("goal_selection_strategy", "algo.replay.hindsight.strategy", strategies, "future")
    options.unsupported("copy_info_dict", (False,), "stored infos to give to compute_reward")
    options.left_out("online_sampling", (True,), "goals are relabelled when a batch is sampled")
    options.no_effect("max_episode_length", "episodes may have any length")


def convert_dqn(entry: Reader) -> None:
    entry.copy("max_grad_norm", "algo.max_grad_norm", parse.positive, 10.0)
    _q_learning(entry, lr=1e-4, final_epsilon=0.05, exploration=0.1)


def convert_qr_dqn(entry: Reader) -> None:
    entry.put({"algo.max_grad_norm": entry.read("max_grad_norm", "algo.max_grad_norm", parse.positive, None)})
    options = _q_learning(entry, lr=5e-5, final_epsilon=0.01, exploration=0.005)
    options.copy("n_quantiles", "algo.quantiles", parse.count, 200)
    if not options.find("optimizer_class"):
        entry.put({"algo.adam_epsilon": 0.01 / entry.settings["algo.minibatch"]})


def _q_learning(entry: Reader, *, lr: float, final_epsilon: float, exploration: float) -> Reader:
    """Converts the keys that DQN and QR-DQN share. Returns `policy_kwargs`."""
    steps, updates = _off_policy(entry, lr=lr, minibatch=32, frequency=4)
    entry.put({"algo.double": False, "algo.dueling": False, "algo.huber": 1.0})
    # SB3 updates the target network while it collects, so all updates in one rollout act as one.
    count = entry.settings["env.count"]
    period = max(entry.read("target_update_interval", "algo.target_every", parse.count, 10_000) // count, 1) * count
    tau = entry.read("tau", "algo.tau", parse.positive_fraction, 1.0)
    entry.put({"algo.tau": tau if period >= steps else max(1 - (1 - tau) ** (steps / period), tau)})
    entry.put({"algo.target_every": max(round(period * updates / steps), updates)})
    first = entry.read("exploration_initial_eps", "algo.epsilon", parse.fraction, 1.0)
    last = entry.read("exploration_final_eps", "algo.epsilon", parse.fraction, final_epsilon)
    share = entry.read("exploration_fraction", "algo.epsilon", parse.fraction, exploration)
    entry.put({"algo.epsilon": shared.linear(first, last) | {"fraction": share} if share else last})
    return _policy(entry, [64, 64], "relu")


def _temperature(value: Any) -> tuple[float, bool]:
    """The initial temperature, and whether it is learned."""
    if isinstance(value, str) and (found := re.fullmatch(r"auto(?:_(.+))?", value)):
        return parse.positive(found[1] or 1.0), True
    return parse.positive(value), False


def convert_sac(entry: Reader) -> None:
    _, updates = _off_policy(entry, lr=3e-4, minibatch=256, frequency=1)
    entry.copy("tau", "algo.tau", parse.positive_fraction, 0.005)
    # SB3 restarts this count in each iteration, whose first gradient step always updates the target network.
    period = entry.read("target_update_interval", "algo.target_every", parse.count, 1)
    entry.put({"algo.target_every": min(period, updates)})
    temperature, is_tuned = entry.read("ent_coef", "algo.temperature", _temperature, (1.0, True))
    entry.put({"algo.temperature": temperature} | ({} if is_tuned else {"algo.temperature_lr": 0}))
    entry.copy("target_entropy", "algo.target_entropy", parse.target_entropy, None)
    entry.unsupported("action_noise noise_type noise_std", (), "added noise on SAC's actions")
    options = _policy(entry, [256, 256], "relu")
    options.unsupported("n_critics", (2,), "SAC with another number of critics")
    options.left_out("share_features_extractor", (False,), "the actor has an encoder of its own")
    _stochastic_noise(entry, options)


def convert_td3(entry: Reader) -> None:
    _deterministic_actor(entry, twin_critics=True)
    delay = entry.copy("policy_delay", "algo.policy_delay", parse.count, 2)
    entry.put({"algo.target_every": delay})
    entry.copy("target_policy_noise", "algo.target_noise", parse.nonnegative, 0.2)
    entry.copy("target_noise_clip", "algo.target_noise_clip", parse.nonnegative, 0.5)


def convert_ddpg(entry: Reader) -> None:
    _deterministic_actor(entry, twin_critics=False)
    entry.put({"algo.policy_delay": 1, "algo.target_every": 1, "algo.target_noise": 0.0})


def _deterministic_actor(entry: Reader, *, twin_critics: bool) -> None:
    """Converts the keys that TD3 and DDPG share."""
    _off_policy(entry, lr=1e-3, minibatch=256, frequency=1)
    entry.copy("tau", "algo.tau", parse.positive_fraction, 0.005)
    options = _policy(entry, [400, 300], "relu")
    options.copy("n_critics", "algo.twin_critics", parse.one_of({1: False, 2: True}), twin_critics)
    options.left_out("share_features_extractor", (False,), "the actor has an encoder of its own")

    entry.unsupported("action_noise", (), "reader for noise objects", unless="algo.exploration_noise")
    kind = entry.read("noise_type", "algo.exploration_noise", parse.words("normal", "ornstein-uhlenbeck"), None)
    if kind is None:
        entry.no_effect("noise_std", "there is no noise_type")
        entry.put({"algo.exploration_noise": 0.0})  # Unlike Rollick, SB3 adds no noise unless it is asked to.
        return
    sigma = entry.copy("noise_std", "algo.exploration_noise", parse.nonnegative, 0.1, required=True)
    if kind == "ornstein-uhlenbeck":
        entry.put({"algo.exploration_noise": round(_OU_STD * sigma, 6)})
        shared.gaussian_for_ou(entry, "noise_type", _OU_STD * sigma)


def _activation(value: Any) -> str:
    return parse.one_of(ACTIVATIONS)(value.rpartition(".")[2] if isinstance(value, str) else value)


def _architecture(value: Any) -> tuple[list[int], list[int]]:
    """The actor's widths and the critic's."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):  # SB3 wrote this before version 1.8.
        value = value[0]
    if not isinstance(value, dict):
        return parse.widths(value), parse.widths(value)
    if value.keys() - {"pi", "vf", "qf"}:
        raise ValueError("should have the keys pi, and vf or qf")
    return parse.widths(value.get("pi", [])), parse.widths(value.get("vf", value.get("qf", [])))


def _policy(entry: Reader, hidden: list[int], activation: str) -> Reader:
    """Converts the network and the optimizer, given the algorithm's defaults. Returns `policy_kwargs`."""
    name = entry.settings["algo.name"]
    kind = entry.read("policy", "net.encoder.id net.module", parse.one_of(_POLICIES), "Mlp", required=True)
    options = entry.section("policy_kwargs")
    wrappers.normalise(entry, has_images=kind == "Cnn", is_on_policy=name == "ppo")
    entry.put({"net.encoder.id": {"Mlp": "flatten", "Cnn": "nature", "MultiInput": "auto"}[kind]})
    extractor = options.section("features_extractor_kwargs")
    if kind != "Mlp":
        size = extractor.read("features_dim cnn_output_dim", "net.encoder.hidden", parse.count, None)
        entry.put({"net.encoder.hidden": [size or 512]} if kind == "Cnn" or size else {})
    after_cnn = [256, 256] if name in ("sac", "td3") else []
    default = after_cnn if kind == "Cnn" else hidden
    actor, critic = options.read("net_arch", "net.hidden", _architecture, None) or (default, default)
    shared.hidden_layers(entry, actor, critic)
    options.copy("activation_fn", "net.activation", _activation, activation)
    options.unsupported("features_extractor_class", (), "access to the Zoo's classes", unless="net.encoder")
    options.unsupported("normalize_images", (True,), "way to leave images unscaled")
    _optimizer(options, default_epsilon=1e-5 if name == "ppo" else 1e-8)
    if name == "ppo" and options.read("ortho_init", "net.init", parse.flag, True):
        entry.put({"net.init": "orthogonal"})
    else:
        entry.put({"net.init": "uniform"} | ({} if name == "dqn" else {"net.actor_gain": 1.0}))
    return options


def _optimizer_name(value: Any) -> str:
    return parse.words("Adam", "AdamW", "RMSprop", "RMSpropTFLike")(str(value).rpartition(".")[2])


def _optimizer(options: Reader, default_epsilon: float) -> None:
    name = options.read("optimizer_class", "algo.weight_decay", _optimizer_name, "Adam")
    is_adamw = name == "AdamW"
    kwargs = options.section("optimizer_kwargs")
    if name.startswith("RMSprop"):
        options.approximated("optimizer_class", "the optimizer is Adam, and not RMSProp")
        kwargs.no_effect("alpha", "the optimizer is Adam")
    # Stable-Baselines3 sets its own epsilon only for Adam, and only if there are no optimizer_kwargs.
    kwargs.copy("eps", "algo.adam_epsilon", parse.positive, 1e-8 if kwargs or is_adamw else default_epsilon)
    kwargs.unsupported("betas", ([0.9, 0.999],), "setting for Adam's betas")
    if not is_adamw:
        shared.l2_penalty(kwargs, "weight_decay")
    elif kwargs.copy("weight_decay", "algo.weight_decay", parse.nonnegative, 0.01):
        options.approximated("optimizer_class", "weights decay as in AdamW, but biases do not")


def _stochastic_noise(entry: Reader, options: Reader) -> None:
    """Converts the exploration noise of a stochastic policy."""
    is_on = entry.read("use_sde", "net.log_std_init", parse.flag, False)
    entry.details("sde_sample_freq use_sde_at_warmup", "use_sde", is_on=is_on)
    options.details("full_std use_expln clip_mean", "use_sde", is_on=is_on)
    if is_on:
        how = "the noise is plain Gaussian and not state-dependent, which may fail on a task that needs long pushes"
        entry.approximated("use_sde", how)
        options.left_out("log_std_init", (), "it is for state-dependent noise, so the default is used instead")
        options.left_out("squash_output", (False,), "actions are clipped, and not squashed")
        return
    options.no_effect("squash_output", "use_sde is off")
    if entry.settings["algo.name"] == "sac":
        options.no_effect("log_std_init", "use_sde is off")
    elif envs.is_discrete(entry.settings["env.id"]):
        options.no_effect("log_std_init", "the actions are discrete")
    else:
        log_std = options.read("log_std_init", "net.log_std_init", parse.number, 0.0)
        entry.put({"net.log_std_init": envs.unit_log_std(entry, log_std)})
