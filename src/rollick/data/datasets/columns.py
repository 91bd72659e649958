"""Finds the columns of a table that hold each part of a transition."""

import fnmatch
import os
import re
import unicodedata
from collections.abc import Sequence

from rollick.base.errors import InputError, nearest
from rollick.data.datasets.config import ColumnsConfig
from rollick.data.datasets.layout import column_name
from rollick.data.nesting import Path

_MOST_NAMES_SHOWN = 20
_OBSERVATION_NAMES = ("observation", "obs", "state")


def _normalised(name: str) -> str:
    """The name without differences of case and spacing, and without the # that NumPy puts before a header."""
    name = unicodedata.normalize("NFKC", name).strip().casefold()
    return re.sub(r"[\s_-]+", "_", re.sub(r"^#\s*(?=\w)", "", name))


def _distinct_parts(names: Sequence[str]) -> list[str]:
    """Each name without the start and the end that all have in common."""
    names = [_normalised(name) for name in names]
    start = len(os.path.commonprefix(names))  # noqa: RUF071 (they are no paths)
    end = len(os.path.commonprefix([name[start:][::-1] for name in names]))  # noqa: RUF071
    return [name[start : len(name) - end] for name in names]


class Columns:
    """Matches a table's column names to roles, which are the keys of `data.columns`."""

    def __init__(self, file: str, names: Sequence[str], mapping: ColumnsConfig) -> None:
        self.file = file
        self._names = [name for name in names if name]
        self._mapping = mapping
        self._by_normalised_name: dict[str, list[str]] = {}
        for name in self._names:
            self._by_normalised_name.setdefault(_normalised(name), []).append(name)
        self._observation = self._observation_name()

    def _observation_name(self) -> str:
        """What the table calls the observation, if that is not mapped and leaves no doubt."""
        names = [name for name in _OBSERVATION_NAMES if self._has_columns_for(name)]
        # A column `state` by itself could be one reading among others.
        is_clear = len(names) == 1 and self._has_columns_for(f"next_{names[0]}")
        return names[0] if is_clear and self._mapping.observation is None else "observation"

    def _has_columns_for(self, root: str) -> bool:
        return root in self._by_normalised_name or bool(self._with_numbers(root) or self._like(f"{root}.*"))

    def _exactly(self, wanted: str) -> list[str]:
        """The column of that name, or else the one that differs from it only in case and spacing."""
        alike = self._by_normalised_name.get(_normalised(wanted), [])
        names = [name for name in alike if name == wanted] or alike
        if len(names) > 1:
            raise InputError(f"{self.file} has {len(names)} columns called {wanted}. Rename all but one.")
        return names

    def _like(self, pattern: str) -> list[str]:
        # Only the star is special: brackets and question marks are common in names.
        escaped = re.sub(r"[\[?]", r"[\g<0>]", _normalised(pattern))
        return [name for name in self._names if fnmatch.fnmatchcase(_normalised(name), escaped)]

    def _with_numbers(self, root: str) -> list[tuple[int, str]]:
        pattern = re.compile(re.escape(_normalised(root)) + r"[_.\[]?(\d{1,9})]?")
        return sorted((int(match[1]), name) for name in self._names if (match := pattern.fullmatch(_normalised(name))))

    def _numbered(self, root: str) -> list[str]:
        numbered = self._with_numbers(root)
        first = min(numbered[0][0], 1) if numbered else 0  # they may count from 0 or from 1
        for expected, (number, name) in enumerate(numbered, first):
            if number != expected:
                problem = f"has no column for {root} {expected}" if number > expected else f"has {root} {number} twice"
                raise InputError(f"{self.file} {problem}, next to {name}. Fix it, or list the names in data.columns.")
        return [name for _, name in numbered]

    def _matching(self, wanted: str) -> list[str]:
        names = self._exactly(wanted) or (self._like(wanted) if "*" in wanted else self._numbered(wanted))
        return [name for one in names or self._like(f"{wanted}.*") for name in self._exactly(one)]

    def wanted(self, role: str) -> list[str]:
        mapped: list[str] | None = getattr(self._mapping, role)
        return [role.replace("observation", self._observation)] if mapped is None else mapped

    def mentioned(self, role: str) -> list[str]:
        """As `present`, but numbers may have gaps, as they do when they are the keys of a Dict."""
        names: list[str] = []
        for wanted in self.wanted(role):
            numbered = [] if self._exactly(wanted) else [name for _, name in self._with_numbers(wanted)]
            names += numbered or self._matching(wanted)
        return names

    def present(self, role: str) -> list[str]:
        """Those of a role's columns that the table has."""
        names = [name for wanted in self.wanted(role) for name in self._matching(wanted)]
        if role == "next_observation" and any("*" in wanted for wanted in self.wanted(role)):
            # A pattern takes the file's order, which need not be the observation's.
            by_part = dict(zip(_distinct_parts(names), names, strict=True))
            parts = _distinct_parts(self.present("observation"))
            return [by_part[part] for part in parts] if sorted(by_part) == sorted(parts) else names
        return names

    def find(self, role: str, *, required: bool = False) -> list[str]:
        """A role that the user mapped is always required."""
        must_exist = required or getattr(self._mapping, role) is not None
        for wanted in self.wanted(role):
            if must_exist and not self._matching(wanted):
                raise self.missing(wanted, role)
        if required and not self.wanted(role):
            raise InputError(f"data.columns.{role} is empty, but that column is needed.")
        return self.present(role)

    def one(self, role: str, *, required: bool = False) -> str | None:
        names = self.find(role, required=required)
        if len(names) > 1:
            raise InputError(
                f"{self.file} has several columns for {role}: {_listing(names)}. Name one in data.columns.{role}."
            )
        return names[0] if names else None

    def groups(self, role: str, paths: Sequence[Path], *, required: bool = False) -> list[list[str]]:
        """Columns for each array of a space, if they are named by its keys. Otherwise one group for all, or none."""
        if len(roots := self.wanted(role)) == 1 and paths[0]:
            wanted = [column_name(roots[0], path) for path in paths]
            groups = [self._matching(name) for name in wanted]
            if all(groups):
                return groups
            if self._like(f"{roots[0]}.*"):
                raise self.missing(wanted[groups.index([])], role)
        names = self.find(role, required=required)
        return [names] if names else []

    def field(self, role: str, key: str) -> list[str]:
        roots = self.wanted(role)
        return self._matching(column_name(roots[0], (key,))) if len(roots) == 1 else []

    def pinned(self) -> ColumnsConfig:
        """The mapping with this table's names for its patterns, so that another's order of columns changes nothing."""
        patterns = [role for role, names in self._mapping if any("*" in name for name in names or ())]
        return self._mapping.model_copy(update={role: self.present(role) or self.wanted(role) for role in patterns})

    def missing(self, wanted: str, role: str, remedy: str = "") -> InputError:
        taken = {name for other in ColumnsConfig.model_fields if other != role for name in self.mentioned(other)}
        near = nearest(wanted, [name for name in self._names if name not in taken], 0.5)
        if role == "observation":
            near = next((name for name in _OBSERVATION_NAMES if name != wanted and self._has_columns_for(name)), near)
        hint = f" Did you mean {near[:60]}?" if near else ""
        return InputError(
            f"{self.file} has no column {wanted}.{hint} Its columns are {_listing(self._names)}. "
            f"Name the right one in data.columns.{role}{remedy}."
        )


def _listing(names: Sequence[str]) -> str:
    shown = ", ".join(
        name if name.isprintable() and len(name) < 60 else repr(name[:60]) for name in names[:_MOST_NAMES_SHOWN]
    )
    return shown + (f" and {len(names) - _MOST_NAMES_SHOWN:,} more" if len(names) > _MOST_NAMES_SHOWN else "")
