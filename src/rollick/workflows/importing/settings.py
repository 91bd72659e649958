"""Tells which algorithm saved a model, refuses what cannot be carried over, and converts its hyperparameters."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base import yaml_text
from rollick.base.errors import InputError
from rollick.config.sources import ConfigSource
from rollick.policies.moments import CLIP
from rollick.workflows.convert import envs
from rollick.workflows.convert.conversion import Conversion, convert_document
from rollick.workflows.convert.zoo.algorithms import ACTIVATIONS
from rollick.workflows.importing import pickles
from rollick.workflows.importing.archive import Model, Normalizer
from rollick.workflows.importing.observations import Match

_ALGORITHMS = {
    "stable_baselines3.common.policies": "ppo",
    "sb3_contrib.common.maskable.policies": "maskable_ppo",
    "sb3_contrib.common.recurrent.policies": "ppo_lstm",
    "stable_baselines3.dqn.policies": "dqn",
    "sb3_contrib.qrdqn.policies": "qrdqn",
    "stable_baselines3.sac.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
}
ON_POLICY = ("ppo", "maskable_ppo", "ppo_lstm", "a2c")
_EXTRACTORS = r"stable_baselines3\.common\.torch_layers\.(FlattenExtractor|NatureCNN|CombinedExtractor)"
_NUMBERS = (
    "n_envs gamma n_steps batch_size n_epochs gae_lambda ent_coef vf_coef max_grad_norm target_kl normalize_advantage "
    "buffer_size tau gradient_steps target_update_interval target_entropy policy_delay target_policy_noise "
    "target_noise_clip"
)
_MOST_LEARNING_RATE = 0.02
"""A larger number in a schedule is a factor or a share of the run."""
_LEAST_BUDGET = 100_000
_LEAST_WARMUP = 2000
"""The replay buffer starts empty, and many updates on a few transitions would undo what the critics know."""
_TD3_LEARNING_RATE = 1e-3
_MOST_ACTOR_RATE = 1e-4
"""The new buffer has few poor actions, so the critics come to overrate those. A fast deterministic actor follows."""


def algorithm_of(model: Model) -> str:
    policy = pickles.name_of(model.get("policy_class"))
    name = _ALGORITHMS.get(policy.rpartition(".")[0])
    if name is None:
        raise InputError(
            f"The policy class {policy[:100]} cannot be imported. Those of PPO, A2C, DQN, SAC, TD3, DDPG, MaskablePPO, "
            "RecurrentPPO and QR-DQN can, unless you have subclassed them."
        )
    extractor = pickles.name_of(model.options.get("features_extractor_class"))
    if extractor and not re.fullmatch(_EXTRACTORS, extractor):
        raise InputError(
            f"The features_extractor_class {extractor[:100]} is your own code, so the model cannot be imported. "
            "To train such a network anew, name the class as net.encoder."
        )
    if model.options.get("squash_output") and name in ON_POLICY:
        raise InputError("squash_output cannot be imported: Rollick's PPO clips its actions.")
    if "cg_damping" in model:
        raise InputError("A model of TRPO cannot be imported, since Rollick could not train it on as it was trained.")
    return "a2c" if name == "ppo" and "n_epochs" not in model else name


def activation_of(model: Model, algorithm: str) -> str:
    if "activation_fn" not in model.options:
        return "tanh" if algorithm in ON_POLICY else "relu"
    module, _, name = pickles.name_of(model.options["activation_fn"]).rpartition(".")
    if not module.startswith("torch.nn.") or name not in ACTIVATIONS:
        raise InputError(f"The activation_fn {name[:60]} cannot be imported. These can: {', '.join(ACTIVATIONS)}.")
    return ACTIVATIONS[name]


def other_actions(model: Model, algorithm: str, normalizer: Normalizer | None, matches: list[Match]) -> list[str]:
    """Each reason why the imported policy would not always act as the model did."""
    reasons = []
    if algorithm == "sac" and "actor.mu.0.weight" in model.tensors:
        reasons.append("use_sde: SAC then clips its mean action at clip_mean, which Rollick does not")
    if normalizer is None:
        if _saw_normalised_observations(model, algorithm):
            reasons.append("The model was trained under VecNormalize. Give the file of its save() as --normalizer")
        return reasons
    if normalizer.observations.keys() - {match.key for match in matches}:
        raise InputError("The normalizer is for other observations than the model's.")
    if algorithm in ON_POLICY and model.get("_last_obs") is not None and model.get("_last_original_obs") is None:
        reasons.append("The model was last trained without VecNormalize. Leave --normalizer out")
    if normalizer.observations and normalizer.clip != CLIP:
        reasons.append(f"clip_obs is {normalizer.clip:g}, but Rollick clips normalised observations at {CLIP:g}")
    for match in matches if normalizer.observations else ():
        space = match.part.space
        is_wide = (
            isinstance(space, gym.Box) and not match.part.is_image and np.abs([space.low, space.high]).max() > CLIP
        )
        if is_wide and match.key not in normalizer.observations:
            reasons.append(f"norm_obs_keys leaves out {match.key}, which Rollick would clip at {CLIP:g} too")
    return reasons


def _saw_normalised_observations(model: Model, algorithm: str) -> bool:
    """An off-policy model keeps original observations in any case, so only a last one that cannot be raw tells."""
    latest = model.get("_last_obs")
    original = model.get("_last_original_obs")
    if algorithm in ON_POLICY or latest is None or original is None:
        return algorithm in ON_POLICY and original is not None
    space = model.observation_space
    if isinstance(space, gym.Dict):
        parts = [(part, pickles.mapping(latest)[key], pickles.mapping(original)[key]) for key, part in space.items()]
    else:
        parts = [(space, latest, original)]

    def fits(box: Any, stored: Any) -> bool:
        """VecNormalize gives float32, where MuJoCo's envs give float64."""
        values = pickles.array(stored)
        is_alike = values.dtype == box.dtype and values.shape[1:] == box.shape
        return is_alike and bool(((box.low <= values) & (values <= box.high)).all())

    return any(isinstance(box, gym.Box) and fits(box, raw) and not fits(box, last) for box, last, raw in parts)


def other_frame_skip(env_id: str, config: dict[str, Any], given: ConfigSource) -> list[str]:
    """As `other_actions`. An env such as ALE/Pong-v5 skips frames itself, and AtariWrapper skips four of those."""
    skip = given.section("env", "kwargs").get("frameskip", envs.own_frame_skip(env_id))
    if not config["env"].get("atari") or skip == 1 or given.get("env", "atari", "frame_skip"):
        return []
    return [
        f"{env_id} skips frames itself, so under AtariWrapper a step was four times as long as here. Set "
        "env.atari.frame_skip to 4 if it was made with frameskip=1, or else to 16, which is close to what it had"
    ]


def _schedule(model: Model, name: str, notes: list[str]) -> float | None:
    """A schedule is code, and is not run. Most hold just one number between 0 and 1, which they start from."""
    value = model.get(name)
    if not isinstance(value, pickles.Stored):
        return value  # type: ignore[no-any-return]
    if pickles.name_of(value).endswith("FloatSchedule"):
        value = pickles.mapping(value)["value_schedule"]
    if pickles.name_of(value).endswith("ConstantSchedule"):
        return float(pickles.array(pickles.mapping(value)["val"]))
    limit = _MOST_LEARNING_RATE if name == "learning_rate" else 1
    numbers = [number for number in model.numbers_in(name) if 0 < number < limit]
    instead = f"the constant {numbers[0]:g}" if len(numbers) == 1 else "Stable-Baselines3's default"
    notes.append(f"approximated: {name}: it is a function, so further training has {instead}")
    return numbers[0] if len(numbers) == 1 else None


def _off_policy_entry(model: Model, algorithm: str) -> dict[str, Any]:
    """Exploration goes on from where it had come to."""
    count, unit = model.get("train_freq").args
    entry: dict[str, Any] = {"train_freq": [count, unit.args[-1].lower()]}  # an enum, by its value or name
    entry["learning_starts"] = max(model.get("learning_starts"), _LEAST_WARMUP)
    if pickles.name_of(model.get("replay_buffer_class")).endswith("HerReplayBuffer"):
        options = pickles.mapping(model.get("replay_buffer_kwargs"))
        plain = {key: value for key, value in options.items() if isinstance(value, int | str)}
        entry |= {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": plain}
    if algorithm in ("dqn", "qrdqn"):
        epsilon = float(pickles.array(model.get("exploration_rate"))) or model.get("exploration_final_eps")
        entry |= {"exploration_fraction": 0, "exploration_final_eps": epsilon}
    elif algorithm == "sac" and "log_ent_coef" in model.variables:
        entry["ent_coef"] = f"auto_{np.exp(model.variables['log_ent_coef'].item()):.6g}"
    elif algorithm == "td3" and (noise := model.get("action_noise")):
        noise = pickles.mapping(noise).get("_base_noise", noise)  # with several envs
        if "_sigma" in pickles.mapping(noise):
            entry["noise_type"] = "ornstein-uhlenbeck" if "_theta" in pickles.mapping(noise) else "normal"
            entry["noise_std"] = float(pickles.array(pickles.mapping(noise)["_sigma"]).mean())
    return entry


def convert_settings(
    model: Model, algorithm: str, normalizer: Normalizer | None, given: ConfigSource
) -> tuple[Conversion, list[str]]:
    """As an entry of the RL Zoo with these values would be, apart from the network. It also returns its notes."""
    notes: list[str] = []
    entry = {name: model.get(name) for name in _NUMBERS.split()}
    entry = {
        name: pickles.array(value).item() if isinstance(value, pickles.Stored) else value
        for name, value in entry.items()
    }
    entry |= {name: _schedule(model, name, notes) for name in ("learning_rate", "clip_range", "clip_range_vf")}
    entry |= {"policy": "MlpPolicy", "n_timesteps": max(model.get("_total_timesteps") or 0, _LEAST_BUDGET)}
    if algorithm not in ON_POLICY:
        entry |= _off_policy_entry(model, algorithm)
    entry["policy_kwargs"] = {key: model.options[key] for key in ("n_critics", "n_quantiles") if key in model.options}
    if normalizer:
        entry["normalize"] = {"norm_obs": bool(normalizer.observations), "norm_reward": bool(normalizer.returns)}
    shape = model.observation_space.shape
    if envs.is_atari(str(given.get("env", "id"))) and shape and len(shape) == 3 and shape[1] == shape[2]:
        entry |= {"env_wrapper": [{"atari_wrappers.AtariWrapper": {"screen_size": shape[1]}}], "frame_stack": shape[0]}
    if normalizer is None and algorithm not in ON_POLICY and not (shape and len(shape) == 3):
        notes.append("check: if it was trained under VecNormalize, which its file need not show, add --normalizer")
    if model.get("use_sde"):
        notes.append("approximated: use_sde: the noise is plain Gaussian, with a standard deviation of 0.37")
    document = yaml_text.Document({name: value for name, value in entry.items() if value is not None})
    named = given.updated({"algo": {"name": "ppo" if algorithm == "maskable_ppo" else algorithm}})
    if algorithm != "maskable_ppo" and given.get("env", "action_mask") is None:  # it has never been kept to a mask
        named = named.updated({"env": {"action_mask": False}})
    rate = entry["learning_rate"] or _TD3_LEARNING_RATE
    if algorithm == "td3" and rate > _MOST_ACTOR_RATE and given.get("algo", "lr") is None:
        critic_rate = given.get("algo", "critic_lr") or rate
        named = named.updated({"algo": {"lr": _MOST_ACTOR_RATE, "critic_lr": critic_rate}})
        notes.append(f"approximated: learning_rate: the actor trains on at {_MOST_ACTOR_RATE:g}")
    conversion = convert_document(document, "the model", "zoo", named, lenient=True)
    return conversion, notes + conversion.approximated + conversion.dropped
