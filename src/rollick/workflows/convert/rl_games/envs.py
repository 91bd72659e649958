"""`env_name`, which is an id or one of rl_games' ways to make envs, and `env_config`."""

import re
from typing import Any

from rollick.workflows.convert import envs, kinds, shared
from rollick.workflows.convert.part import Part, Unresolved

_MAKERS = (
    *("gymnasium", "openai_gym", "ray", "pufferlib", "envpool", "dm_control", "test_env", "minigrid_env", "maniskill"),
    *("atari_gym", "atari_gymnasium"),
)
"""These take the id from `env_config`."""
_PLUMBING = "use_async backend backend_kwargs num_threads thread_affinity_offset env_type has_lives"
_ATARI = "skip frame_skip episode_life episodic_life noop_max use_fire_reset wrap_impala stack_num reward_clip"


def convert(params: Part, config: Part) -> None:
    maker, options = config.read("env_name", "env.id", kinds.text, None), config.part("env_config")
    holder, names, written = config, "env_name", maker
    if maker in _MAKERS:
        holder, names = options, "env_name name"
        written = options.read(names, "env.id", kinds.text, None)
    taken = {"seed", "frames", "steps_limit", *_PLUMBING.split(), *(names.split() if maker in _MAKERS else ())}
    frames = options.read("frames", "env.frame_stack", kinds.count, 1)
    options.copy("steps_limit", "env.max_episode_steps", kinds.count, None)
    options.no_effect("seed", "the envs' seeds come from the run's seed")
    options.no_effect(_PLUMBING, shared.BOOKKEEPING)

    written, is_pooled = _current_name(maker, written, holder, names)
    is_pooled = is_pooled and ":" not in str(config.ledger.given("env.id") or "")
    env_id = envs.choose(holder, names, written, is_found=is_pooled and not config.ledger.given("env.id"))
    if is_pooled and not envs.is_replaced(config, written):
        config.put({"env.backend": "envpool"})
    if maker and re.fullmatch(r"BipedalWalker\w*Cnn-v\d", maker):
        frames = 4

    game: dict[str, Any] = {}
    implied: dict[str, Any] = {}  # the arguments that the maker adds
    if envs.is_atari(env_id):
        game, frames = _atari(maker, options, taken, implied)
    elif maker == "minigrid_env" and env_id.startswith("MiniGrid-"):
        _minigrid(options, taken, implied)
    elif maker == "CarRacing-v0":
        config.refuse("env_name", "rl_games skips, shrinks and stacks this env's frames itself", unless="env.id")
    for name in ("flatten_obs", "flat_observation"):
        options.no_effect(name, "Rollick joins the parts of an observation itself")
    options.left_out("use_dict_obs_space", (False,), "the network does not see the last action and reward")
    taken |= {"flatten_obs", "flat_observation", "use_dict_obs_space"}
    envs.put_kwargs(config, "env_config", _kwargs(options, taken), written)
    if implied:
        config.put({"env.kwargs": implied | config.ledger.settings.get("env.kwargs", {})})
    if game:
        envs.atari(holder, names, frames, **game)
    elif frames > 1:
        config.put({"env.frame_stack": frames})

    limits = params.part("env")
    limits.left_out("clip_observations", (), "raw observations are not clipped")
    limits.left_out("clip_actions", (), "actions are clipped to the env's own bounds")
    limits.only("obs_groups", (), "groups of observations", unless="net.critic_only")
    limits.only("concate_obs_groups", (True,), "groups of observations", unless="net.critic_only")


def _current_name(maker: str | None, written: str | None, holder: Part, names: str) -> tuple[str | None, bool]:
    """The id, and whether it is one of EnvPool's."""
    if not written:
        return None, False
    if maker == "dm_control" or written.startswith("dm_control/"):
        words = re.split(r"[-_]", re.sub(r"^dm_control/|-v\d$", "", written))
        name = "".join(word[:1].upper() + word[1:] for word in words) + "-v1"
        holder.note(names, "adapted", f"DeepMind Control's task is taken from EnvPool, as {name}")
        return name, True
    is_mujoco = envs.successor(written.removesuffix("5") + "3") == written
    if maker in ("envpool", written) and re.fullmatch(r"[A-Za-z]+-v5", written) and not is_mujoco:
        return f"ALE/{written}", False
    return re.sub(r"^(BipedalWalker\w*)Cnn", r"\1", written), maker == "envpool"


def _atari(maker: str | None, options: Part, taken: set[str], implied: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """The preprocessing, and the frames in a stack."""
    is_pool = maker == "envpool"
    taken |= set(_ATARI.split())
    settings = {
        "frame_skip": options.read("skip frame_skip", "env.atari.frame_skip", kinds.count, 4),
        "noop_max": options.read("noop_max", "env.atari.noop_max", kinds.whole, 30),
        "episodic_life": options.read("episode_life episodic_life", "env.atari.episodic_life", kinds.flag, not is_pool),
        "fire_on_reset": options.read(
            "use_fire_reset", "env.atari.fire_on_reset", kinds.flag, maker != "atari_gymnasium"
        ),
    }
    if options.read("reward_clip", "algo.reward.clip", kinds.flag, False):
        options.put({"algo.reward.clip": 1})
    options.left_out("wrap_impala", (False,), "the network does not see the last action and reward")
    if is_pool or maker == "atari_gymnasium":  # neither skips twice, and a pool's actions do not stick
        implied |= {"frameskip": 1} | ({"repeat_action_probability": 0.0} if is_pool else {})
    if maker == "atari_gym" and "Montezuma" in options.ledger.settings["env.id"]:
        implied["repeat_action_probability"] = 0.25
    return settings, options.read("stack_num", "env.frame_stack", kinds.count, 4)


def _minigrid(options: Part, taken: set[str], implied: dict[str, Any]) -> None:
    taken |= {"view_size", "rgb_fully_obs", "rgb_partial_obs", "state_bonus", "action_bonus"}
    view = options.read("view_size", "env.wrappers", kinds.count, 3)
    is_partial = options.read("rgb_partial_obs", "env.wrappers", kinds.flag, True)
    wrappers: dict[str, dict[str, int]] = {}
    if options.read("rgb_fully_obs", "env.wrappers", kinds.flag, False):
        wrappers = {"RGBImgObsWrapper": {}}
    elif is_partial:
        implied["agent_view_size"] = view
        wrappers = {"RGBImgPartialObsWrapper": {"tile_size": max(84 // view, 1)}}
    listed = [{"id": f"minigrid.wrappers:{name}", "kwargs": own} for name, own in wrappers.items()]
    options.put({"env.wrappers": [*listed, {"id": "minigrid.wrappers:ImgObsWrapper"}]})
    for name in ("state_bonus", "action_bonus"):
        options.only(name, (False,), "such bonus", unless="env.wrappers")


def _kwargs(options: Part, taken: set[str]) -> dict[str, Any]:
    kwargs = {}
    for name, value in options.values.items():
        if name in taken or not isinstance(name, str):
            continue
        options.ledger.map((*options.key, name), "env.kwargs")
        if isinstance(value, Unresolved):
            text = f"{value[:80]} cannot be worked out from this file"
            options.refuse(name, text, unless=f"env.kwargs.{name}")
        else:
            kwargs[name] = value
    return kwargs


def count(config: Part, fallback: int, why: str, *, required: bool) -> int:
    """Isaac's files leave `num_actors` to the task's own config."""
    given, written = config.ledger.given("env.count"), config.peek("num_actors")
    if isinstance(written, Unresolved) or written == -1:
        if config.ledger.is_given("env.count"):
            config.note("num_actors", "adapted", "an override takes its place")
        else:
            text = f"the file leaves it to the task's config, so it is {fallback:,}, {why}. env.count=N sets it"
            config.approximated("num_actors", text)
        config.put({"env.count": (found := fallback)})
    else:
        found = config.copy("num_actors", "env.count", kinds.count, fallback, required=required)
    return given if type(given) is int and 0 < given < 2**63 else found
