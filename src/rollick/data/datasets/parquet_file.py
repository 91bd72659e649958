"""Reads a Parquet file a few pages at a time, however large its row groups are."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rollick.data.datasets import layout
from rollick.data.datasets.cells import Batch, flattened
from rollick.data.datasets.table_file import TableFile, reading
from rollick.data.datasets.values import Place


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    # Given a name instead of a file, pyarrow would take one such as "s3://..." for an address.
    with reading(path), path.open("rb") as file:
        yield pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True)


def field_names(field: Any) -> list[str]:
    if pa.types.is_struct(field.type):
        return [name for inner in field.flatten() for name in field_names(inner)]
    return [field.name]


class ParquetFile(TableFile):
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_parquet(path) as file:
            schema = file.schema_arrow
            self._roots = {name: field.name for field in schema for name in field_names(field)}
            self.names = [name for field in schema for name in field_names(field)]
        self.spaces = layout.spaces_in(schema.metadata, str(path))

    def batches(self, names: Sequence[str], rows: int, labels: Container[str] = ()) -> Iterator[Batch]:
        roots = list(dict.fromkeys(self._roots[name] for name in names))
        first = 0
        with open_parquet(self.path) as file:
            for batch in file.iter_batches(rows, columns=roots, use_threads=False):
                batch.validate(full=True)  # text may not be UTF-8
                if len(batch):
                    yield Batch(flattened(pa.Table.from_batches([batch])), self._place(first))
                first += len(batch)

    def _place(self, first: int) -> Place:
        return lambda index: f"{self.path}, row {first + index} (counting from 0)"
