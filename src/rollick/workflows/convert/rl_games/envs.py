"""`env_name`, which is an id or one of rl_games' ways to make envs, and `env_config`."""

import re
from typing import Any

from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Reader

_MAKERS = (
    *("gymnasium", "openai_gym", "ray", "pufferlib", "envpool", "dm_control", "test_env", "minigrid_env", "maniskill"),
    *("atari_gym", "atari_gymnasium"),
)
"""These take the id from `env_config`."""
_PLUMBING = "use_async backend backend_kwargs num_threads thread_affinity_offset env_type has_lives"


def convert(params: Reader, config: Reader) -> None:
    maker = config.read("env_name", "env.id", parse.text, None)
    options = config.section("env_config")
    holder, names = (options, "env_name name") if maker in _MAKERS else (config, "env_name")
    written = options.read(names, "env.id", parse.text, None) if maker in _MAKERS else maker
    frames = options.read("frames", "env.frame_stack", parse.count, 1)
    options.copy("steps_limit", "env.max_episode_steps", parse.count, None)
    options.no_effect("seed", "the envs' seeds come from the run's seed")
    options.no_effect(_PLUMBING, shared.BOOKKEEPING)

    written, is_pooled = _current_name(maker, written, holder, names)
    is_pooled = is_pooled and ":" not in str(config.draft.given("env.id") or "")
    env_id = envs.choose(holder, names, written, is_found=is_pooled and not config.draft.given("env.id"))
    if is_pooled and not envs.is_replaced(config, written):
        config.put({"env.backend": "envpool"})
    if maker and re.fullmatch(r"BipedalWalker\w*Cnn-v\d", maker):
        frames = 4

    game: dict[str, Any] = {}
    implied: dict[str, Any] = {}  # These are the env arguments that rl_games adds itself.
    if envs.is_atari(env_id):
        game, frames = _atari(maker, options, implied)
    elif maker == "minigrid_env" and env_id.startswith("MiniGrid-"):
        _minigrid(options, implied)
    elif maker == "CarRacing-v0":
        config.refuse("env_name", "rl_games skips, shrinks and stacks this env's frames itself", unless="env.id")
    options.no_effect("flatten_obs flat_observation", "Rollick joins the parts of an observation itself")
    options.left_out("use_dict_obs_space", (False,), shared.NO_LAST_ACTION)
    envs.put_kwargs(config, "env_config", _kwargs(options), written)
    if implied:
        config.put({"env.kwargs": implied | config.settings.get("env.kwargs", {})})
    if game:
        envs.atari(holder, names, frames, **game)
    elif frames > 1:
        config.put({"env.frame_stack": frames})

    limits = params.section("env")
    limits.left_out("clip_observations", (), "raw observations are not clipped")
    limits.left_out("clip_actions", (), "actions are clipped to the env's own bounds")
    limits.unsupported("obs_groups", (), "groups of observations", unless="net.critic_only")
    limits.unsupported("concate_obs_groups", (True,), "groups of observations", unless="net.critic_only")


def _current_name(maker: str | None, written: str | None, holder: Reader, names: str) -> tuple[str | None, bool]:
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


def _atari(maker: str | None, options: Reader, implied: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Returns the settings for `env.atari`, and the size of the frame stack."""
    is_pool = maker == "envpool"
    fires = maker != "atari_gymnasium"
    settings = {
        "frame_skip": options.read("skip frame_skip", "env.atari.frame_skip", parse.count, 4),
        "noop_max": options.read("noop_max", "env.atari.noop_max", parse.whole, 30),
        "episodic_life": options.read("episode_life episodic_life", "env.atari.episodic_life", parse.flag, not is_pool),
        "fire_on_reset": options.read("use_fire_reset", "env.atari.fire_on_reset", parse.flag, fires),
    }
    if options.read("reward_clip", "algo.reward.clip", parse.flag, False):
        options.put({"algo.reward.clip": 1})
    options.left_out("wrap_impala", (False,), shared.NO_LAST_ACTION)
    if is_pool or maker == "atari_gymnasium":  # Neither skips twice, and EnvPool has no sticky actions.
        implied |= {"frameskip": 1} | ({"repeat_action_probability": 0.0} if is_pool else {})
    if maker == "atari_gym" and "Montezuma" in options.settings["env.id"]:
        implied["repeat_action_probability"] = 0.25
    return settings, options.read("stack_num", "env.frame_stack", parse.count, 4)


def _minigrid(options: Reader, implied: dict[str, Any]) -> None:
    view = options.read("view_size", "env.wrappers", parse.count, 3)
    is_partial = options.read("rgb_partial_obs", "env.wrappers", parse.flag, True)
    wrappers = []
    if options.read("rgb_fully_obs", "env.wrappers", parse.flag, False):
        wrappers.append({"id": "minigrid.wrappers:RGBImgObsWrapper", "kwargs": {}})
    elif is_partial:
        implied["agent_view_size"] = view
        tiles = {"tile_size": max(84 // view, 1)}
        wrappers.append({"id": "minigrid.wrappers:RGBImgPartialObsWrapper", "kwargs": tiles})
    options.put({"env.wrappers": [*wrappers, {"id": "minigrid.wrappers:ImgObsWrapper"}]})
    options.unsupported("state_bonus action_bonus", (False,), "such bonus", unless="env.wrappers")


def _kwargs(options: Reader) -> dict[str, Any]:
    """The keys of `env_config` that nothing has read, which are the env's own arguments."""
    kwargs = {}
    for name, value in options.values.items():
        if not isinstance(name, str) or name in options.draft.known[options.key]:
            continue
        options.draft.map((*options.key, name), "env.kwargs")
        if isinstance(value, parse.Unresolved):
            options.refuse(name, f"{value[:80]} cannot be worked out from this file", unless=f"env.kwargs.{name}")
        else:
            kwargs[name] = value
    return kwargs


def count(config: Reader, fallback: int, why: str, *, required: bool) -> int:
    """Sets `env.count`, and returns it after any override. Isaac's files leave it to the task's own config."""
    written = config.peek("num_actors")
    if isinstance(written, parse.Unresolved) or written == -1:
        config.put({"env.count": fallback})
        if config.draft.is_given("env.count"):
            config.note("num_actors", "adapted", "an override takes its place")
        else:
            text = f"the file leaves it to the task's config, so it is {fallback:,}, {why}. env.count=N sets it"
            config.approximated("num_actors", text)
    else:
        config.copy("num_actors", "env.count", parse.count, fallback, required=required)
    given = config.draft.given("env.count")
    return given if type(given) is int and 0 < given < 2**63 else int(config.settings["env.count"])
