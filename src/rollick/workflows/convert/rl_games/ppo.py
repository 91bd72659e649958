"""`a2c_discrete` and `a2c_continuous`, which are PPO."""

from rollick.workflows.convert import parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rl_games import envs, network

_SCHEDULES = ("adaptive", "linear", "polynom_decay")
_NO_SCHEDULE = ("none", "false", "constant", "identity", "fixed")
_FINAL_ENTROPY_COEF = 1e-4


def convert(params: Reader, config: Reader) -> None:
    rollout = config.copy("horizon_length steps_num", "algo.rollout", parse.count, 128, required=True)
    per_env = config.read("minibatch_size_per_env", "algo.minibatch", parse.count, None)
    minibatch = config.read("minibatch_size", "algo.minibatch", parse.count, None, required=not per_env)
    fewest = max((minibatch or 0) // rollout, 1)
    actors = envs.count(config, fewest, "the fewest envs that fill a minibatch", required=True)
    config.put({"algo.minibatch": minibatch or (per_env or rollout) * actors, "algo.adam_epsilon": 1e-8})
    config.copy("mini_epochs", "algo.epochs", parse.count, 4, required=True)
    config.copy("tau", "algo.gae_lambda", parse.fraction, 0.95, required=True)
    config.copy("value_bootstrap", "algo.bootstrap_truncated", parse.flag, None)
    config.copy("use_action_masks", "env.action_mask", parse.flag, False)
    config.copy("save_frequency", "checkpoint.every_iterations", parse.period, None)

    is_continuous = network.actor_critic(params, config)
    _losses(config, is_continuous)
    _normalisers(config)
    epochs = config.copy("max_epochs", "stop.iterations", parse.count_or_unset, None)
    frames = config.copy("max_frames max_steps", "stop.steps", parse.count_or_unset, None)
    learning_rate(config, epochs * rollout * actors if epochs else frames, is_continuous=is_continuous)
    if rnd := config.section("rnd_config"):
        _rnd(rnd)
    _central_value(config)
    config.no_effect("bptt_length", "rl_games ignores it")
    config.left_out("ignore_dead_batches", (False,), "every step with an action is learned from")
    config.unsupported("epochs_between_resets", (0,), "timed resets of the envs")


def _losses(config: Reader, is_continuous: bool) -> None:
    config.unsupported("ppo", (True,), "plain A2C loss")
    clip = config.copy("e_clip", "algo.clip", parse.positive, 0.2, required=True)
    if config.read("clip_value", "algo.value_clip", parse.flag, False, required=True):
        config.put({"algo.value_clip": clip})
    config.left_out("use_smooth_clamp", (False,), "the ratio is clipped sharply, and not by a sigmoid")
    critic_coef = config.read("critic_coef", "algo.value_coef", parse.nonnegative, 1, required=True)
    config.put({"algo.value_coef": critic_coef / 2})  # rl_games halves the squared error.
    config.copy("entropy_coef", "algo.entropy_coef", parse.nonnegative, 0.0, required=True)
    if config.read("truncate_grads", "algo.max_grad_norm", parse.flag, False):
        config.copy("grad_norm", "algo.max_grad_norm", parse.positive, 1.0, required=True)
    else:
        config.no_effect("grad_norm", "truncate_grads is off")
        config.put({"algo.max_grad_norm": None})
    if not is_continuous:
        config.no_effect("bounds_loss_coef bound_loss_type clip_actions", "the actions are discrete")
        return
    config.left_out("clip_actions", (True,), "where the env has bounds, actions are scaled and clipped to them")
    if config.copy("bounds_loss_coef", "algo.bounds_coef", parse.nonnegative, None):
        config.copy("bound_loss_type", "algo.bounds_start", parse.one_of({"bound": 1.1, "regularisation": 0}), 1.1)
    else:
        config.no_effect("bound_loss_type", "that loss has no weight")


def _normalisers(config: Reader) -> None:
    config.copy("normalize_advantage", "algo.normalize_advantages", parse.flag, True, required=True)
    config.left_out("normalize_rms_advantage", (False,), "advantages are standardised by each batch's own statistics")
    config.details("adv_rms_momentum", "normalize_rms_advantage", is_on=config.peek("normalize_rms_advantage") is True)
    config.copy("normalize_value", "algo.normalize_values", parse.flag, False)
    if config.read("normalize_reward", "algo.normalize_values", parse.flag, False):
        config.approximated("normalize_reward", "the critic's targets are standardised, and not the rewards")
        config.put({"algo.normalize_values": True})
    is_on = config.copy("normalize_input", "algo.normalize_observations", parse.flag, False, required=True)
    if is_on and (config.settings.get("net.encoder.conv") or config.settings.get("net.encoder.id") == "impala"):
        config.approximated("normalize_input", "images are divided by 255, and not standardised")


def learning_rate(config: Reader, steps: int | None, *, is_continuous: bool = False) -> None:
    """`steps` is the length of the run, if it has one."""
    lr = config.copy("learning_rate", "algo.lr", parse.positive, 3e-4, required=True)
    schedule = config.read("lr_schedule", "algo.lr", str, None)
    if schedule and schedule not in _SCHEDULES:
        if schedule.lower() not in _NO_SCHEDULE:
            config.note("lr_schedule", "adapted", "rl_games knows no such schedule, and keeps the rate constant")
        schedule = None
    min_lr = config.read("min_lr", "algo.lr", parse.nonnegative, 1e-6)
    if schedule == "adaptive" and config.settings["algo.name"] == "ppo":
        target = config.read("kl_threshold lr_threshold", "algo.lr", parse.positive, 0.008, required=True)
        max_lr = config.read("max_lr", "algo.lr", parse.positive, 1e-2)
        limits = {"min": min(min_lr, lr), "max": max(max_lr, lr)}
        config.left_out("lr_multiplier", (1.5,), "the learning rate changes by a factor of 1.5")
        ours, theirs = ("epoch", "minibatch") if is_continuous else ("update", "epoch")
        config.put({"algo.lr": {"schedule": "adaptive", "start": lr, "kl": target, **limits, "per": ours}})
        kind = config.read("schedule_type", "algo.lr", parse.words("legacy", "per_minibatch", "standard"), "legacy")
        if kind != "standard" or not is_continuous:
            config.approximated("lr_schedule", f"the learning rate adapts after each {ours}, not after each {theirs}")
    else:
        config.no_effect("kl_threshold lr_threshold schedule_type max_lr lr_multiplier", "the schedule is not adaptive")
        if not (schedule == "linear" and steps):
            config.no_effect("min_lr", "the learning rate does not fall to it")
        if schedule == "polynom_decay" and steps:
            config.put({"algo.lr": shared.linear(lr, lr / 1000, steps)})
        elif schedule == "linear" and steps:
            config.put({"algo.lr": shared.linear(lr, min_lr, steps)})
        elif schedule == "polynom_decay":
            config.approximated("lr_schedule", "without max_epochs the learning rate is constant")
        elif schedule:
            config.no_effect("lr_schedule", "rl_games keeps the learning rate constant here too")
    config.unsupported("decay_power", (1,), "polynomial schedule", unless="algo.lr")
    if schedule != "linear" or not steps:
        config.no_effect("schedule_entropy", "it acts only with a linear schedule")
    elif config.read("schedule_entropy", "algo.entropy_coef", parse.flag, False):
        start = config.settings.get("algo.entropy_coef", 0.0)
        config.put({"algo.entropy_coef": shared.linear(start, _FINAL_ENTROPY_COEF, steps)})


def _central_value(config: Reader) -> None:
    if parse.is_null(config.peek("central_value_config")):
        config.no_effect("central_value_config use_experimental_cv", "there is no central critic")
        return
    config.put({"net.shared": False, "net.shared_encoder": False})
    config.left_out("use_experimental_cv", (False,), "the actor's network has no critic besides the central one")
    if "net.recurrent" not in config.settings:  # Otherwise the dense layers may come before the RNN, in the encoder.
        mlp = config.section("central_value_config").section("network").section("mlp")
        mlp.copy("units", "net.critic_hidden", parse.widths, None)
    config.approximated(
        "central_value_config",
        "the critic has its own dense layers, but the actor's other settings. It sees the env's state "
        "only with net.central_critic=true (several agents) or net.critic_only=[KEY] (one)",
    )


def _rnd(rnd: Reader) -> None:
    rnd.copy("adv_coef", "algo.rnd.scale", parse.nonnegative, 1.0)
    rnd.copy("gamma", "algo.rnd.gamma", parse.fraction, 0.99, required=True)
    rnd.copy("lr", "algo.rnd.lr", parse.nonnegative, 3e-4, required=True)
    rnd.copy("mini_epochs", "algo.rnd.epochs", parse.count, 1, required=True)
    rnd.left_out("minibatch_size", (rnd.settings["algo.minibatch"],), "the predictor has PPO's minibatch")
    rnd.left_out("exp_percent", (1,), "the predictor learns from every sample")
    rnd.approximated("scale_value", "only adv_coef scales the bonus, which is divided by the std of its return")
    rnd.left_out("episodic", (False,), "the intrinsic return runs across episodes, as in rl_games' last RND")
    rnd.left_out("episode_length", (), "the intrinsic return is not cut into pieces")

    both = rnd.section("network")
    both.read("name", "algo.rnd", parse.words("rnd_curiosity"), None)
    mlp = both.section("mlp")
    cnn = both.section("cnn")
    activation = mlp.read("activation", "algo.rnd.target.activation", network.ACTIVATION, "relu")
    for section in filter(None, (mlp, cnn)):
        section.left_out("initializer", (), "the initial weights are orthogonal")
        network.no_regulariser(section)
    cnn.read("type", "algo.rnd", parse.words("conv2d"), None)
    for name, role in (("rnd", "target"), ("net", "predictor")):
        key = f"algo.rnd.{role}"
        stack = mlp.section(name)
        *hidden, outputs = stack.read("units", f"{key}.hidden", parse.widths, [64], required=True) or [64]
        if rnd.settings.setdefault("algo.rnd.outputs", outputs) != outputs:
            stack.refuse("units", "its last width differs from the target network's", unless="algo.rnd.outputs")
        rnd.put({f"{key}.hidden": hidden, f"{key}.activation": activation})
        if cnn:
            convolutions = network.convolutions(cnn.section(name), rnd.settings.get("env.atari.size"))
            rnd.put({f"{key}.encoder.conv": convolutions or None, f"{key}.encoder.hidden": []})
            cnn.copy("activation", f"{key}.encoder.activation", network.ACTIVATION, "relu")
