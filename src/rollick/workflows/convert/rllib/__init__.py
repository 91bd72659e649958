"""RLlib's experiment files and params.json. docs/guides/from_rllib.md says which version's defaults a file gets."""

import functools

from rollick.workflows.convert import kinds, shared
from rollick.workflows.convert.ledger import Ledger
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.recognition import is_experiment
from rollick.workflows.convert.rllib import common, limits, off_policy, on_policy, stored
from rollick.workflows.convert.rllib.experiments import ALGORITHMS, expand
from rollick.workflows.convert.rllib.versions import version_of

__all__ = ["convert", "expand"]

_CONVERTERS = {
    "ppo": on_policy.convert_ppo,
    "appo": on_policy.convert_appo,
    "impala": on_policy.convert_impala,
    "dqn": off_policy.convert_dqn,
    "apex": off_policy.convert_apex,
    "sac": off_policy.convert_sac,
}


def convert(ledger: Ledger) -> None:
    top = Part(ledger)
    is_whole = is_experiment(top.values)
    experiment, config = (top, top.part("config")) if is_whole else (Part(ledger, {}), top)
    name = shared.algorithm(experiment, "run", experiment.peek("run"), ALGORITHMS)
    top.put({"algo.name": "impala" if name == "appo" else name} | ({"name": top.key[0]} if top.key else {}))
    version = version_of(experiment, config)
    ledger.remark("adapted", f"what the file leaves out has the default of {version.value}")
    config = stored.in_use(config, version)

    common.convert(experiment, config, version)
    iteration = _CONVERTERS[name](config, version)
    limits.convert(experiment, config, iteration)
    ledger.samples = experiment.read("num_samples repeat", "tune.seeds", kinds.count, 1)
    experiment.copy("name", "name", kinds.text, None)
    if experiment.peek("restore"):
        shared.checkpoint(experiment, "restore", "RLlib")
    else:
        experiment.no_effect("restore", "no checkpoint is loaded")
    experiment.no_effect(
        "local_dir storage_path upload_dir checkpoint_at_end max_failures verbose resources_per_trial trial_resources "
        "log_to_file export_formats sync_config checkpoint_score_attr",
        shared.BOOKKEEPING,
    )
    common.account_for_the_rest(config)
    ledger.excuse(functools.partial(stored.excuse, config))
    ledger.close("RLlib")
