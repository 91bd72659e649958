"""`a2c_discrete` and `a2c_continuous`, which are PPO."""

from rollick.workflows.convert import kinds, shared
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.rl_games import envs, layers, network

_LEAST_RATE, _MOST_RATE, _LEAST_ENTROPY_WEIGHT = 1e-6, 1e-2, 1e-4
_SCHEDULES = {"None": None, "constant": None, "identity": None} | {
    name: name for name in ("adaptive", "linear", "polynom_decay")
}


def convert(params: Part, config: Part) -> None:
    rollout = config.copy("horizon_length steps_num", "algo.rollout", kinds.count, 128, required=True)
    per_env = config.read("minibatch_size_per_env", "algo.minibatch", kinds.count, None)
    minibatch = config.read("minibatch_size", "algo.minibatch", kinds.count, None, required=not per_env)
    fewest = max((minibatch or 0) // rollout, 1)
    actors = envs.count(config, fewest, "the fewest envs that fill a minibatch", required=True)
    config.put({"algo.minibatch": minibatch or (per_env or rollout) * actors, "algo.adam_epsilon": 1e-8})
    config.copy("mini_epochs", "algo.epochs", kinds.count, 4, required=True)
    config.copy("tau", "algo.gae_lambda", kinds.fraction, 0.95, required=True)
    config.copy("value_bootstrap", "algo.bootstrap_truncated", kinds.flag, None)
    config.copy("use_action_masks", "env.action_mask", kinds.flag, False)
    config.copy("save_frequency", "checkpoint.every_iterations", lambda value: kinds.whole(value) or None, None)

    is_continuous = network.actor_critic(params, config)
    _losses(config, is_continuous)
    _normalisers(config)
    epochs = config.copy("max_epochs", "stop.iterations", kinds.count_or_unset, None)
    frames = config.copy("max_frames max_steps", "stop.steps", kinds.count_or_unset, None)
    learning_rate(config, epochs * rollout * actors if epochs else frames, is_continuous=is_continuous)
    if config.part("rnd_config"):
        _novelty(config.part("rnd_config"))
    _central_value(config)
    config.no_effect("bptt_length", "rl_games does not go by it")
    config.left_out("ignore_dead_batches", (False,), "every row with an action is learned from")
    config.only("epochs_between_resets", (0,), "timed resets of the envs")


def _losses(config: Part, is_continuous: bool) -> None:
    config.only("ppo", (True,), "plain A2C loss")
    clip = config.copy("e_clip", "algo.clip", kinds.positive, 0.2, required=True)
    if config.read("clip_value", "algo.value_clip", kinds.flag, False, required=True):
        config.put({"algo.value_clip": clip})
    config.left_out("use_smooth_clamp", (False,), "the ratio is clipped sharply, and not by a sigmoid")
    # rl_games halves the squared error.
    config.put({"algo.value_coef": config.read("critic_coef", "algo.value_coef", kinds.weight, 1, required=True) / 2})
    config.copy("entropy_coef", "algo.entropy_coef", kinds.weight, 0.0, required=True)
    if config.read("truncate_grads", "algo.max_grad_norm", kinds.flag, False):
        config.copy("grad_norm", "algo.max_grad_norm", kinds.positive, 1.0, required=True)
    else:
        config.no_effect("grad_norm", "truncate_grads is off")
        config.put({"algo.max_grad_norm": None})
    if not is_continuous:
        config.no_effect("bounds_loss_coef bound_loss_type clip_actions", "the actions are discrete")
        return
    config.left_out("clip_actions", (True,), "where the env has bounds, actions are scaled and clipped to them")
    if config.copy("bounds_loss_coef", "algo.bounds_coef", kinds.weight, None):
        config.copy("bound_loss_type", "algo.bounds_start", kinds.one_of({"bound": 1.1, "regularisation": 0}), 1.1)
    else:
        config.no_effect("bound_loss_type", "that loss has no weight")


def _normalisers(config: Part) -> None:
    config.copy("normalize_advantage", "algo.normalize_advantages", kinds.flag, True, required=True)
    config.left_out("normalize_rms_advantage", (False,), "advantages are standardised by each batch's own statistics")
    config.details("adv_rms_momentum", "normalize_rms_advantage", is_on=config.peek("normalize_rms_advantage") is True)
    config.copy("normalize_value", "algo.normalize_values", kinds.flag, False)
    if config.read("normalize_reward", "algo.normalize_values", kinds.flag, False):
        config.approximated("normalize_reward", "the critic's targets are standardised, and not the rewards")
        config.put({"algo.normalize_values": True})
    is_on = config.copy("normalize_input", "algo.normalize_observations", kinds.flag, False, required=True)
    if is_on and _has_cnn(config):
        config.approximated("normalize_input", "images are divided by 255, and not standardised")


def _has_cnn(config: Part) -> bool:
    settings = config.ledger.settings
    return bool(settings.get("net.encoder.conv")) or settings.get("net.encoder.id") == "impala"


def learning_rate(config: Part, steps: int | None, *, is_continuous: bool = False) -> None:
    """`steps` is the length of the run, if it has one."""
    rate = config.copy("learning_rate", "algo.lr", kinds.positive, 3e-4, required=True)
    schedule = config.read("lr_schedule", "algo.lr", kinds.one_of(_SCHEDULES), None)
    least = config.read("min_lr", "algo.lr", kinds.weight, _LEAST_RATE)
    if schedule == "adaptive" and config.ledger.settings["algo.name"] == "ppo":
        target = config.read("kl_threshold lr_threshold", "algo.lr", kinds.positive, 0.008, required=True)
        limits = {
            "min": min(least, rate),
            "max": max(config.read("max_lr", "algo.lr", kinds.positive, _MOST_RATE), rate),
        }
        config.left_out("lr_multiplier", (1.5,), "the rate moves by a factor of 1.5")
        period = "epoch" if is_continuous else "update"
        config.put({"algo.lr": {"schedule": "adaptive", "start": rate, "kl": target, **limits, "per": period}})
        kind = config.read("schedule_type", "algo.lr", kinds.words("legacy", "per_minibatch", "standard"), "legacy")
        if kind != "standard" or not is_continuous:
            theirs = "minibatch" if is_continuous else "epoch"
            config.approximated("lr_schedule", f"the rate adapts after each {period}, and not after each {theirs}")
    else:
        config.no_effect("kl_threshold lr_threshold schedule_type max_lr lr_multiplier", "the rate is not adaptive")
        config.no_effect("" if schedule == "linear" and steps else "min_lr", "the rate does not fall to it")
        if schedule == "polynom_decay" and steps:
            config.put({"algo.lr": shared.linear(rate, rate / 1000, steps)})
        elif schedule == "linear" and steps:
            config.put({"algo.lr": shared.linear(rate, least, steps)})
        elif schedule == "polynom_decay":
            config.approximated("lr_schedule", "with no max_epochs the rate stays as it is")
        elif schedule:
            config.no_effect("lr_schedule", "rl_games has nothing here to move the rate by")
    config.only("decay_power", (1,), "polynomial schedule", unless="algo.lr")
    if schedule != "linear" or not steps:
        config.no_effect("schedule_entropy", "it acts only with a linear schedule")
    elif config.read("schedule_entropy", "algo.entropy_coef", kinds.flag, False):
        start = config.ledger.settings.get("algo.entropy_coef", 0.0)
        config.put({"algo.entropy_coef": shared.linear(start, _LEAST_ENTROPY_WEIGHT, steps)})


def _central_value(config: Part) -> None:
    if kinds.is_null(config.peek("central_value_config")):
        config.no_effect("central_value_config use_experimental_cv", "there is no central critic")
        return
    config.put({"net.shared": False, "net.shared_encoder": False})
    config.left_out("use_experimental_cv", (False,), "the actor's network has no critic besides the central one")
    config.approximated(
        "central_value_config",
        "the critic has a trunk of its own, but the actor's layers, rate and minibatches. It sees the env's state "
        "only with net.central_critic=true (several agents) or net.critic_only=[KEY] (one)",
    )


def _novelty(rnd: Part) -> None:
    rnd.copy("adv_coef", "algo.rnd.scale", kinds.weight, 1.0)
    rnd.copy("gamma", "algo.rnd.gamma", kinds.fraction, 0.99, required=True)
    rnd.copy("lr", "algo.rnd.lr", kinds.weight, 3e-4, required=True)
    rnd.copy("mini_epochs", "algo.rnd.epochs", kinds.count, 1, required=True)
    rnd.left_out("minibatch_size", (rnd.ledger.settings["algo.minibatch"],), "the predictor has PPO's minibatch")
    rnd.left_out("exp_percent", (1,), "the predictor learns from every row")
    rnd.approximated(
        "scale_value",
        "adv_coef alone weighs the bonus, which is divided by the running deviation of its return and not by its own",
    )
    rnd.left_out("episodic", (False,), "the bonus's return runs on across episodes, as in rl_games' last version of it")
    rnd.left_out("episode_length", (), "the bonus's return is not cut into pieces")

    both = rnd.part("network")
    both.read("name", "algo.rnd", kinds.words("rnd_curiosity"), None)
    mlp, cnn = both.part("mlp"), both.part("cnn")
    activation = mlp.read("activation", "algo.rnd.target.activation", layers.ACTIVATION, "relu")
    for section in filter(None, (mlp, cnn)):
        section.left_out("initializer", (), "the first weights are orthogonal")
        layers.no_regulariser(section)
    cnn.read("type", "algo.rnd", kinds.words("conv2d"), None)
    for name, role in (("rnd", "target"), ("net", "predictor")):
        key, stack = f"algo.rnd.{role}", mlp.part(name)
        *hidden, outputs = stack.read("units", f"{key}.hidden", kinds.widths, [64], required=True) or [64]
        if rnd.ledger.settings.setdefault("algo.rnd.outputs", outputs) != outputs:
            stack.refuse("units", "its last width differs from the fixed network's", unless="algo.rnd.outputs")
        rnd.put({f"{key}.hidden": hidden, f"{key}.activation": activation})
        if cnn:
            convolutions = layers.convolutions(cnn.part(name), rnd.ledger.settings.get("env.atari.size"))
            rnd.put({f"{key}.encoder.conv": convolutions or None, f"{key}.encoder.hidden": []})
            cnn.copy("activation", f"{key}.encoder.activation", layers.ACTIVATION, "relu")
