"""Decides, from the record alone, which points may train on. So a resumed sweep decides as an unbroken one would."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

from rollick.base.errors import InputError
from rollick.base.seeds import derive_seed
from rollick.config.search_spaces import RANGES
from rollick.runs.sweep_record import PointEntry, SweepRecord
from rollick.workflows.tune.config import TuneConfig
from rollick.workflows.tune.space import Axis, Choice, Space

Fork = tuple[PointEntry, Choice]
"""A point whose runs are to be copied, and the values of the copy."""


class Scheduler:
    """Lets every trial run to its end, in one stage."""

    stages: Sequence[float] = (1.0,)
    """Where each stage ends, as a share of a trial's budget."""

    def decide(self, record: SweepRecord, *, has_all_points: bool) -> list[Fork]:
        """Raises the `stage` of the points that go on, and returns the points to add."""
        return []


def _has_finished_stage(point: PointEntry) -> bool:
    return all(trial.status == "failed" or trial.has_completed(point.stage) for trial in point.trials)


class ASHA(Scheduler):
    """ASHA (Li et al., 2020): a point goes on once it is among the best of those that have reached its rung."""

    def __init__(self, config: TuneConfig) -> None:
        self._reduction = config.asha.reduction
        self.stages = [float(self._reduction) ** -left for left in range(config.asha.rungs, -1, -1)]

    def decide(self, record: SweepRecord, *, has_all_points: bool) -> list[Fork]:
        alive = [point for point in record.points if point.status != "failed"]
        for rung in range(len(self.stages) - 1):
            arrived = [point for point in alive if point.has_completed(rung)]
            if record.first_format > 1:
                # A rung may come before any episode has ended, and the best policy may have the longest episodes.
                for point in arrived:
                    if point.score_at(rung) is None:
                        point.stage = max(point.stage, rung + 1)
                arrived = [point for point in arrived if point.score_at(rung) is not None]
            arrived.sort(key=lambda point: record.merit(point.score_at(rung)))
            is_full = has_all_points and all(_has_finished_stage(point) or point.has_completed(rung) for point in alive)
            # Rounding up at the end takes at least one point through every rung.
            rounded = math.ceil if is_full else math.floor
            for point in arrived[: rounded(len(arrived) / self._reduction)]:
                point.stage = max(point.stage, rung + 1)
        return []


class PBT(Scheduler):
    """Population-based training (Jaderberg et al., 2017), in whole rounds, so that it repeats with its seeds."""

    def __init__(self, config: TuneConfig, space: Space, can_change: Callable[[int, Axis], bool]) -> None:
        self._config = config.pbt
        self._seed = config.seed
        self.stages = [(done + 1) / config.pbt.rounds for done in range(config.pbt.rounds)]
        self._changeable = [
            [axis for axis in branch.axes if can_change(number, axis)] for number, branch in enumerate(space.branches)
        ]
        if not any(self._changeable):
            raise InputError(
                "tune.scheduler=pbt changes values while trials run, and no search space here can change on a resume. "
                "Add one under algo, as in algo.lr: {loguniform: [1e-4, 1e-2]}."
            )

    def decide(self, record: SweepRecord, *, has_all_points: bool) -> list[Fork]:
        stage = max(point.stage for point in record.points)
        members = [point for point in record.points if point.stage == stage and point.status != "finished"]
        if stage + 1 == len(self.stages) or not all(map(_has_finished_stage, members)):
            return []
        alive = [point for point in members if point.status != "failed"]
        alive.sort(key=lambda point: record.merit(point.score_at(stage)))
        count = max(int(self._config.share * len(members)), 1)
        leaders = [point for point in alive[:count] if point.score_at(stage) is not None]
        # A tie is no reason to give up a member. Early on, and where scores have a ceiling, ties are common.
        cutoff = record.merit(leaders[-1].score_at(stage)) if leaders else (True, 0.0)
        losers = [point for point in alive[len(members) - count :] if record.merit(point.score_at(stage)) > cutoff]
        for point in alive:
            if point in losers:
                for trial in point.trials:
                    trial.status = "replaced"
            else:
                point.stage += 1
        rng = random.Random(derive_seed(self._seed, "pbt", stage))
        parents = rng.choices(leaders or alive, k=len(losers) + len(members) - len(alive)) if alive else []
        return [(parent, self._explore(parent, rng)) for parent in parents]

    def _explore(self, parent: PointEntry, rng: random.Random) -> Choice:
        values = dict(parent.values)
        for axis in self._changeable[parent.branch]:
            resamples = rng.random() < self._config.resample
            position = axis.draw(rng) if resamples else self._perturb(axis, axis.position_of(values), rng)
            values |= axis.at(position)
        return Choice(parent.branch, values)

    def _perturb(self, axis: Axis, position: Any, rng: random.Random) -> Any:
        if axis.kind not in RANGES:
            neighbours = [index for index in (position - 1, position + 1) if 0 <= index < len(axis.values)]
            return rng.choice(neighbours or [position])
        low, high = axis.values
        factor = rng.choice(self._config.factors)
        # A discount of 0.99 times either factor would land on an end of its range, so only a log scale multiplies.
        moved = position * factor if axis.kind == "loguniform" else position + (factor - 1) * (high - low)
        if axis.kind == "integer" and round(moved) == position and factor != 1:
            moved = position + math.copysign(1, factor - 1)
        return min(max(moved, low), high)
