"""`open_dataset`: recorded transitions, from whatever `data.path` names."""

from rollick.base.errors import require_extra
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.source import Source
from rollick.data.spaces import Spaces


def open_dataset(config: DataConfig, spaces: Spaces | None, *, outcomes: bool) -> Source:
    """Checks every file's columns and spaces. The rows are checked as `chunks` reads them.

    `spaces` are the env's, if there is one. Without `outcomes`, only observations, actions and masks are read.
    """
    require_extra("pyarrow", "data", "Reading a dataset")
    from rollick.data.datasets.dataset import Dataset

    return Dataset(config, spaces, outcomes)
