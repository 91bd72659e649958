"""rl_games' SAC, and the DQN of its TensorFlow versions."""

from rollick.workflows.convert import kinds, shared
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.rl_games import envs, network, ppo


def convert_sac(params: Part, config: Part) -> None:
    actors = envs.count(config, 1, "which is rl_games' default", required=False)
    rollout = config.copy("num_steps_per_episode", "algo.rollout", kinds.count, 1)
    config.copy("batch_size", "algo.minibatch", kinds.count, 256, required=True)
    config.copy("replay_buffer_size", "algo.replay.size", kinds.count, 1_000_000, required=True)
    config.copy("actor_lr", "algo.lr", kinds.weight, 3e-4, required=True)
    config.copy("critic_lr", "algo.critic_lr", kinds.weight, 3e-4, required=True)
    config.copy("init_alpha", "algo.temperature", kinds.positive, 1.0, required=True)
    if config.read("learnable_temperature", "algo.temperature_lr", kinds.flag, True, required=True):
        config.copy("alpha_lr", "algo.temperature_lr", kinds.weight, 3e-4, required=True)
    else:
        config.no_effect("alpha_lr", "the temperature is fixed")
        config.put({"algo.temperature_lr": 0})
    config.copy("n_step", "algo.n_step", kinds.count, None)
    config.left_out("max_env_steps", (), "the env itself says whether an episode ran out of time")
    config.no_effect("save_replay_buffer", shared.BOOKKEEPING)
    config.copy("critic_tau", "algo.tau", kinds.share, 0.005)
    config.copy("normalize_input", "algo.normalize_observations", kinds.flag, False)
    config.only("target_entropy_coef", (1,), "target as a share of the action's size", unless="algo.target_entropy")
    for name in ("actor_betas", "critic_betas", "alphas_betas"):
        config.only(name, ([0.9, 0.999],), "other decay rates for Adam")
    config.left_out("value_bootstrap", (True,), "a time limit is not taken for the end of the return")

    per_step = config.read("num_updates_per_step", "algo.updates_per_step", kinds.positive, 1) / actors
    config.copy("utd_ratio", "algo.updates_per_step", kinds.positive, per_step)
    config.put({"algo.target_every": 1})
    epoch = actors * rollout
    warmup = config.read("num_warmup_steps num_seed_steps", "algo.warmup", kinds.whole, 1000) * epoch
    config.copy("num_warmup_frames", "algo.warmup", kinds.whole, warmup)
    _limits(config, epoch)

    is_recent = config.find("policy_frequency critic_grad_clip num_warmup_frames num_updates_per_step utd_ratio n_step")
    if config.read("policy_frequency", "algo.updates_per_step", kinds.count, 2 if is_recent else 1) > 1:
        config.approximated("policy_frequency", "the actor learns at every gradient step, as the critics do")
    if limit := config.read("critic_grad_clip", "algo.max_grad_norm", kinds.weight, 5.0 if is_recent else 0):
        config.approximated("critic_grad_clip", f"the actor's gradient is clipped to {limit:g} too")
        config.put({"algo.max_grad_norm": limit})

    if own := network.built_in(params):
        network.actor_gain(own, network.body(own))
        own.no_effect("space", "the actions' space comes from the env")
        own.only("separate", (True,), "SAC with a shared trunk")
        own.left_out(
            "log_std_bounds", (), "the log deviation is clipped to [-20, 2], and not squashed into these bounds"
        )


def _limits(config: Part, epoch: int) -> int | None:
    """Counts in steps what rl_games counts in epochs of so many. Returns the length of the run."""
    epochs = config.read("max_epochs", "stop.steps", kinds.count_or_unset, None)
    frames = config.read("max_frames", "stop.steps", kinds.count_or_unset, None)
    if steps := min(filter(None, (epochs and epochs * epoch, frames)), default=None):
        config.put({"stop.steps": steps})
    if period := config.read("save_frequency", "checkpoint.every_steps", kinds.whole, 0):
        config.put({"checkpoint.every_steps": period * epoch})
    return steps


def convert_dqn(params: Part, config: Part) -> None:
    def need(name: str, to: str, kind: kinds.Kind[float], fallback: float) -> float:
        return config.read(name, to, kind, fallback, required=True)

    rollout = config.copy("steps_per_epoch", "algo.rollout", kinds.count, 4, required=True)
    config.put({"env.count": 1, "algo.updates_per_step": 1 / rollout, "algo.max_grad_norm": None, "algo.huber": 1})
    config.copy("batch_size", "algo.minibatch", kinds.count, 32, required=True)
    config.copy("steps_num horizon_length", "algo.n_step", kinds.count, 1, required=True)
    config.copy("is_double", "algo.double", kinds.flag, True, required=True)
    config.copy("replay_buffer_size", "algo.replay.size", kinds.count, 100_000, required=True)
    warmup = config.copy("num_steps_fill_buffer", "algo.warmup", kinds.whole, 1000, required=True)
    # Despite its name, this counts env steps.
    config.put(
        {
            "algo.target_every": max(
                round(need("num_epochs_to_copy", "algo.target_every", kinds.count, 400) / rollout), 1
            )
        }
    )
    first, last = (need(name, "algo.epsilon", kinds.fraction, 0.1) for name in ("epsilon", "min_epsilon"))
    decay = need("epsilon_decay_frames", "algo.epsilon", kinds.count, 100_000)
    config.put({"algo.epsilon": shared.linear(first, last, warmup + decay)})
    if warmup and first != last:
        config.approximated("epsilon_decay_frames", "epsilon falls during the warm-up too, and ends at the same step")

    kind = kinds.one_of({"normal": False, "prioritized": True})
    if config.copy("replay_buffer_type", "algo.replay.prioritized", kind, False):
        config.copy("priority_alpha", "algo.replay.alpha", kinds.fraction, 0.6, required=True)
        first, last = (need(name, "algo.replay.beta", kinds.fraction, 1) for name in ("priority_beta", "max_beta"))
        length = warmup + need("beta_decay_frames", "algo.replay.beta", kinds.count, 100_000)
        config.put({"algo.replay.beta": shared.linear(first, last, length)})
    else:
        config.no_effect("priority_alpha priority_beta max_beta beta_decay_frames", "replay is uniform")
    if (atoms := config.copy("atoms_num", "algo.quantiles", kinds.count, 1)) > 1:
        config.approximated("atoms_num", f"{atoms} quantiles are learned (QR-DQN), and not the chances of atoms (C51)")
    config.details("v_min v_max", "C51", is_on=atoms > 1)
    config.no_effect("lives_reward", "scores are those of whole games")
    steps = _limits(config, rollout)
    ppo.learning_rate(config, steps)

    if own := network.built_in(params):
        network.body(own)
        own.copy("dueling", "algo.dueling", kinds.flag, False)
        own.no_effect("atoms", "atoms_num says the same")
        own.only("noisy", (False,), "noisy layers; it explores by epsilon", unless="algo.epsilon")
        if own.ledger.settings["algo.dueling"] and len(own.ledger.settings["net.hidden"]) > 1:
            own.approximated("dueling", "the two streams part before the first dense layer, and not before the last")
