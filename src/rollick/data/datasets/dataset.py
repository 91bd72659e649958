"""Several files as one source of chunks."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from rollick.base.errors import InputError, count_of
from rollick.data.datasets.columns import Columns
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.locate import open_files
from rollick.data.datasets.minari import MinariDataset, MinariReader
from rollick.data.datasets.ranges import Ranges
from rollick.data.datasets.source import Chunk, Source
from rollick.data.datasets.table_file import TableFile
from rollick.data.datasets.tables import TabularDataset, declared_actions, infer_spaces
from rollick.data.datasets.values import rows_per_chunk, without_outcomes
from rollick.data.descriptions import summary
from rollick.data.spaces import Inputs, Spaces


class Dataset(Source):
    def __init__(self, config: DataConfig, spaces: Spaces | None, outcomes: bool) -> None:
        self._name = config.path if isinstance(config.path, str) else ", ".join(config.path)
        self._outcomes, self._announced = outcomes, False
        files, columns, mapping = list(open_files(config)), {}, config.columns
        for file in files:
            if isinstance(file, TableFile):
                columns[file] = Columns(str(file.path), file.names, mapping)
                mapping = columns[file].pinned()
        self.spaces = _declared_spaces(files, spaces) or self._inferred_spaces(columns, config)
        if config.actions:
            declared = Spaces(self.spaces.observation, declared_actions(config.actions, self.spaces.action_size))
            if not declared.fits(self.spaces):
                raise InputError(
                    f"data.actions describes {summary(declared.action)}, but the {'env' if spaces else 'dataset'} "
                    f"has {summary(self.spaces.action)}. Leave data.actions out."
                )
        self._ranges = Ranges(self.spaces)
        self._may_round = config.round_observations
        self._readers: list[MinariReader | TabularDataset] = []
        for file in files:
            if isinstance(file, MinariDataset):
                self._readers.append(MinariReader(file, self.spaces, outcomes, self._ranges))
                continue
            table = TabularDataset(file, columns[file], config, self.spaces, outcomes, self._ranges)
            earlier = self._readers[-1] if self._readers else None
            if not (config.join_files and isinstance(earlier, TabularDataset) and earlier.join(table)):
                self._readers.append(table)

    def _inferred_spaces(self, tables: dict[TableFile, Columns], config: DataConfig) -> Spaces:
        if not tables:
            raise InputError(f"{self._name} does not store its spaces. Name the env that it was recorded in.")
        for file, columns in tables.items():
            if spaces := infer_spaces(file, columns, config.actions):
                return spaces
        raise InputError(f"{self._name} has no rows.")

    def chunks(self) -> Iterator[Chunk]:
        # Short episodes and small files are gathered, since a chunk has a cost of its own to its user.
        gathered: list[Chunk] = []
        total, given, enough = 0, 0, rows_per_chunk(self.spaces) // 4
        for reader in self._readers:
            for chunk in reader.chunks():
                gathered.append(chunk)
                total += len(chunk.action)
                if total - given >= enough:
                    yield self._joined(gathered)
                    gathered, given = [], total
        dropped = sum(reader.dropped for reader in self._readers)
        if not total and dropped:
            raise InputError(
                f"{self._name} has no row whose next observation is known. Name its columns in "
                "data.columns.next_observation. If a column step does not count in ones, set data.columns.step=[]."
            )
        if not total:
            raise InputError(f"{self._name} has no rows.")
        if not self._may_round:
            self._ranges.check(self._name)
        if dropped and not self._announced:
            self._announced = True
            logging.getLogger("rollick").info(
                "Left out %s of %s in %s, for want of a next observation or its mask.",
                *(f"{dropped:,}", count_of(total + dropped, "row"), self._name),
            )
        if gathered:
            yield self._joined(gathered)

    def _joined(self, chunks: list[Chunk]) -> Chunk:
        if len(chunks) == 1:
            return chunks[0]
        fields = [
            Inputs._make(map(np.concatenate, zip(*parts, strict=True)))
            if isinstance(parts[0], Inputs)
            else np.concatenate(parts)
            for parts in zip(*chunks, strict=True)
        ]
        whole = Chunk._make(fields)
        return whole if self._outcomes else without_outcomes(whole.inputs, whole.action)


def _declared_spaces(files: Sequence[TableFile | MinariDataset], of_env: Spaces | None) -> Spaces | None:
    declared = [(file.path, file.spaces) for file in files if file.spaces]
    for path, spaces in declared:
        if of_env:
            spaces.check_fits(of_env, f"The dataset {path}")
        elif not spaces.fits(declared[0][1]):
            raise InputError(
                f"{path} was made for {spaces}, which does not fit {declared[0][0]}, with {declared[0][1]}."
            )
    return of_env or (declared[0][1] if declared else None)
