"""Decides, from the record alone, which points may train on. So a resumed sweep decides as an unbroken one would."""

import math
import random
from collections.abc import Callable
from typing import Any, NamedTuple

from rollick.base.errors import InputError
from rollick.base.seeds import derive_seed
from rollick.config.search_spaces import RANGES
from rollick.runs.sweep_record import PointEntry, SweepRecord
from rollick.workflows.tune.config import TuneConfig
from rollick.workflows.tune.space import Axis, Choice, Space


class Fork(NamedTuple):
    parent: PointEntry
    choice: Choice


class Scheduler:
    """Lets every trial run to its end, in one stage."""

    def __init__(self) -> None:
        self.stages = [1.0]
        """Where each ends, as a share of a trial's budget."""

    def decide(self, record: SweepRecord, *, has_all_points: bool) -> list[Fork]:
        """Raises the `stage` of those that go on, and returns the points to add."""
        return []


def _is_settled(point: PointEntry) -> bool:
    return all(trial.status == "failed" or trial.has_completed(point.stage) for trial in point.trials)


class Halving(Scheduler):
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
            is_full = has_all_points and all(_is_settled(point) or point.has_completed(rung) for point in alive)
            # Rounding up at the end takes at least one point through every rung.
            for point in arrived[: (math.ceil if is_full else math.floor)(len(arrived) / self._reduction)]:
                point.stage = max(point.stage, rung + 1)
        return []


class Population(Scheduler):
    """Population-based training (Jaderberg et al., 2017), in whole rounds, so that it repeats with its seeds."""

    def __init__(self, config: TuneConfig, space: Space, can_change: Callable[[int, Axis], bool]) -> None:
        self._config, self._seed, self._space = config.pbt, config.seed, space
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
        if stage + 1 == len(self.stages) or not all(map(_is_settled, members)):
            return []
        sound = [point for point in members if point.status != "failed"]
        sound.sort(key=lambda point: record.merit(point.score_at(stage)))
        count = max(int(self._config.share * len(members)), 1)
        leaders = [point for point in sound[:count] if point.score_at(stage) is not None]
        # A tie is no reason to give up a member. Early on, and where scores have a ceiling, ties are common.
        bar = record.merit(leaders[-1].score_at(stage)) if leaders else (True, 0.0)
        losers = [point for point in sound[len(members) - count :] if record.merit(point.score_at(stage)) > bar]
        for point in sound:
            point.stage += point not in losers
            for trial in point.trials if point in losers else ():
                trial.status = "replaced"
        chance = random.Random(derive_seed(self._seed, "pbt", stage))
        parents = chance.choices(leaders or sound, k=len(losers) + len(members) - len(sound)) if sound else []
        return [Fork(parent, self._explored(parent, chance)) for parent in parents]

    def _explored(self, parent: PointEntry, chance: random.Random) -> Choice:
        values = dict(parent.values)
        for axis in self._changeable[parent.branch]:
            is_anew = chance.random() < self._config.resample
            values |= axis.at(axis.draw(chance) if is_anew else self._near(axis, axis.position_of(values), chance))
        return Choice(parent.branch, values)

    def _near(self, axis: Axis, position: Any, chance: random.Random) -> Any:
        if axis.kind not in RANGES:
            places = [place for place in (position - 1, position + 1) if 0 <= place < len(axis.values)]
            return chance.choice(places or [position])
        (low, high), factor = axis.values, chance.choice(self._config.factors)
        # A discount of 0.99 times either factor would land on an end of its range, so only a log scale multiplies.
        moved = position * factor if axis.kind == "loguniform" else position + (factor - 1) * (high - low)
        if axis.kind == "integer" and round(moved) == position and factor != 1:
            moved = position + math.copysign(1, factor - 1)
        return min(max(moved, low), high)
