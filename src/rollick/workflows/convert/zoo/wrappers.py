"""What the Zoo puts around an env: wrappers, a stack of frames and VecNormalize."""

import inspect
from typing import Any

import gymnasium

from rollick.base.errors import did_you_mean
from rollick.workflows.convert import envs, parse
from rollick.workflows.convert.draft import Reader

_VEC_MONITOR = "stable_baselines3.common.vec_env.VecMonitor"


def _listed(value: Any) -> list[tuple[str, dict[str, Any]]]:
    found = []
    for entry in value if isinstance(value, list) else [value]:
        name, kwargs = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, None)
        if not (isinstance(name, str) and "." in name and all(word.isidentifier() for word in name.split("."))):
            raise ValueError("should name classes, as in package.module.Class, each with its arguments if any")
        found.append((name, parse.section(kwargs)))
    return found


def convert(entry: Reader) -> None:
    entry.copy("env_kwargs", "env.kwargs", lambda value: parse.section(value) or None, None)
    frames = entry.copy("frame_stack", "env.frame_stack", parse.count, None) or 1
    wrappers = []
    for name, kwargs in entry.read("env_wrapper", "env.wrappers", _listed, None) or ():
        module, _, attribute = name.rpartition(".")
        if attribute == "AtariWrapper":
            _atari(entry, kwargs, frames)
            continue
        if module.split(".")[0] not in ("gym", "gymnasium", "minigrid"):
            entry.note("env_wrapper", "needs", f"to train, {name} must be importable")
        is_stock = module.startswith(("gym.wrappers", "gymnasium.wrappers"))
        if is_stock and not entry.draft.is_given("env.wrappers") and (problem := _problem_of(attribute, kwargs)):
            entry.note("env_wrapper", "needs", f"to train, set env.wrappers. {problem}".removesuffix("."))
        wrappers.append({"id": attribute if is_stock else f"{module}:{attribute}", "kwargs": kwargs})
    if wrappers:
        entry.put({"env.wrappers": wrappers})
    entry.unsupported("vec_env_wrapper", ([], _VEC_MONITOR), "VecEnv wrappers", unless="env.wrappers")


def _problem_of(name: str, kwargs: dict[str, Any]) -> str | None:
    """Why today's Gymnasium would not take one of its wrappers, or of Gym's, as the file has it."""
    if name not in gymnasium.wrappers.__all__:
        return f"Gymnasium has no wrapper {name}.{did_you_mean(name, gymnasium.wrappers.__all__)}"
    if name == "ResizeObservation" and not isinstance(kwargs.get("shape"), list):
        return "ResizeObservation takes its shape as [height, width]."
    try:
        if wrapper := vars(gymnasium.wrappers).get(name):  # the others would import their packages
            inspect.signature(wrapper).bind(None, **kwargs)
    except TypeError as error:
        return f"Gymnasium's {name} has other arguments: {error}."
    return None


def _atari(entry: Reader, kwargs: dict[str, Any], frames: int) -> None:
    # The arguments get a key of their own, since the list that holds them has been read as a whole.
    args = Reader(entry.draft, kwargs, (*entry.key, "env_wrapper", "AtariWrapper"))
    read = {
        "noop_max": args.read("noop_max", "env.atari.noop_max", parse.whole, 30),
        "frame_skip": args.read("frame_skip", "env.atari.frame_skip", parse.count, 4),
        "size": args.read("screen_size", "env.atari.size", parse.count, 84),
        "episodic_life": args.read("terminal_on_life_loss", "env.atari.episodic_life", parse.flag, True),
    }
    if sticky := args.read("action_repeat_probability", "env.kwargs", parse.fraction, 0):
        entry.put({"env.kwargs": entry.settings.get("env.kwargs", {}) | {"repeat_action_probability": sticky}})
    if args.read("clip_reward", "algo.reward.clip", parse.flag, True):
        entry.put({"algo.reward.clip": 1.0})
    if unknown := sorted(kwargs.keys() - entry.draft.known[args.key]):
        entry.refuse("env_wrapper", f"AtariWrapper has no argument {unknown[0]}", unless="env.atari")
    envs.atari(entry, "env_wrapper", frames, **read)


def normalise(entry: Reader, *, has_images: bool, is_on_policy: bool) -> None:
    if isinstance(entry.peek("normalize"), dict):
        args = entry.section("normalize")
        observations = args.read("norm_obs", "algo.normalize_observations", parse.flag, True)
        rewards = args.read("norm_reward", "algo.normalize_values", parse.flag, True)
        args.left_out("clip_obs", (10,), "standardised observations are clipped at 10")
        args.left_out("epsilon", (1e-8,), "the running statistics have Rollick's own lower limit on the variance")
        args.details("clip_reward gamma", "norm_reward", is_on=rewards)
    elif entry.find("normalize_input"):  # Isaac Lab's keys, of which the first turns on both
        args = entry
        observations = entry.read("normalize_input", "algo.normalize_observations", parse.flag, False)
        rewards = entry.read("normalize_value", "algo.normalize_values", parse.flag, False) and observations
        if observations and entry.read("clip_obs", "algo.normalize_observations", parse.positive, 100) != 10:
            entry.approximated("clip_obs", "standardised observations are clipped at 10")
        elif not observations:
            entry.no_effect("normalize_value clip_obs", "normalize_input is off")
    else:
        args = entry
        observations = rewards = entry.read("normalize", "algo.normalize_observations", parse.flag, False)
    entry.put({"algo.normalize_observations": observations})
    if is_on_policy:
        entry.put({"algo.normalize_values": rewards})
    if observations and has_images:
        args.approximated("norm_obs normalize normalize_input", "images are divided by 255, and not standardised")
    if rewards:
        instead = "the critic's targets are standardised" if is_on_policy else "algo.reward.scale can scale them"
        args.approximated(
            "norm_reward normalize normalize_value", f"rewards are not divided by the std of the return; {instead}"
        )
