"""Tables of things that a config names. Installed packages add to them through entry points."""

from typing import Generic, TypeVar

from rollick.base.errors import InputError

Entry = TypeVar("Entry")


class Registry(Generic[Entry]):
    def __init__(self, kind: str, entry_point_group: str) -> None:
        self._kind = kind
        self._group = entry_point_group
        self._entries: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> None:
        """Registers `entry`. It replaces an entry of the same name, as when a notebook cell runs again."""
        if not isinstance(name, str) or not name or ":" in name:
            raise InputError(f"The name of an {self._kind} must be text without a colon, not {name!r}.")
        self._entries[name] = entry

    def registered(self, name: str) -> bool:
        """Whether `add` was called for this name. Unlike `find`, it does not search installed packages."""
        return name in self._entries

    def find(self, name: str) -> Entry | None:
        if name not in self._entries:
            from importlib.metadata import entry_points

            for point in entry_points(group=self._group, name=name):
                self._entries[name] = point.load()
        return self._entries.get(name)

    def names(self) -> list[str]:
        from importlib.metadata import entry_points

        return sorted({*self._entries, *entry_points(group=self._group).names})
