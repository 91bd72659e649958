"""What CSV and Parquet files have in common."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from rollick.base.errors import InputError, RollickError
from rollick.data.datasets.cells import Batch
from rollick.data.spaces import Spaces


class TableFile(ABC):
    """A table on disk. The file is opened anew for each reading."""

    path: Path
    names: list[str]
    spaces: Spaces | None = None
    """Those that the file itself declares."""

    @abstractmethod
    def batches(self, names: Sequence[str], rows: int, labels: Container[str] = ()) -> Iterator[Batch]:
        """These columns, from 1 to `rows` rows at a time. Those in `labels` need not be numbers."""


@contextmanager
def reading(path: Path, *signs_of_damage: type[Exception]) -> Iterator[None]:
    """Turns the errors of reading a file into an InputError that names it."""
    try:
        yield
    except (RollickError, MemoryError):
        raise
    except (OSError, pa.ArrowException, UnicodeError, *signs_of_damage) as error:
        if isinstance(error, OSError) and error.errno and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(f"Cannot read {path}, which is damaged or incomplete: {reason}.") from None
