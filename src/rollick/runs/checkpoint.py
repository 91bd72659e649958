"""One checkpoint folder: written whole or not at all, and checked against its checksums when read."""

import functools
import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rollick.base.config_files import shared_form
from rollick.base.errors import InputError, RollickError, brief, warn
from rollick.base.passwords import without_secrets
from rollick.data.descriptions import MOST_VALUES, array_sizes
from rollick.runs import files
from rollick.runs.pieces import PieceWriter, listing_of
from rollick.runs.storage import layout
from rollick.runs.storage.remote_path import Place, RemotePath

FORMAT = 2
MANIFEST = "manifest.json"
CONFIG = "config.yaml"
POLICY = "policy.safetensors"
MAX_MANIFEST_BYTES = 16 * 2**20
_ROLES_TO_ACT = ("weights", "champion")
_CONTENT_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, AssertionError, RecursionError)


class DamagedCheckpoint(InputError):
    def __init__(self, path: Place, cause: str) -> None:
        super().__init__(f"The checkpoint {path} is damaged: {cause}.")
        self.cause = cause


class StoredPolicy(NamedTuple):
    """One entry of a manifest's `policies`."""

    name: str
    agents: list[str]
    description: dict[str, Any]
    version: int
    contents: dict[str, bytes]
    """By role: weights, learner and buffer."""
    pieces: list[str]
    """The large files of its buffer: see pieces.py."""


@dataclass(frozen=True)
class Checkpoint:
    path: Place
    manifest: dict[str, Any]
    contents: dict[str, bytes] = field(default_factory=dict)
    damaged_pieces: dict[str, DamagedCheckpoint] = field(default_factory=dict)
    left_out: frozenset[str] = frozenset()
    """The files that were not fetched from storage, since only a resume needs them."""

    @contextmanager
    def interpreting(self) -> Iterator[None]:
        """Reports contents that match their checksums and yet make no sense: they were not written by us."""
        try:
            yield
        except RollickError:
            raise
        except _CONTENT_ERRORS as error:
            raise DamagedCheckpoint(self.path, f"its contents do not fit together ({error!r})") from error

    def trained_policies(self) -> list[str]:
        with self.interpreting():
            return [name for name, entry in self.manifest["policies"].items() if not entry.get("frozen")]

    def policy(self, name: str | None = None) -> StoredPolicy:
        """With no name, the only one that was trained."""
        entries = self.manifest["policies"]
        trained = self.trained_policies()
        if name not in entries and (name is not None or len(trained) > 1):
            problem = "has several policies" if name is None else f"has no policy {brief(name)}"
            raise InputError(f"{self.path} {problem}. Name one of {', '.join(entries)} (with --policy, or policy=).")
        with self.interpreting():
            name = name or trained[0]
            entry = entries[name]
            contents = {role: self.contents[file] for role, file in entry["files"].items() if file not in self.left_out}
            if "spaces" in entry["description"]:
                _check_space_sizes(entry["description"]["spaces"], len(contents.get("weights", b"")))
            pieces = [] if entry.get("frozen") else list(entry["pieces"])
            if unlisted := [piece for piece in pieces if piece not in self.manifest["pieces"]]:
                raise ValueError(f"{brief(unlisted[0])} is not among its pieces")
            agents = list(entry["agents"])
            return StoredPolicy(name, agents, entry["description"], int(entry["version"]), contents, pieces)

    def as_champion(self) -> "Checkpoint":
        """The same, but each trained policy has the champion's weights."""
        if "selfplay" not in self.manifest:
            raise InputError(f"{self.path} is not from self-play, so it has no champion.")
        contents = dict(self.contents)
        with self.interpreting():
            if not self.manifest["selfplay"]["champion"]:
                warn("No policy of this run has been promoted, so its champion is the one that it started with.")
            for name in self.trained_policies():
                by_role = self.manifest["policies"][name]["files"]
                contents[by_role["weights"]] = contents[by_role["champion"]]
        return Checkpoint(self.path, self.manifest, contents, left_out=self.left_out)

    def read_piece(self, name: str) -> bytes:
        listing = self.manifest["pieces"][name]
        shared = self._shared_pieces.get(listing["sha256"])
        if shared is None:
            return read_checked(self.path, name, listing)
        try:
            return read_checked(shared.parent, shared.name, listing)
        except DamagedCheckpoint as error:
            raise DamagedCheckpoint(self.path, f"{layout.SHARED_PIECES}/{error.cause}") from None

    @functools.cached_property
    def _shared_pieces(self) -> dict[str, RemotePath]:
        """By checksum. A local checkpoint holds its own, and so does one of format 1 in storage."""
        if not isinstance(self.path, RemotePath):
            return {}
        folder = self.path.parent.parent / layout.SHARED_PIECES
        return {digest: folder / name for digest, name in layout.pieces_by_digest(folder.names()).items()}


def _check_space_sizes(spaces: dict[str, Any], weight_bytes: int) -> None:
    """Before they are built, since a few bytes can describe spaces that fill the memory."""
    for side in ("observation", "action"):
        if sum(array_sizes(spaces[side])) > max(MOST_VALUES, weight_bytes):
            raise ValueError(f"the {side} space is described as far larger than the weights")


def _own_checksum(manifest: dict[str, Any]) -> str:
    rest = {key: value for key, value in manifest.items() if key != "sha256"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def check_format(version: object, path: Place, doubt: str = "") -> None:
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{path} has format version {version}, and this Rollick reads up to {FORMAT}. Upgrade Rollick.{doubt}"
        )


def write_checkpoint(
    path: Path,
    facts: dict[str, Any],
    contents: dict[str, bytes],
    makers: Mapping[str, Callable[[], bytes]] | None = None,
    pieces: PieceWriter | None = None,
) -> None:
    """`makers` give the large files one at a time, to save memory, unless `pieces` links them from the last time."""
    pieces = pieces or PieceWriter()
    listed = {name: listing_of(data) for name, data in contents.items()}
    with _drafted(path) as draft:
        listed_pieces = {name: pieces.write(draft, name, make) for name, make in (makers or {}).items()}
        for name, data in contents.items():
            files.write_durably(draft / name, data)
        manifest = {"format": FORMAT, **facts, "files": listed, "pieces": listed_pieces}
        _write_manifest(draft, json.loads(files.to_json(manifest)))
    pieces.remember(path, listed_pieces)


@contextmanager
def _drafted(path: Path) -> Iterator[Path]:
    """An empty folder, which is renamed to `path` at the end, so that a checkpoint never exists in part."""
    draft = path.with_name(f".{path.name}{files.UNFINISHED}")
    replaced = path.with_name(path.name + layout.REPLACED)
    with files.writing(path), ExitStack() as cleanup:
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        cleanup.callback(shutil.rmtree, draft, ignore_errors=True)
        yield draft
        files.sync_folder(draft)
        if path.exists():  # Readers find it under this name if the process dies before the draft is renamed.
            shutil.rmtree(replaced, ignore_errors=True)
            path.rename(replaced)
        draft.rename(path)
        files.sync_folder(path.parent)
        remove_checkpoint(replaced)


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    files.write_durably(folder / MANIFEST, files.json_bytes(manifest | {"sha256": _own_checksum(manifest)}))


def remove_secrets(path: Path) -> None:
    """Writes a checkpoint of format 1 again if it holds secrets, so that it can go to storage."""
    try:
        manifest = read_manifest(path)
        if manifest["format"] > 1:
            return
        with Checkpoint(path, manifest).interpreting():
            config = shared_form(read_checked(path, CONFIG, manifest["files"][CONFIG]))
            for entry in manifest["policies"].values():
                if "net" in entry["description"]:
                    entry["description"] |= without_secrets({"net": entry["description"]["net"]})
    except DamagedCheckpoint:  # It is not uploaded either.
        return
    manifest["files"][CONFIG] = listing_of(config)
    if manifest["sha256"] != _own_checksum(manifest):
        copy_checkpoint(path, path, manifest, {CONFIG: config})


def copy_checkpoint(source: Path, path: Path, manifest: dict[str, Any], changed: dict[str, bytes]) -> None:
    """A copy with another manifest. Its files never change, so all but `changed` are links where that works."""
    with _drafted(path) as draft:
        for file in source.iterdir():
            if file.name in changed:
                files.write_durably(draft / file.name, changed[file.name])
            elif file.name != MANIFEST:
                files.link_or_copy(file, draft / file.name)
        _write_manifest(draft, manifest)


def remove_checkpoint(path: Path) -> None:
    """Renames it first, so that a crash leaves nothing that looks like a damaged checkpoint."""
    if path.exists():
        shutil.rmtree(path.rename(path.with_name(f".old-{path.name}{files.UNFINISHED}")), ignore_errors=True)


def _fetch(folder: RemotePath, name: str, least_bytes: int, most_bytes: int) -> bytes:
    """A storage that fails raises its own error: the checkpoint may be whole, so it must not be skipped."""
    size = (folder / name).size()
    if size is not None and not least_bytes <= size <= most_bytes:
        raise DamagedCheckpoint(folder, f"{name} has the wrong size")
    data = (folder / name).read(most_bytes) if size else b""
    if size is None or data is None:
        raise DamagedCheckpoint(folder, f"{name} is missing")
    return data


def read_sized(folder: Place, name: str, least_bytes: int, most_bytes: int) -> bytes:
    if isinstance(folder, RemotePath):
        return _fetch(folder, name, least_bytes, most_bytes)
    path = folder / name
    try:
        if not path.is_file():
            raise DamagedCheckpoint(folder, f"{name} is missing")
        if not least_bytes <= path.stat().st_size <= most_bytes:
            raise DamagedCheckpoint(folder, f"{name} has the wrong size")
        return path.read_bytes()
    except PermissionError as error:  # It may be whole, so it must not be skipped.
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except OSError as error:
        raise DamagedCheckpoint(folder, f"{name} cannot be read ({error.strerror})") from None


def read_manifest(path: Place) -> dict[str, Any]:
    data = read_sized(path, MANIFEST, 0, MAX_MANIFEST_BYTES)
    try:
        manifest = json.loads(data)
        stored_format = manifest["format"]
        intact = manifest["sha256"] == _own_checksum(manifest)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedCheckpoint(path, f"{MANIFEST} is not a valid manifest") from None
    # A later version may compute its checksum otherwise, and skipping it would set good work aside.
    doubt = " If no later Rollick wrote it, it is damaged: move it out of the run."
    check_format(stored_format, path, "" if intact else doubt)
    if not intact:
        raise DamagedCheckpoint(path, f"{MANIFEST} does not match its checksum")
    kinds: dict[str, Any] = {"format": int, "run_id": str, "steps": int, "iteration": int, "score": int | float | None}
    kinds |= {"policies": dict, "files": dict, "pieces": dict}
    kinds |= dict.fromkeys(("score_episodes", "score_settles_at", "env_revision"), int)
    if wrong := [key for key, kind in kinds.items() if not isinstance(manifest.get(key, ...), kind)]:
        raise DamagedCheckpoint(path, f"{MANIFEST} has no valid {wrong[0]}")
    return manifest  # type: ignore[no-any-return]


def manifest_or_empty(path: Place) -> dict[str, Any]:
    try:
        return read_manifest(path)
    except DamagedCheckpoint:
        return {}


def check_file_name(folder: Place, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise DamagedCheckpoint(folder, f"{MANIFEST} lists a file outside the folder")


def read_checked(folder: Place, name: str, expected: dict[str, Any]) -> bytes:
    check_file_name(folder, name)
    data = read_sized(folder, name, expected["bytes"], expected["bytes"])
    if hashlib.sha256(data).hexdigest() != expected["sha256"]:
        raise DamagedCheckpoint(folder, f"{name} does not match its checksum")
    return data


def read_checkpoint(path: Place, *, to_resume: bool = False) -> Checkpoint:
    """Only a resume needs the pieces. They are checked for it here, and read again one at a time."""
    manifest = read_manifest(path)
    checkpoint = Checkpoint(path, manifest)
    with checkpoint.interpreting():
        if isinstance(path, RemotePath) and not to_resume:
            policies = [entry["files"] for entry in manifest["policies"].values()]
            needed = {CONFIG, *(by_role[role] for by_role in policies for role in _ROLES_TO_ACT if role in by_role)}
            checkpoint = Checkpoint(path, manifest, left_out=frozenset(manifest["files"].keys() - needed))
        for name, expected in manifest["files"].items():
            if name not in checkpoint.left_out:
                checkpoint.contents[name] = read_checked(path, name, expected)
        if to_resume:
            for name in manifest["pieces"]:
                try:
                    checkpoint.read_piece(name)
                except DamagedCheckpoint as error:
                    checkpoint.damaged_pieces[name] = error
    return checkpoint
