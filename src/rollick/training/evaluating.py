"""Evaluation during training: what is played, when it is due, and what it measured."""

import hashlib
import json
import re
import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from rollick.base.arrays import Flags, State
from rollick.base.config import validate
from rollick.base.errors import InputError
from rollick.base.foreign_names import metric_hint
from rollick.collect.episodes import Finished
from rollick.collect.evaluator import EvalPlan
from rollick.collect.info_numbers import averaged
from rollick.config.changes import left_for
from rollick.config.named_code import with_code_unnamed, without_code_names
from rollick.config.run import Config, EvalConfig
from rollick.config.sources import ConfigSource
from rollick.envs.config import EnvConfig
from rollick.envs.make import Factory
from rollick.runs.metrics_log import EVAL_PREFIX, Metrics, as_evaluated


def settings_to_evaluate_in(env: Mapping[str, Any], eval_env: Mapping[str, Any]) -> ConfigSource:
    """A run's `env` section, changed by its `eval.env`: for evaluations in training and afterwards alike."""
    changes = ConfigSource({"env": dict(eval_env)})
    return left_for(ConfigSource({"env": dict(env)}), changes).under(changes)


def eval_plan_of(config: Config, factory: Factory | None) -> EvalPlan | None:
    """None if the run does not evaluate. The run's factory serves, unless `eval.env` names another env."""
    if not config.eval.every_steps:
        return None
    trained_on = config.env.model_dump() if config.env else {}
    values = settings_to_evaluate_in(trained_on, config.eval.env).values["env"]
    if "id" not in values:
        raise InputError("eval.every_steps needs an env to play in. Name one with env= or eval.env=.")
    env = validate(EnvConfig, values, {}, ("eval", "env"))
    factory = factory if env.id == trained_on.get("id") else None
    return EvalPlan(env, factory, config.eval.episodes, config.eval.seed, config.eval.stochastic)


def _basis_of(config: EvalConfig, env: dict[str, Any]) -> str:
    """A hash of what decides an evaluation's score. Only scores of the same basis are compared."""
    measured = config.model_dump(exclude={"every_steps", "env", "allow_missing"}) | env
    settings = json.dumps(json.loads(json.dumps(measured)), sort_keys=True)  # twice, since a key may be a number
    return hashlib.sha256(settings.encode()).hexdigest()[:16]


class Evaluations:
    """The step and the score of a run's latest evaluation, and its best score so far."""

    def __init__(self, config: EvalConfig, plan: EvalPlan | None) -> None:
        self._config = config
        irrelevant = {"count", "threads", "backend", "legacy", "round_observations"}
        env = plan.env.model_dump(exclude=irrelevant) if plan else {}
        self._basis = _basis_of(config, without_code_names({"env": env}))
        self._basis_in_format_1 = _basis_of(config, with_code_unnamed({"env": env}))
        """Format 1 hashed the secrets too."""
        self._steps: int | None = None
        self._score: float | None = None
        self._best: float | None = None

    def is_due(self, steps: int, *, is_last: bool) -> bool:
        if not (period := self._config.every_steps):
            return False
        return self._steps is None or steps // period > self._steps // period or (is_last and steps != self._steps)

    def add(self, finished: Finished, steps: int, is_trained: Flags, names: Iterable[str]) -> Metrics:
        """Rewards are as in `Scores`."""
        rewards = (finished.returns * is_trained[finished.policy_ids]).sum(axis=1).tolist()
        metrics: Metrics = {
            "reward_mean": statistics.fmean(rewards),
            "reward_std": statistics.stdev(rewards) if len(rewards) > 1 else None,
            "reward_min": min(rewards),
            "reward_max": max(rewards),
            "length_mean": float(finished.length.mean()),
        }
        if finished.returns.shape[1] > 1:
            for index, name in enumerate(names):
                metrics[f"policy/{name}/reward_mean"] = float(finished.returns[finished.policy_ids == index].mean())
        metrics |= {f"info/{name}": value for name, value in averaged(finished.numbers).items()}
        metric = self._config.metric.removeprefix(EVAL_PREFIX)
        if metric not in metrics:
            metrics |= self._default_for(metric, metrics)
        self._steps = steps
        self._score = metrics.get(metric)
        scores = [score for score in (self._best, self._score) if score is not None]
        self._best = (max if self._config.mode == "max" else min)(scores, default=None)
        return {EVAL_PREFIX + name: value for name, value in metrics.items()}

    def _default_for(self, metric: str, metrics: Metrics) -> Metrics:
        """An env may put a key in `info` only when something happens, such as a crash."""
        hint = metric_hint(metric, metrics) or f" It measures {', '.join(metrics)}."
        if not re.fullmatch(r"info/.+/(sum|mean|last)", metric):
            raise InputError(f"eval.metric is {self._config.metric}, which an evaluation does not measure.{hint}")
        if self._steps is None and not self._config.allow_missing:
            raise InputError(
                f"eval.metric is {metric}, but no episode of the first evaluation had that key in its infos.{hint} "
                "If the env gives that key only now and then, set eval.allow_missing=true."
            )
        return {} if metric.endswith("/mean") else {metric: 0.0}

    def is_best_at(self, steps: int) -> bool:
        """Whether the weights at `steps` were evaluated, and none before them did better."""
        return steps == self._steps and self._score is not None and self._score == self._best

    def facts(self, steps: int) -> dict[str, Any]:
        """The manifest's keys by which checkpoints are ranked. Weights that were not evaluated have no score."""
        if not self._config.every_steps:
            return {}
        metric = as_evaluated(self._config.metric)
        score = self._score if steps == self._steps else None
        return {"score": score, "score_metric": metric, "score_mode": self._config.mode, "score_basis": self._basis}

    def state_dict(self) -> State:
        return {"basis": self._basis, "steps": self._steps, "score": self._score, "best": self._best}

    def load_state_dict(self, state: State | None) -> None:
        """Scores on other episodes, or by another metric, are no measure for the new ones."""
        if state and state["basis"] in (self._basis, self._basis_in_format_1):
            self._basis = state["basis"]
            self._steps, self._score, self._best = state["steps"], state["score"], state["best"]
