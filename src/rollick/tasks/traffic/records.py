"""`env.kwargs.record`: each episode's emission CSV and time-space plot."""

import csv
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollick import InputError, RunError
from rollick.extend import require_extra
from rollick.tasks.traffic.episode import Episode
from rollick.tasks.traffic.simulator import EMISSIONS, TICK_SECONDS

_COLUMNS = ("time", "vehicle", "controlled", "road", "position", "speed", "acceleration", *EMISSIONS)


def _rows(episode: Episode) -> Iterator[list[Any]]:
    for tick, now in enumerate(episode.warming + episode.ticks, 1 - len(episode.warming)):
        cars = zip(now.cars, now.roads, episode.road.places(now), now.speeds, now.details, strict=True)
        for car, road, place, speed, details in cars:
            numbers = (f"{value:.6g}" for value in (place, speed, *details))
            yield [tick * TICK_SECONDS, car, int(episode.is_driven(car, tick)), road, *numbers]


class Records:
    """A file appears whole or not at all, and replaces no other."""

    def __init__(self, folder: object) -> None:
        require_extra("matplotlib", "traffic", "env.kwargs.record")
        if not isinstance(folder, str) or not folder:
            raise InputError(f"env.kwargs.record is {folder!r:.60}, but it should be the name of a folder.")
        self._folder = Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 (never raises)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self._folder).close()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise InputError(f"env.kwargs.record: cannot write into the folder {folder}: {reason}.") from None

    def write(self, episode: Episode) -> None:
        from rollick.tasks.traffic.pictures import time_space_plot

        try:
            with tempfile.TemporaryDirectory(prefix=".", dir=self._folder) as drafts:
                table, plot = Path(drafts, "draft.csv"), Path(drafts, "draft.png")
                with table.open("w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(itertools.chain([_COLUMNS], _rows(episode)))
                time_space_plot(episode).savefig(plot)
                for copy in itertools.count(1):
                    name = f"seed-{episode.seed}" if copy == 1 else f"seed-{episode.seed}-{copy}"
                    paths = {draft: self._folder / (name + draft.suffix) for draft in (table, plot)}
                    if not any(map(os.path.lexists, paths.values())):
                        break
                for draft, path in paths.items():
                    draft.rename(path)
        except OSError as error:
            raise RunError(f"Cannot write into {self._folder}: {error.strerror or error}.") from None
