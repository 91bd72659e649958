"""RLlib's experiment files and params.json. docs/guides/from_rllib.md says which version's defaults a file gets."""

import functools
from collections.abc import Callable

from rollick.workflows.convert import parse, shared
from rollick.workflows.convert.draft import Draft, Reader
from rollick.workflows.convert.recognition import is_experiment
from rollick.workflows.convert.rllib import common, ddpg, off_policy, on_policy, stored
from rollick.workflows.convert.rllib.experiments import ALGORITHMS, expand
from rollick.workflows.convert.rllib.versions import Version, version_of

__all__ = ["convert", "expand"]

# Each returns the env steps in one of RLlib's iterations.
_CONVERTERS: dict[str, Callable[[Reader, Version], int]] = {
    "ppo": on_policy.convert_ppo,
    "appo": on_policy.convert_appo,
    "impala": on_policy.convert_impala,
    "dqn": off_policy.convert_dqn,
    "apex": off_policy.convert_apex,
    "sac": off_policy.convert_sac,
    "td3": functools.partial(ddpg.convert, is_td3=True),
    "ddpg": functools.partial(ddpg.convert, is_td3=False),
}


def convert(draft: Draft) -> None:
    top = Reader(draft)
    # A params.json is the `config` section alone.
    experiment, config = (top, top.section("config")) if is_experiment(top.values) else (Reader(draft, {}), top)
    name = shared.algorithm(experiment, "run", experiment.peek("run"), ALGORITHMS)
    top.put({"algo.name": {"appo": "impala", "ddpg": "td3"}.get(name, name)})
    if top.key:
        top.put({"name": top.key[0]})
    version = version_of(experiment, config, has_new_stack=name not in ("td3", "ddpg"))
    draft.remark("adapted", f"keys that the file leaves out have the defaults of {version.value}")
    config = stored.in_use(config, version)

    common.convert_env(experiment, config, version)
    iteration_steps = _CONVERTERS[name](config, version)
    common.convert_limits(experiment, config, iteration_steps)
    draft.samples = experiment.read("num_samples repeat", "tune.seeds", parse.count, 1)
    experiment.copy("name", "name", parse.text, None)
    if experiment.peek("restore"):
        shared.checkpoint(experiment, "restore", "RLlib")
    else:
        experiment.no_effect("restore", "no checkpoint is loaded")
    experiment.no_effect(
        "local_dir storage_path upload_dir checkpoint_at_end max_failures verbose resources_per_trial trial_resources "
        "log_to_file export_formats sync_config checkpoint_score_attr",
        shared.BOOKKEEPING,
    )
    common.convert_other_keys(config)
    for key, value in draft.unread(top.values, top.key):
        if why := stored.why_no_effect(config, key, value):
            draft.note(key, "no effect", why)
    draft.finish("RLlib")
