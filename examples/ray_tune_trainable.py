"""Rollick inside your own Ray Tune experiment. It needs `pip install "ray[tune]"`.

    python examples/ray_tune_trainable.py

`rollick tune` does such a search without Tune. Use this when you want Tune's own searchers, schedulers or tools.
"""

import tempfile
from pathlib import Path
from typing import Any

from ray import tune

import rollick

SETTINGS = {"env": "CartPole-v1", "stop.steps": 50_000, "threads": 1, "checkpoint.keep": 1}
CHECKPOINT_EVERY = 10  # iterations


def open_trainer(config: dict[str, Any], run: Path) -> rollick.Trainer:
    checkpoint = tune.get_checkpoint()
    if checkpoint is None:
        return rollick.Trainer(SETTINGS, config, out=run)
    checkpoint.to_directory(run)
    # `config` may hold values that population-based training has changed. The run may come from another node, where
    # the code that it names was trusted.
    return rollick.Trainer.restore(run, config, trust_code=True)


def trainable(config: dict[str, Any]) -> None:
    """`config` holds Rollick's config keys. Tune's checkpoint is a copy of the whole run folder."""
    with tempfile.TemporaryDirectory() as scratch, open_trainer(config, Path(scratch, "run")) as trainer:
        while not trainer.stopped_by:
            metrics = trainer.step()
            checkpoint = None
            if metrics["iteration"] % CHECKPOINT_EVERY == 0 or trainer.stopped_by:
                trainer.save()
                checkpoint = tune.Checkpoint.from_directory(trainer.path)
            tune.report(metrics, checkpoint=checkpoint)


def search(space: dict[str, Any], samples: int) -> tune.Result:
    tuner = tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(num_samples=samples),
        run_config=tune.RunConfig(
            storage_path=str(Path("runs").absolute()),
            failure_config=tune.FailureConfig(max_failures=2),
        ),
    )
    return tuner.fit().get_best_result("reward_mean", "max")


if __name__ == "__main__":
    best = search({"algo.lr": tune.loguniform(1e-4, 1e-2)}, samples=4)
    print(best.config, rollick.evaluate(best.checkpoint.path, episodes=20, quiet=True).reward_mean)
