"""Chooses a sweep's points: every combination, random ones, or those that Optuna proposes."""

import itertools
import json
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

from rollick.base.errors import InputError, require_extra
from rollick.base.seeds import derive_seed
from rollick.config.search_spaces import RANGES, check_count
from rollick.runs.sweep_record import PointEntry
from rollick.workflows.tune.config import TuneConfig
from rollick.workflows.tune.space import Axis, Choice, Space

_DEFAULT_DRAWS = 20
_DEFAULT_POPULATION = 8
_REPEATS_TO_GIVE_UP = 1000
_MAX_TRIALS = 100_000  # so that sweep.json stays small enough to be opened again
_PROPOSALS_TRIED = 3
_MAX_RANDOM_STARTS = 10
_BRANCH = "tune.points"


def _identity(choice: Choice | PointEntry) -> str:
    return json.dumps([choice.branch, choice.values])


class Search:
    """A point is never chosen twice, since the same seeds would give the same runs. Only PBT may have duplicates."""

    def __init__(self, space: Space, config: TuneConfig) -> None:
        self._space = space
        self._config = config
        self.is_adaptive = config.search == "optuna"
        """Whether a point depends on the scores so far, and is best chosen late."""
        draws = _DEFAULT_DRAWS if space.drawn else 1
        wanted = _DEFAULT_POPULATION if config.scheduler == "pbt" else draws
        whole_rounds = space.grid_size * math.ceil(wanted / space.grid_size)
        self.count = config.trials or (_DEFAULT_DRAWS if self.is_adaptive else whole_rounds)
        check_count(self.count)
        if (trials := self.count * config.seeds) > _MAX_TRIALS:
            raise InputError(f"With tune.seeds the sweep has {trials:,} trials, and the limit is {_MAX_TRIALS:,}.")
        if self.is_adaptive:
            require_extra("optuna", "ray", "tune.search=optuna")
        if self.is_adaptive and config.scheduler == "pbt":
            raise InputError("tune.scheduler=pbt chooses the later points itself. Leave out tune.search=optuna.")
        if config.search == "grid" and space.drawn:
            name = space.drawn[0].dimensions[0].name
            raise InputError(f"{name} is a range, which has no grid. List its values, or use tune.search=random.")
        if config.search == "grid" and self.count < space.grid_size:
            raise InputError(
                f"The grid has {space.grid_size:,} points, and tune.trials is {self.count:,}. Leave that out, or "
                "use tune.search=random to try some of them."
            )

    def _random_choices(self) -> Iterator[Choice]:
        """Grids are gone through in turn, with new draws for the rest."""
        rng = random.Random(derive_seed(self._config.seed, "search"))
        if self.is_adaptive or self.count < self._space.grid_size:
            return (self._space.draw(rng) for _ in itertools.count())
        return (self._space.draw(rng, cell) for cell in itertools.cycle(self._space.grid()))

    def _unseen(self, seen: set[str]) -> Iterator[Choice]:
        repeats = 0
        for choice in self._random_choices():
            if repeats > _REPEATS_TO_GIVE_UP + 10 * len(seen):
                return
            repeats = repeats + 1 if _identity(choice) in seen else 0
            if not repeats:
                seen.add(_identity(choice))
                yield choice

    def more(self, points: Sequence[PointEntry]) -> list[Choice]:
        """All remaining points, or just the next if the search is adaptive. Empty once there are no more."""
        first = [point for point in points if point.parent is None]
        lacking = max(self.count - len(first), 0)
        seen = set(map(_identity, first))
        if self.is_adaptive and lacking:
            proposed = (self._proposal(first, attempt) for attempt in range(_PROPOSALS_TRIED))
            new = itertools.chain((choice for choice in proposed if _identity(choice) not in seen), self._unseen(seen))
            return list(itertools.islice(new, 1))
        duplicates = self._random_choices() if self._config.scheduler == "pbt" else ()
        return list(itertools.islice(itertools.chain(self._unseen(seen), duplicates), lacking))

    def _proposal(self, points: Sequence[PointEntry], attempt: int) -> Choice:
        """The study is made anew from the record each time, so a resumed sweep forgets nothing."""
        import optuna

        branches = self._space.branches
        verbosity = optuna.logging.get_verbosity()
        seed = derive_seed(self._config.seed, "optuna", len(points), attempt) % 2**32
        starts = min(max(self.count // 4, 3), _MAX_RANDOM_STARTS)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            sampler = optuna.samplers.TPESampler(n_startup_trials=starts, seed=seed, constant_liar=True)
            study = optuna.create_study(sampler=sampler, direction=f"{self._config.mode}imize")
            of_branch = {_BRANCH: optuna.distributions.CategoricalDistribution(range(len(branches)))}
            for point in points:
                axes = _named(branches[point.branch].axes, point.branch)
                positions = {name: axis.position_of(point.values) for name, axis in axes.items()}
                spaces = of_branch | {name: _distribution(axis) for name, axis in axes.items()}
                known = {"params": {_BRANCH: point.branch} | positions, "distributions": spaces}
                study.add_trial(optuna.trial.create_trial(**known, **_outcome_of(point)))
            trial = study.ask(of_branch)
            number = trial.params[_BRANCH]
            proposed = [_suggested(trial, name, axis) for name, axis in _named(branches[number].axes, number).items()]
        finally:
            optuna.logging.set_verbosity(verbosity)
        return Choice(number, branches[number].values_at(proposed))


def _named(axes: list[Axis], branch: int) -> dict[str, Axis]:
    return {f"{branch}/{axis.dimensions[0].name}": axis for axis in axes}


def _distribution(axis: Axis) -> Any:
    from optuna import distributions

    if axis.kind not in RANGES:
        return distributions.CategoricalDistribution(range(len(axis.values)))
    if axis.kind == "integer":
        return distributions.IntDistribution(*map(int, axis.values))
    return distributions.FloatDistribution(*axis.values, log=axis.kind == "loguniform")


def _suggested(trial: Any, name: str, axis: Axis) -> Any:
    if axis.kind not in RANGES:
        return trial.suggest_categorical(name, range(len(axis.values)))
    if axis.kind == "integer":
        return trial.suggest_int(name, *map(int, axis.values))
    return trial.suggest_float(name, *axis.values, log=axis.kind == "loguniform")


def _outcome_of(point: PointEntry) -> dict[str, Any]:
    """A point that failed counts as the worst, or the search would keep going where learning diverges."""
    from optuna.trial import TrialState

    if point.status == "finished" and point.score is not None:
        return {"state": TrialState.COMPLETE, "value": point.score}
    if point.score is None and point.status in ("pending", "running", "interrupted"):
        return {"state": TrialState.RUNNING}
    stage = min(len(trial.scores) for trial in point.trials)
    return {"state": TrialState.PRUNED, "intermediate_values": {} if point.score is None else {stage: point.score}}
