"""Sends the user's own files to nodes that lack them. Installed packages are not sent: every node has its own."""

import ast
import glob
import importlib.util
import itertools
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rollick.base import imports
from rollick.base.errors import InputError

MAX_BYTES = 100 * 10**6
MAX_FILES = 10_000
MAX_DATA_BYTES = 10**6
"""The limit for a data file inside a package. A larger one is sent only if `workers.files` names it."""


class Sources(NamedTuple):
    """All paths are the driver's, and absolute."""

    folder: str
    import_paths: list[str]
    files: dict[str, bytes]


def module_files() -> dict[str, str]:
    """The file of each imported module. It avoids `getattr`, which would make a lazy module load."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def gather(names: Iterable[str], patterns: Iterable[str], *, on_this_machine: bool) -> Sources:
    """The code that `names` stand for, the user's modules that are imported, and all that those import in turn."""
    wanted = [Path(match) for pattern in patterns for match in _matches(pattern)]
    if on_this_machine:
        return Sources(str(Path.cwd()), [os.path.abspath(path) for path in sys.path], {})  # noqa: PTH100
    finder = _Finder()
    for name in filter(imports.names_code, names):
        module = name.rpartition(":")[0]
        if module.endswith(".py"):
            finder.add_file(Path(module))
        else:
            finder.add_module(module, Path.cwd())
    for name, file in module_files().items():
        if "." not in name:
            finder.add_location(Path(file))
    for path in itertools.chain.from_iterable(map(_files_in, wanted)):
        finder.add_file(path)
    roots = [os.path.abspath(path) for path in sys.path if finder.is_users(Path(path).absolute())]  # noqa: PTH100
    return Sources(str(Path.cwd()), list(dict.fromkeys([*roots, *finder.roots])), finder.files)


def _matches(pattern: str) -> list[str]:
    if not (matches := [pattern] if Path(pattern).exists() else glob.glob(pattern, recursive=True)):  # noqa: PTH207
        raise InputError(f"workers.files: no file matches {pattern}.")
    return matches


def _files_in(path: Path) -> Iterator[Path]:
    """A file itself, or those in a folder."""
    if not path.is_dir():
        yield path
    for parent, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        yield from (Path(parent, name) for name in files if not name.startswith("."))


class _Finder:
    """Collects the user's files, and follows their imports."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.roots: list[str] = []
        installed = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib", "scripts")]
        self._installed = [*installed, Path(imports.__file__).parent.parent]
        self._seen: set[object] = set()
        self._bytes = 0

    def is_users(self, path: Path) -> bool:
        is_installed = {"site-packages", "dist-packages"} & set(path.parts)
        return not is_installed and not any(path.is_relative_to(folder) for folder in self._installed)

    def add_module(self, dotted: str, beside: Path) -> None:
        """As `imports` finds it: by sys.path, or else beside the file that asks for it. Nothing is imported."""
        name = dotted.partition(".")[0]
        if not name.isidentifier() or name == "__main__" or (name, beside) in self._seen:
            return
        self._seen.add((name, beside))
        spec = None
        with suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(name)
        if spec:
            locations = list(spec.submodule_search_locations or ([str(spec.origin)] if spec.has_location else []))
        else:
            locations = [str(path) for path in (beside / f"{name}.py", beside / name) if path.exists()][:1]
        for location in locations:
            self.add_location(Path(location))

    def add_location(self, path: Path) -> None:
        """A module, or a whole package."""
        path = (path.parent if path.name == "__init__.py" else path).absolute()
        if path in self._seen or not self.is_users(path):
            return
        self._seen.add(path)
        self.roots.append(str(path.parent))
        for file in _files_in(path):
            with suppress(OSError):
                if file == path or file.suffix in (".py", ".so") or file.stat().st_size <= MAX_DATA_BYTES:
                    self.add_file(file)

    def add_file(self, path: Path) -> None:
        path = Path(os.path.abspath(path))  # noqa: PTH100 (it keeps links)
        if str(path) in self.files or not path.is_file():
            return
        self._bytes += path.stat().st_size
        if self._bytes > MAX_BYTES or len(self.files) >= MAX_FILES:
            raise InputError(
                f"The files to send to the cluster pass {MAX_BYTES // 10**6} MB or {MAX_FILES:,} files, at {path}. "
                "Install that code on every node, or keep its data on a disk that they share."
            )
        content = self.files[str(path)] = path.read_bytes()
        if path.suffix == ".py":
            for name in _imported_by(content):
                self.add_module(name, path.parent)


def _imported_by(source: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, RecursionError):  # the worker that imports it will say so
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def install(sources: Sources, parent: Path) -> Path | None:
    """In a worker. Where the node has the same files, as on a shared disk, it uses those; else a copy of them all.

    It returns the folder that it has made in `parent`, if any.
    """
    root = None
    if not all(_has_content(imports.located(Path(path)), content) for path, content in sources.files.items()):
        root = Path(tempfile.mkdtemp(prefix="rollick-code-", dir=parent))
        _copy(sources, root)
        imports.use_copies_in(root)
    with suppress(OSError):
        os.chdir(imports.located(Path(sources.folder)))
    paths = [str(imports.located(Path(path))) for path in sources.import_paths]
    sys.path[:] = dict.fromkeys([*paths, *sys.path])
    return root


def _copy(sources: Sources, root: Path) -> None:
    folders = {Path(sources.folder), *(Path(path).parent for path in sources.files)}
    copies = {folder: root / folder.relative_to(folder.anchor) for folder in folders}
    for copy in copies.values():
        copy.mkdir(parents=True, exist_ok=True)
    for path, content in sources.files.items():
        (root / path.lstrip("/")).write_bytes(content)
    # Editing the code on a shared disk during a run must not cut a new worker off from the data beside it.
    for folder, copy in copies.items():
        with suppress(OSError):
            for neighbour in folder.iterdir():
                if neighbour.name != "__pycache__" and not os.path.lexists(copy / neighbour.name):
                    (copy / neighbour.name).symlink_to(neighbour)


def _has_content(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
