"""What the writer and the readers of Rollick's Parquet layout share. See docs/reference/datasets.md."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rollick.base.errors import InputError, brief
from rollick.base.version import __version__
from rollick.data.descriptions import MOST_VALUES, array_sizes
from rollick.data.nesting import Path
from rollick.data.spaces import Spaces

FORMAT = 1
"""Rises only if an older reader would misread a newer file. New columns and metadata keys leave it as it is."""
_KEY = b"rollick"


def column_name(root: str, path: Path) -> str:
    """The name of a struct's field, as DuckDB spells it and as `Table.flatten` does."""
    return ".".join([root, *map(str, path)])


def metadata_for(spaces: Spaces) -> dict[bytes, bytes]:
    content = {"format": FORMAT, "rollick_version": __version__, "spaces": spaces.describe()}
    return {_KEY: json.dumps(content, allow_nan=False).encode()}


def spaces_in(metadata: Mapping[bytes, bytes] | None, name: str) -> Spaces | None:
    if not metadata or _KEY not in metadata:
        return None
    with interpreting(name):
        content = json.loads(metadata[_KEY])
        if content["format"] > FORMAT:
            raise InputError(
                f"its layout has version {brief(content['format'])}, and this release reads up to {FORMAT}. "
                "Upgrade Rollick."
            )
        return build_spaces(content["spaces"])


def build_spaces(description: dict[str, Any]) -> Spaces:
    """Their size is checked before they are built."""
    if max(sum(array_sizes(description[side])) for side in ("observation", "action")) > MOST_VALUES:
        raise InputError(f"its spaces are too large. The limit is {MOST_VALUES:,} values or choices.")
    return Spaces.from_description(description)


@contextmanager
def interpreting(name: str) -> Iterator[None]:
    """Turns any error in using a dataset's metadata into an InputError that names the dataset."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, AssertionError, OverflowError, RecursionError) as error:
        raise InputError(f"{name}: its metadata is damaged ({brief(error, 120)}).") from None
