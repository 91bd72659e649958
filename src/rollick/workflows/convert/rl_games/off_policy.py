"""rl_games' SAC, and the DQN of its TensorFlow versions."""

import functools

from rollick.workflows.convert import parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rl_games import envs, network, ppo


def convert_sac(params: Reader, config: Reader) -> None:
    actors = envs.count(config, 1, "which is rl_games' default", required=False)
    rollout = config.copy("num_steps_per_episode", "algo.rollout", parse.count, 1)
    config.copy("batch_size", "algo.minibatch", parse.count, 256, required=True)
    config.copy("replay_buffer_size", "algo.replay.size", parse.count, 1_000_000, required=True)
    config.copy("actor_lr", "algo.lr", parse.nonnegative, 3e-4, required=True)
    config.copy("critic_lr", "algo.critic_lr", parse.nonnegative, 3e-4, required=True)
    config.copy("init_alpha", "algo.temperature", parse.positive, 1.0, required=True)
    if config.read("learnable_temperature", "algo.temperature_lr", parse.flag, True, required=True):
        config.copy("alpha_lr", "algo.temperature_lr", parse.nonnegative, 3e-4, required=True)
    else:
        config.no_effect("alpha_lr", "the temperature is fixed")
        config.put({"algo.temperature_lr": 0})
    config.copy("n_step", "algo.n_step", parse.count, None)
    config.left_out("max_env_steps", (), "the env itself says whether an episode ran out of time")
    config.no_effect("save_replay_buffer", shared.BOOKKEEPING)
    config.copy("critic_tau", "algo.tau", parse.positive_fraction, 0.005)
    config.copy("normalize_input", "algo.normalize_observations", parse.flag, False)
    config.unsupported("target_entropy_coef", (1,), "target entropy per action dimension", unless="algo.target_entropy")
    config.unsupported("actor_betas critic_betas alphas_betas", ([0.9, 0.999],), "setting for Adam's betas")
    config.left_out("value_bootstrap", (True,), "returns are bootstrapped at a time limit")

    per_step = config.read("num_updates_per_step", "algo.updates_per_step", parse.positive, 1) / actors
    config.copy("utd_ratio", "algo.updates_per_step", parse.positive, per_step)
    config.put({"algo.target_every": 1})
    epoch = actors * rollout
    warmup = config.read("num_warmup_steps num_seed_steps", "algo.warmup", parse.whole, 1000) * epoch
    config.copy("num_warmup_frames", "algo.warmup", parse.whole, warmup)
    _limits(config, epoch)

    config.copy("policy_frequency", "algo.policy_delay", parse.count, 2)
    if limit := config.read("critic_grad_clip", "algo.max_grad_norm", parse.nonnegative, 5.0):
        config.approximated("critic_grad_clip", f"the actor's gradient is clipped to {limit:g} too")
        config.put({"algo.max_grad_norm": limit})

    if net := network.built_in(params):
        network.actor_gain(net, network.body(net))
        net.no_effect("space", "the action space comes from the env")
        net.unsupported("separate", (True,), "SAC with a shared trunk")
        net.left_out("log_std_bounds", (), "the log std is clipped to [-20, 2], and not squashed into these bounds")


def _limits(config: Reader, epoch: int) -> int | None:
    """Converts limits from epochs of `epoch` steps to steps. Returns the length of the run."""
    epochs = config.read("max_epochs", "stop.steps", parse.count_or_unset, None)
    frames = config.read("max_frames", "stop.steps", parse.count_or_unset, None)
    if steps := min(filter(None, (epochs and epochs * epoch, frames)), default=None):
        config.put({"stop.steps": steps})
    if period := config.read("save_frequency", "checkpoint.every_steps", parse.whole, 0):
        config.put({"checkpoint.every_steps": period * epoch})
    return steps


def convert_dqn(params: Reader, config: Reader) -> None:
    need = functools.partial(config.read, required=True)
    rollout = config.copy("steps_per_epoch", "algo.rollout", parse.count, 4, required=True)
    config.put({"env.count": 1, "algo.updates_per_step": 1 / rollout, "algo.max_grad_norm": None, "algo.huber": 1})
    config.copy("batch_size", "algo.minibatch", parse.count, 32, required=True)
    config.copy("steps_num horizon_length", "algo.n_step", parse.count, 1, required=True)
    config.copy("is_double", "algo.double", parse.flag, True, required=True)
    config.copy("replay_buffer_size", "algo.replay.size", parse.count, 100_000, required=True)
    warmup = config.copy("num_steps_fill_buffer", "algo.warmup", parse.whole, 1000, required=True)
    # Despite its name, this counts env steps.
    period = need("num_epochs_to_copy", "algo.target_every", parse.count, 400)
    config.put({"algo.target_every": max(round(period / rollout), 1)})
    first, last = (need(name, "algo.epsilon", parse.fraction, 0.1) for name in ("epsilon", "min_epsilon"))
    decay = need("epsilon_decay_frames", "algo.epsilon", parse.count, 100_000)
    config.put({"algo.epsilon": shared.ramp(first, last, warmup, decay)})

    kind = parse.one_of({"normal": False, "prioritized": True})
    if config.copy("replay_buffer_type", "algo.replay.prioritized", kind, False):
        config.copy("priority_alpha", "algo.replay.alpha", parse.fraction, 0.6, required=True)
        first, last = (need(name, "algo.replay.beta", parse.fraction, 1) for name in ("priority_beta", "max_beta"))
        decay = need("beta_decay_frames", "algo.replay.beta", parse.count, 100_000)
        config.put({"algo.replay.beta": shared.ramp(first, last, warmup, decay)})
    else:
        config.no_effect("priority_alpha priority_beta max_beta beta_decay_frames", "replay is uniform")
    shared.atoms(config, "atoms_num")
    config.no_effect("lives_reward", "scores are those of whole games")
    ppo.learning_rate(config, _limits(config, rollout))

    if net := network.built_in(params):
        network.body(net)
        net.copy("dueling", "algo.dueling", parse.flag, False)
        net.no_effect("atoms", "atoms_num says the same")
        net.unsupported("noisy", (False,), "noisy layers; DQN is epsilon-greedy", unless="algo.epsilon")
        if net.settings["algo.dueling"] and len(net.settings["net.hidden"]) > 1:
            net.approximated("dueling", "the two streams split before the first dense layer, and not before the last")
