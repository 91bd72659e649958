"""Stable-Baselines3's PPO, DQN and SAC, and sb3-contrib's recurrent PPO."""

import re
from typing import Any

from rollick.workflows.convert import kinds, shared
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.zoo import policy


def _scheduled(value: Any) -> float | dict[str, Any]:
    if isinstance(value, str) and value.startswith("lin_"):
        return shared.linear(kinds.weight(value.removeprefix("lin_")), 0.0)
    return kinds.weight(value)


def convert_ppo(entry: Part, rollout: int = 2048, minibatch: int = 64) -> Part:
    entry.copy("n_steps", "algo.rollout", kinds.count, rollout)
    entry.copy("batch_size", "algo.minibatch", kinds.count, minibatch)
    entry.copy("n_epochs", "algo.epochs", kinds.count, 10)
    entry.copy("learning_rate", "algo.lr", _scheduled, 3e-4)
    entry.copy("gae_lambda", "algo.gae_lambda", kinds.fraction, 0.95)
    entry.copy("clip_range", "algo.clip", _scheduled, 0.2)
    entry.copy("ent_coef", "algo.entropy_coef", kinds.weight, 0.0)
    entry.copy("vf_coef", "algo.value_coef", kinds.weight, 0.5)
    entry.copy("max_grad_norm", "algo.max_grad_norm", kinds.positive, 0.5)
    entry.copy("target_kl", "algo.target_kl", kinds.positive, None)
    entry.copy("normalize_advantage", "algo.normalize_advantages", kinds.flag, True)
    if limit := entry.read("clip_range_vf", "algo.value_clip", _scheduled, None):
        entry.put({"algo.value_clip": limit["start"] or None if isinstance(limit, dict) else limit})
        entry.approximated(
            "clip_range_vf", "the range is constant, and the loss is the larger of the clipped and the plain"
        )
    options = policy.convert(entry, [64, 64], "tanh")
    options.copy("share_features_extractor", "net.shared_encoder", kinds.flag, None)
    policy.noise(entry, options)
    return options


def convert_recurrent_ppo(entry: Part) -> Part:
    options, settings = convert_ppo(entry, rollout=128, minibatch=128), entry.ledger.settings
    entry.put(
        {"net.recurrent": "lstm", "algo.sequence_length": min(settings["algo.rollout"], settings["algo.minibatch"])}
    )
    options.copy("lstm_hidden_size", "net.recurrent_size", kinds.count, 256)
    options.left_out("n_lstm_layers", (1,), "there is one recurrent layer")
    options.left_out("shared_lstm", (False,), "the critic has an LSTM of its own")
    options.left_out("enable_critic_lstm", (True,), "the critic has an LSTM of its own")
    return options


def _frequency(value: Any) -> tuple[int, bool]:
    """A count, and whether it is of episodes."""
    if isinstance(value, list) and len(value) == 2:
        return kinds.count(value[0]), kinds.words("step", "episode")(value[1]) == "episode"
    return kinds.count(value), False


def _from_replay(entry: Part, *, rate: float, minibatch: int, frequency: int) -> tuple[int, int]:
    """Returns the env steps and the gradient steps of one round."""
    entry.copy("learning_rate", "algo.lr", _scheduled, rate)
    entry.copy("batch_size", "algo.minibatch", kinds.count, minibatch)
    entry.copy("buffer_size", "algo.replay.size", kinds.count, 1_000_000)
    entry.copy("learning_starts", "algo.warmup", kinds.whole, 100)
    entry.copy("n_steps", "algo.n_step", kinds.count, 1)
    rollout, in_episodes = entry.read("train_freq", "algo.rollout", _frequency, (frequency, False))
    updates = entry.read("gradient_steps", "algo.updates_per_step", kinds.count_or_unset, 1)
    if in_episodes:
        limits = (own["kwargs"].get("max_episode_steps") for own in entry.ledger.settings.get("env.wrappers", ()))
        length = next((limit for limit in limits if type(limit) is int and 0 < limit < 2**31), 1000)
        entry.approximated("train_freq", f"an episode is taken to last {length:,} steps")
        rollout *= length
    steps = rollout * entry.ledger.settings["env.count"]
    entry.put({"algo.rollout": rollout, "algo.updates_per_step": (updates or steps) / steps})
    entry.no_effect("optimize_memory_usage", shared.BOOKKEEPING)
    entry.only("replay_buffer_class", ("ReplayBuffer", "DictReplayBuffer"), "such replay")
    if entry.peek("replay_buffer_class") in (None, "ReplayBuffer", "DictReplayBuffer"):
        options = entry.part("replay_buffer_kwargs")
        options.left_out("handle_timeout_termination", (True,), "a time limit is not taken for the end of the return")
    else:
        entry.no_effect("replay_buffer_kwargs", "it belongs to replay_buffer_class")
    return steps, updates or steps


def convert_dqn(entry: Part) -> Part:
    steps, updates = _from_replay(entry, rate=1e-4, minibatch=32, frequency=4)
    entry.copy("max_grad_norm", "algo.max_grad_norm", kinds.positive, 10.0)
    entry.put({"algo.double": False, "algo.dueling": False, "algo.huber": 1.0})
    # The target moves while steps are collected. However often it does so in a round, the learner sees it once.
    envs = entry.ledger.settings["env.count"]
    period = max(entry.read("target_update_interval", "algo.target_every", kinds.count, 10_000) // envs, 1) * envs
    tau = entry.read("tau", "algo.tau", kinds.share, 1.0)
    entry.put({"algo.tau": tau if period >= steps else max(1 - (1 - tau) ** (steps / period), tau)})
    entry.put({"algo.target_every": max(round(period * updates / steps), updates)})
    first = entry.read("exploration_initial_eps", "algo.epsilon", kinds.fraction, 1.0)
    last = entry.read("exploration_final_eps", "algo.epsilon", kinds.fraction, 0.05)
    share = entry.read("exploration_fraction", "algo.epsilon", kinds.fraction, 0.1)
    entry.put({"algo.epsilon": shared.linear(first, last) | {"fraction": share} if share else last})
    return policy.convert(entry, [64, 64], "relu")


def _temperature(value: Any) -> tuple[float, bool]:
    """The first one, and whether it is tuned."""
    if isinstance(value, str) and (found := re.fullmatch(r"auto(?:_(.+))?", value)):
        return kinds.positive(found[1] or 1.0), True
    return kinds.positive(value), False


def convert_sac(entry: Part) -> Part:
    _, updates = _from_replay(entry, rate=3e-4, minibatch=256, frequency=1)
    entry.copy("tau", "algo.tau", kinds.share, 0.005)
    # The count starts anew in each round, whose first gradient step always moves the target.
    entry.put(
        {"algo.target_every": min(entry.read("target_update_interval", "algo.target_every", kinds.count, 1), updates)}
    )
    temperature, is_tuned = entry.read("ent_coef", "algo.temperature", _temperature, (1.0, True))
    entry.put({"algo.temperature": temperature} | ({} if is_tuned else {"algo.temperature_lr": 0}))
    entry.copy("target_entropy", "algo.target_entropy", lambda own: None if own == "auto" else kinds.number(own), None)
    for name in ("action_noise", "noise_type", "noise_std"):
        entry.only(name, (), "added noise on SAC's actions")
    options = policy.convert(entry, [256, 256], "relu")
    options.only("n_critics", (2,), "SAC with another number of critics")
    options.left_out("share_features_extractor", (False,), "the actor has an encoder of its own")
    policy.noise(entry, options)
    return options
