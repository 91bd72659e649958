"""What a tensor env decides for the learner: its device, what its actor may see, and where its data lies."""

import dataclasses

from rollick.algos.learner import Setup
from rollick.algos.policy_mapping import PolicySpec
from rollick.config.run import Config
from rollick.data import nesting
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig

_ON_DEVICE = ("ppo", "sac", "td3", "dqn")
_WITHOUT_A_CRITIC_OF_ITS_OWN = ("dqn", "apex")


def fitted_to(setup: Setup, env_device: str, config: Config, spec: PolicySpec, *, reports_episodes: bool) -> Setup:
    """`reports_episodes` is whether a callback wants each episode, with its info."""
    kind = env_device.partition(":")[0]
    follows_env = config.device in ("auto", kind, env_device) and kind in ("cpu", "cuda")
    is_on_torch = kind == "cuda" or setup.net.backend == "torch"
    on_device = follows_env and is_on_torch and not needs_the_host(config, spec, reports_episodes=reports_episodes)
    net = _with_groups(setup.net, setup.spaces, setup.algo.name)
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
    """The groups of the observation beside the actor's, if the env names one for the actor."""
    groups = [key for key, _ in nesting.children(spaces.observation) or () if key != MASK_KEY]
    # ManiSkill's "state" stands beside its images, which the actor needs too.
    names = ("policy", "actor", "state") if "privileged_state" in groups else ("policy", "actor")
    return [str(key) for key in groups if key not in names] if set(groups) & set(names) else []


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
    elif env_device != "cpu":
        phrases.append(f"each step is copied to the host, for {host_feature or f'device={setup.device}'}")
    groups = {"only the critic sees": setup.net.critic_only, "no network sees": setup.net.ignore}
    return "; ".join(phrases + [f"{who} {', '.join(keys)}" for who, keys in groups.items() if keys])
