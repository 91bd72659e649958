"""Keys that are accepted, but have no effect beside the other settings."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

from rollick.algos.off_policy import OffPolicyConfig
from rollick.algos.on_policy import OnPolicyConfig
from rollick.base.config import Key, Section, located_name
from rollick.base.schedules import Ramp
from rollick.config.policy_configs import trained_recipes
from rollick.config.run import Config
from rollick.config.sources import ConfigSource


class _Rule(NamedTuple):
    keys: str
    is_idle: Callable[[Any], bool]
    """It gets the sections, with one policy's `algo` and `net`, and the `shortest_rollout` of the named policies."""
    reason: str


def _has_env_threads(run: Any) -> bool:
    envs = run.env.model_dump(), run.env.model_dump() | run.eval.env
    return any(env["backend"] in ("ale", "envpool") or (env["atari"] and env["backend"] == "auto") for env in envs)


_RULES = (
    _Rule(
        "eval.episodes eval.seed eval.stochastic eval.metric eval.mode",
        lambda run: not run.eval.every_steps,
        "without eval.every_steps, and `rollick eval` has flags of its own",
    ),
    _Rule("env.threads", lambda run: not _has_env_threads(run), "unless ale or envpool steps the envs"),
    _Rule("workers.cpus workers.gpus", lambda run: run.workers.backend != "ray", "without workers.backend=ray"),
    _Rule(
        "workers.files",
        lambda run: run.workers.backend != "ray" and run.learners.count == 1,
        "without workers.backend=ray",
    ),
    _Rule(
        "net.log_std_init",
        lambda run: isinstance(run.algo, OffPolicyConfig),
        "in an off-policy algorithm, which chooses its noise otherwise",
    ),
    _Rule("net.layer_norm", lambda run: not run.net.hidden and not run.net.critic_hidden, "without hidden layers"),
    _Rule(
        "net.layer_norm net.residual_blocks net.critic_hidden",
        lambda run: run.net.module and run.algo.name in ("ppo", "impala", "dqn", "apex", "bc"),
        "beside net.module, except in the critics of sac, simba, td3 and iql",
    ),
    _Rule("net.recurrent_size", lambda run: run.net.recurrent == "none", "without net.recurrent"),
    _Rule(
        "algo.sequence_length algo.burn_in",
        lambda run: isinstance(run.algo, OnPolicyConfig | OffPolicyConfig) and run.net.recurrent == "none",
        "without net.recurrent",
    ),
    _Rule(
        "algo.replay.alpha algo.replay.beta",
        lambda run: isinstance(run.algo, OffPolicyConfig) and not run.algo.replay.prioritized,
        "without algo.replay.prioritized=true",
    ),
    _Rule(
        "algo.rollout",
        lambda run: run.shortest_rollout is not None and getattr(run.algo, "rollout", 0) > run.shortest_rollout,
        "while another policy's is shorter, since the shortest holds for all",
    ),
    _Rule("tune.asha", lambda run: run.tune.scheduler != "asha", "without tune.scheduler=asha"),
    _Rule("tune.pbt", lambda run: run.tune.scheduler != "pbt", "without tune.scheduler=pbt"),
)


def idle_in_run(given: ConfigSource, config: Config) -> dict[Key, str]:
    """A warning for each such key that `given` sets. One of the run's `algo` or `net` must be idle in each policy."""
    values = ConfigSource(config.model_dump())
    recipes = trained_recipes(values.values)
    rollouts = [recipe.algo.rollout for recipe in recipes.values() if hasattr(recipe.algo, "rollout")]
    shared = dict(config) | {"shortest_rollout": min(rollouts, default=None)}
    of_the_run = _idle_for(SimpleNamespace(**shared), given, ())
    of_policies: dict[Key, str] = {}
    for name, recipe in recipes.items():
        view = SimpleNamespace(**shared | {"algo": recipe.algo, "net": recipe.net})
        for key in of_the_run.keys() - _idle_for(view, given, ()).keys():
            is_inherited = key[0] == "net" or recipe.algo.name == config.algo.name
            if is_inherited and values.get("policies", name, *key) is None:
                del of_the_run[key]
        of_policies |= _idle_for(view, given, ("policies", name))
    return of_the_run | of_policies


def idle_in_tune(given: ConfigSource, tune: Section) -> dict[Key, str]:
    return _idle_for(SimpleNamespace(tune=tune), given, ())


def _idle_for(view: SimpleNamespace, given: ConfigSource, within: Key) -> dict[Key, str]:
    """A stored config spells out every default, so a key counts as set only if it differs from that."""
    warnings = {}
    for rule in _RULES:
        for name in rule.keys.split():
            key = tuple(name.split("."))
            section = getattr(view, key[0], None)
            if section is None or given.get(*within, *key) is None or not rule.is_idle(view):
                continue
            if _value_in(section, key) != _value_in(type(section).model_construct(), key):
                warnings[within + key] = f"{located_name(within + key, given.origins)} has no effect {rule.reason}."
    return warnings


def _value_in(section: Section, key: Key) -> object:
    """A schedule's length is filled in when a run starts, so it is no choice of the user's."""
    value: object = section
    for name in key[1:]:
        value = getattr(value, name, None)
    return value.model_dump(exclude={"steps"}) if isinstance(value, Ramp) else value
