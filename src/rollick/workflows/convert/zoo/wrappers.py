"""What the Zoo puts around an env: wrappers, a stack of frames and VecNormalize."""

from typing import Any

from rollick.workflows.convert import envs, kinds
from rollick.workflows.convert.part import Part


def _listed(value: Any) -> list[tuple[str, dict[str, Any]]]:
    found = []
    for entry in value if isinstance(value, list) else [value]:
        name, kwargs = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, None)
        if not (isinstance(name, str) and "." in name and all(word.isidentifier() for word in name.split("."))):
            raise ValueError("should name classes, as in package.module.Class, each with its arguments if any")
        found.append((name, kinds.section(kwargs)))
    return found


def convert(entry: Part) -> None:
    entry.copy("env_kwargs", "env.kwargs", lambda value: kinds.section(value) or None, None)
    frames = entry.copy("frame_stack", "env.frame_stack", kinds.count, None) or 1
    wrappers = []
    for name, kwargs in entry.read("env_wrapper", "env.wrappers", _listed, None) or ():
        module, _, attribute = name.rpartition(".")
        if attribute == "AtariWrapper":
            _atari(entry, kwargs, frames)
            continue
        if module.split(".")[0] not in ("gym", "gymnasium", "minigrid"):
            entry.note("env_wrapper", "needs", f"to train, {name} must be there to import")
        is_stock = module.startswith(("gym.wrappers", "gymnasium.wrappers"))
        wrappers.append({"id": attribute if is_stock else f"{module}:{attribute}", "kwargs": kwargs})
    if wrappers:
        entry.put({"env.wrappers": wrappers})
    entry.only("vec_env_wrapper", ([], "stable_baselines3.common.vec_env.VecMonitor"), "VecEnv", unless="env.wrappers")


def _atari(entry: Part, kwargs: dict[str, Any], frames: int) -> None:
    # The arguments are accounted for under a key of their own, since the list that holds them is settled as a whole.
    own = Part(entry.ledger, kwargs, (*entry.key, "env_wrapper", "AtariWrapper"))
    read = {
        "noop_max": own.read("noop_max", "env.atari.noop_max", kinds.whole, 30),
        "frame_skip": own.read("frame_skip", "env.atari.frame_skip", kinds.count, 4),
        "size": own.read("screen_size", "env.atari.size", kinds.count, 84),
        "episodic_life": own.read("terminal_on_life_loss", "env.atari.episodic_life", kinds.flag, True),
    }
    if sticky := own.read("action_repeat_probability", "env.kwargs", kinds.fraction, 0):
        entry.put({"env.kwargs": entry.ledger.settings.get("env.kwargs", {}) | {"repeat_action_probability": sticky}})
    if own.read("clip_reward", "algo.reward.clip", kinds.flag, True):
        entry.put({"algo.reward.clip": 1.0})
    known = {
        "noop_max",
        "frame_skip",
        "screen_size",
        "terminal_on_life_loss",
        "action_repeat_probability",
        "clip_reward",
    }
    if unknown := sorted(kwargs.keys() - known):
        entry.refuse("env_wrapper", f"AtariWrapper has no argument {unknown[0]}", unless="env.atari")
    envs.atari(entry, "env_wrapper", frames, **read)


def normalise(entry: Part, *, has_images: bool, is_on_policy: bool) -> None:
    if isinstance(entry.peek("normalize"), dict):
        own = entry.part("normalize")
        observations = own.read("norm_obs", "algo.normalize_observations", kinds.flag, True)
        rewards = own.read("norm_reward", "algo.normalize_values", kinds.flag, True)
        own.left_out("clip_obs", (10,), "standardised observations are clipped at 10")
        own.left_out("epsilon", (1e-8,), "the running statistics have Rollick's own floor under the variance")
        own.details("clip_reward gamma", "norm_reward", is_on=rewards)
    else:
        own = entry
        observations = rewards = entry.read("normalize", "algo.normalize_observations", kinds.flag, False)
    entry.put(
        {"algo.normalize_observations": observations} | ({"algo.normalize_values": rewards} if is_on_policy else {})
    )
    if observations and has_images:
        own.approximated("norm_obs normalize", "images are divided by 255, and not standardised")
    if rewards:
        instead = "the critic's targets are standardised" if is_on_policy else "algo.reward.scale can scale them"
        own.approximated(
            "norm_reward normalize", f"rewards are not divided by the deviation of their return; {instead}"
        )
