"""`resume`: continues a run or a sweep."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from rollick.base.errors import InputError
from rollick.config.given import Overrides, with_env
from rollick.envs.make import Factory
from rollick.runs import locate
from rollick.runs.sweep_folder import sweep_at
from rollick.training.callbacks import Callback
from rollick.training.interrupts import Interrupts
from rollick.training.trainer import Trainer
from rollick.workflows.run import Run
from rollick.workflows.train import run_trainer


def resume(
    run: str | os.PathLike[str],
    /,
    overrides: Overrides = None,
    *,
    env: str | Factory | None = None,
    function: Callable[..., Any] | None = None,
    callbacks: Sequence[Callback] = (),
    trust_code: bool = False,
    quiet: bool = False,
    verbose: bool = False,
) -> Any:
    """Continues a run from its latest checkpoint, or from the one that `run` names. A URI is fetched into runs/.

    It returns a Run, or for a sweep a Sweep. `function` is for a sweep of a function that was given in Python.
    Given a Run, it goes on with that one's `callbacks`, unless others or `[]` are given.
    """
    if sweep := sweep_at(locate.without_selector(os.fspath(run))):
        from rollick.workflows.tune.api import resume_sweep

        if callbacks:
            raise InputError("A sweep's trials have only the callbacks that its config names.")
        return resume_sweep(sweep, overrides, env, function, trust_code, quiet)
    if function:
        raise InputError(f"function= is for a sweep, and {os.fspath(run)} is not one.")
    if isinstance(run, Run) and callbacks == () and "callbacks" not in with_env(overrides, env)[0].values:
        callbacks = run._callbacks

    def start(interrupts: Interrupts) -> Trainer:
        return Trainer.restore(
            run, overrides, env=env, callbacks=callbacks, trust_code=trust_code, _interrupts=interrupts
        )

    return run_trainer(start, Interrupts(), quiet, verbose)
