"""What a tensor env decides for the learner: its device, what its actor may see, and where its data lies."""

import dataclasses
import re

from rollick.algos.learner import Setup
from rollick.algos.policy_mapping import PolicySpec
from rollick.config.run import Config
from rollick.data import nesting
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Spaces
from rollick.networks.config import EncoderConfig, NetConfig
from rollick.networks.encoders import cnn_for_floats, key_of

_ON_DEVICE = ("ppo", "sac", "simba", "td3", "dqn")
_WITHOUT_A_CRITIC_OF_ITS_OWN = ("dqn", "apex", "pqn")
_CAMERA = re.compile("camera|image|rgb|depth|pixel|vision", re.IGNORECASE)
_PRIVILEGED = re.compile("critic|privileged|teacher", re.IGNORECASE)


def fitted_to(setup: Setup, env_device: str, config: Config, spec: PolicySpec, *, reports_episodes: bool) -> Setup:
    """`reports_episodes` is whether a callback wants each episode, with its info."""
    kind = env_device.partition(":")[0]
    follows_env = config.device in ("auto", kind, env_device) and kind in ("cpu", "cuda")
    is_on_torch = kind == "cuda" or setup.net.backend == "torch"
    on_device = follows_env and is_on_torch and not needs_the_host(config, spec, reports_episodes=reports_episodes)
    net = _with_cnns(_with_groups(setup.net, setup.spaces, setup.algo.name), setup.spaces)
    return dataclasses.replace(setup, net=net, device=env_device if follows_env else config.device, on_device=on_device)


def needs_the_host(config: Config, spec: PolicySpec, *, reports_episodes: bool) -> str | None:
    """The feature for which each step must be copied to the host, if there is one."""
    algorithm, algo, net = spec.recipe
    replay = getattr(algo, "replay", None)
    features = {
        f"algo={algo.name}": algo.name not in _ON_DEVICE or not algorithm.__module__.startswith("rollick."),
        "net.recurrent": net.recurrent != "none",
        "net.preprocessor": net.preprocessor,
        "algo.rnd": getattr(algo, "rnd", None),
        "algo.replay.prioritized": replay and replay.prioritized,
        "env.frame_stack": config.env and config.env.frame_stack > 1,
        "action masks": spec.spaces.observations.has_mask,
        "data": config.data,
        "learner.url": config.learner.url,
        "on_episode_end": reports_episodes,
    }
    return next((name for name, is_used in features.items() if is_used), None)


def _privileged_groups(spaces: Spaces) -> list[str]:
    """The groups of the observation beside the actor's and its cameras, if the env names one for the actor."""
    groups = [key for key, _ in nesting.children(spaces.observation) or () if key != MASK_KEY]
    # ManiSkill's "state" stands beside its images, which the actor needs too.
    names = ("policy", "actor", "state") if "privileged_state" in groups else ("policy", "actor")
    others = [str(key) for key in groups if key not in names] if set(groups) & set(names) else []
    return [key for key in others if _PRIVILEGED.search(key) or not _CAMERA.search(key)]


def _with_cnns(net: NetConfig, spaces: Spaces) -> NetConfig:
    """Simulators often give pictures as floats, which would otherwise be taken for a long list of values."""
    if net.encoder != EncoderConfig() or net.encoders or net.module or net.preprocessor:
        return net
    cnns = {key_of(part): cnn for part in spaces.observations.parts if (cnn := cnn_for_floats(part))}
    return net.model_copy(update={"encoder": cnns[""]} if "" in cnns else {"encoders": cnns})


def _with_groups(net: NetConfig, spaces: Spaces, algorithm: str) -> NetConfig:
    """A user's own module or preprocessor gets the whole observation, and so does the choosing itself."""
    if net.critic_only or net.ignore or net.module or net.preprocessor:
        return net
    key = "ignore" if net.shared or algorithm in _WITHOUT_A_CRITIC_OF_ITS_OWN else "critic_only"
    return net.model_copy(update={key: _privileged_groups(spaces)})


def describe(setup: Setup, env_device: str, host_feature: str | None) -> str:
    """A line for the start of a run."""
    phrases = [f"the env is on {env_device}"]
    if setup.on_device:
        phrases.append("its steps stay there")
    elif env_device != "cpu" or (host_feature and setup.net.backend == "torch"):
        phrases.append(f"each step is copied to the host, for {host_feature or f'device={setup.device}'}")
    groups = {"only the critic sees": setup.net.critic_only, "no network sees": setup.net.ignore}
    return "; ".join(phrases + [f"{who} {', '.join(keys)}" for who, keys in groups.items() if keys])
