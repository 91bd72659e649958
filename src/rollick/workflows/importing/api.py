"""`import_model`: makes a run whose one checkpoint holds a model of Stable-Baselines3."""

import os
from pathlib import Path

from rollick.base.arrays import NamedArrays
from rollick.base.errors import InputError, brief
from rollick.config.given import Overrides, with_env
from rollick.config.imported import IMPORTED
from rollick.config.resolve import plan_new_run
from rollick.config.sources import ConfigSource
from rollick.data.spaces import Spaces
from rollick.envs.make import Factory, make_env
from rollick.networks.config import SHAPE_KEYS
from rollick.training.trainer import Trainer
from rollick.workflows import console
from rollick.workflows.importing import settings
from rollick.workflows.importing.archive import Model, Normalizer, read_normalizer, reading
from rollick.workflows.importing.observations import Match, check_actions, match_observations
from rollick.workflows.importing.weights import Weights
from rollick.workflows.run import Run

_MODEL = "model that Stable-Baselines3 saved"


def import_model(
    file: str | os.PathLike[str],
    /,
    overrides: Overrides = None,
    *,
    out: str | os.PathLike[str] | None = None,
    normalizer: str | os.PathLike[str] | None = None,
    lenient: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
) -> Run:
    """Makes a run from the .zip of `model.save`. It needs neither SB3 nor torch, and runs no code from the files.

    `overrides` must name the env. `normalizer` is the file of `VecNormalize.save`. With `lenient`, a model is imported
    even if it will not always act as it did.
    """
    path = _path_of(file)
    given, factory = with_env(overrides, None)
    _check_overrides(given)
    statistics = None
    if normalizer is not None:
        normalizer_path = _path_of(normalizer)
        with reading(normalizer_path, "file of VecNormalize"):
            statistics = read_normalizer(normalizer_path)
    with reading(path, _MODEL):
        model = Model(path)
        algorithm = settings.algorithm_of(model)
        conversion, notes = settings.convert_settings(model, algorithm, statistics, given)
    config = {key: value for key, value in conversion.settings.items() if key != "net"}
    spaces, frames = _spaces_of(config, factory)
    with reading(path, _MODEL):
        check_actions(model, spaces)
        matches = match_observations(model, spaces, frames)
        differences = settings.other_actions(model, algorithm, statistics, matches)
        differences += settings.other_frame_skip(str(given.get("env", "id")), config, given)
        if differences and not lenient:
            raise InputError(
                ".\n".join([*differences, "To import a policy that acts differently there, add --lenient."])
            )
        weights = _weights_of(model, algorithm, spaces, matches, statistics)
        config["net"] = given.section("net") | weights.net | {"activation": settings.activation_of(model, algorithm)}
    if not quiet:
        console.say(
            "\n".join([f"{path} is a model of {algorithm}.", *notes, *(f"dropped: {text}" for text in differences)])
        )

    class ImportingTrainer(Trainer):
        def _start(self) -> None:
            """This comes before the folder is made."""
            super()._start()
            with reading(path, _MODEL):
                _load(self, weights.arrays)

    with (
        console.notices(quiet),
        ImportingTrainer(config, factory and {"env": factory}, out=out, trust_code=trust_code) as trainer,
    ):
        checkpoint = trainer.save()
        trainer.close(status="finished", stopped_by="import", **{IMPORTED: path.name})
    return Run(trainer.path, trainer.config, trainer.metrics, checkpoint, trainer.parts.learner.backend, "import")


def _path_of(file: object) -> Path:
    if not isinstance(file, str | os.PathLike) or "\0" in os.fspath(file):
        raise InputError(f"import_model takes the path of a file, not {brief(file)}.")
    path = Path(os.path.expanduser(file))  # noqa: PTH111 (never raises)
    with_suffix = Path(f"{path}.zip")  # as `model.save` adds it
    return with_suffix if os.path.isfile(with_suffix) and not os.path.isfile(path) else path  # noqa: PTH113


def _check_overrides(given: ConfigSource) -> None:
    if not given.get("env", "id"):
        raise InputError("A model does not say which env it is for. Name it, as in env=CartPole-v1.")
    fixed = [("algo", "name"), ("init_from",), ("policies",), ("selfplay",), *(("net", key) for key in SHAPE_KEYS)]
    for key in fixed:
        if given.get(*key) is not None:
            raise InputError(f"{'.'.join(key)} cannot be set in an import, since the model decides it.")


def _spaces_of(config: dict[str, object], factory: Factory | None) -> tuple[Spaces, int]:
    """With the number of stacked frames."""
    settings = plan_new_run(config, factory and {"env": factory}, trust_code=False).config.env
    assert settings is not None
    env = make_env(settings.model_copy(update={"count": 1}), factory, lambda *_: None)
    env.close()
    if len(env.agents) > 1:
        raise InputError(f"{settings.id} has several agents, and a model can be imported only for an env with one.")
    return env.spaces, settings.frame_stack


def _weights_of(
    model: Model, algorithm: str, spaces: Spaces, matches: list[Match], normalizer: Normalizer | None
) -> Weights:
    weights = Weights(model, spaces, matches)
    if algorithm in settings.ON_POLICY:
        weights.actor_critic(is_maskable=algorithm == "maskable_ppo")
    elif algorithm in ("sac", "td3"):
        weights.actor_and_critics(is_stochastic=algorithm == "sac")
    else:
        weights.q_network("q_net" if algorithm == "dqn" else "quantile_net")
    if normalizer:
        weights.add_statistics(normalizer, is_on_policy=algorithm in settings.ON_POLICY)
    weights.finish()
    return weights


def _load(trainer: Trainer, arrays: NamedArrays) -> None:
    """Statistics that the model has none of stay as they start."""
    own = trainer.policy.weights()
    given = {name: array.astype(own[name].dtype) for name, array in arrays.items() if array.size}
    trainer.parts.learner.start_from(own | given)
    trainer.parts.learners.prepare(0)
