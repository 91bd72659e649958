"""One checkpoint folder: written whole or not at all, and checked against its checksums when read."""

import functools
import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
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
MANIFEST, CONFIG, POLICY = "manifest.json", "config.yaml", "policy.safetensors"
MAX_MANIFEST_BYTES = 16 * 2**20
REPLACED = layout.REPLACED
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
    contents: dict[str, bytes]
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
        entries, trained = self.manifest["policies"], self.trained_policies()
        if name not in entries and (name is not None or len(trained) > 1):
            found = "has several policies" if name is None else f"has no policy {brief(name)}"
            raise InputError(f"{self.path} {found}. Name one of {', '.join(entries)} (with --policy, or policy=).")
        with self.interpreting():
            entry = entries[name := name or trained[0]]
            contents = {role: self.contents[file] for role, file in entry["files"].items() if file not in self.left_out}
            _check_space_sizes(entry["description"], len(contents.get("weights", b"")))
            described = name, list(entry["agents"]), entry["description"], int(entry["version"])
            pieces = [] if entry.get("frozen") else list(entry["pieces"])
            if unlisted := [piece for piece in pieces if piece not in self.manifest["pieces"]]:
                raise ValueError(f"{brief(unlisted[0])} is not among its pieces")
            return StoredPolicy(*described, contents, pieces)

    def as_champion(self) -> "Checkpoint":
        """The same, but each trained policy has the champion's weights."""
        if "selfplay" not in self.manifest:
            raise InputError(f"{self.path} is not from self-play, so it has no champion.")
        contents = dict(self.contents)
        with self.interpreting():
            if not self.manifest["selfplay"]["champion"]:
                warn("No policy of this run has been promoted, so its champion is the one that it started with.")
            for own in (self.manifest["policies"][name]["files"] for name in self.trained_policies()):
                contents[own["weights"]] = contents[own["champion"]]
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


def _check_space_sizes(description: dict[str, Any], weight_bytes: int) -> None:
    """Before they are built, since a few bytes can describe spaces that fill the memory."""
    for side in ("observation", "action") if "spaces" in description else ():
        if sum(array_sizes(description["spaces"][side])) > max(MOST_VALUES, weight_bytes):
            raise ValueError(f"the {side} space is described as far larger than the weights")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _own_checksum(manifest: dict[str, Any]) -> str:
    rest = {key: value for key, value in manifest.items() if key != "sha256"}
    return _digest(json.dumps(rest, sort_keys=True, separators=(",", ":")).encode())


def check_format(found: object, path: Place, doubt: str = "") -> None:
    if isinstance(found, int) and found > FORMAT:
        raise InputError(
            f"{path} has format version {found}, and this Rollick reads up to {FORMAT}. Upgrade Rollick.{doubt}"
        )


def write_checkpoint(
    path: Path,
    facts: dict[str, Any],
    contents: dict[str, bytes],
    makers: Mapping[str, Callable[[], bytes]] | None = None,
    pieces: PieceWriter | None = None,
) -> None:
    """Builds the folder under another name and renames it, so that it never exists in part.

    `makers` give the large files, unless `pieces` can link them from the last checkpoint.
    """
    listed, pieces = {name: listing_of(data) for name, data in contents.items()}, pieces or PieceWriter()
    draft = path.with_name(f".{path.name}{files.UNFINISHED}")
    with files.writing(path):
        try:
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            bulky = pieces.write(draft, makers or {})
            manifest = json.loads(files.to_json({"format": FORMAT, **facts, "files": listed, "pieces": bulky}))
            manifest["sha256"] = _own_checksum(manifest)
            for name, data in (*contents.items(), (MANIFEST, files.json_bytes(manifest))):
                files.write_durably(draft / name, data)
            files.sync_folder(draft)
            _put_in_place(draft, path)
            pieces.remember(path, bulky)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _put_in_place(draft: Path, path: Path) -> None:
    replaced = path.with_name(path.name + REPLACED)
    if path.exists():  # readers find it under this name if the process dies before the next line
        shutil.rmtree(replaced, ignore_errors=True)
        path.rename(replaced)
    draft.rename(path)
    files.sync_folder(path.parent)
    remove_checkpoint(replaced)


def remove_secrets(path: Path) -> None:
    """Writes a checkpoint of format 1 again if it holds secrets, so that it can go to storage."""
    try:
        manifest = read_manifest(path)
        if manifest["format"] > 1:
            return
        with Checkpoint(path, manifest, {}).interpreting():
            config = read_checked(path, CONFIG, manifest["files"][CONFIG])
            shared = shared_form(config)
            for description in (entry["description"] for entry in manifest["policies"].values()):
                description |= without_secrets({"net": description["net"]}) if "net" in description else {}
    except DamagedCheckpoint:  # it is not uploaded either
        return
    manifest["files"][CONFIG] = listing_of(shared)
    if manifest["sha256"] == _own_checksum(manifest):
        return
    manifest["sha256"] = _own_checksum(manifest)
    draft = path.with_name(f".{path.name}{files.UNFINISHED}")
    with files.writing(path):
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        for file in path.iterdir():
            if file.name not in (CONFIG, MANIFEST):
                files.link_or_copy(file, draft / file.name)
        files.write_durably(draft / CONFIG, shared)
        files.write_durably(draft / MANIFEST, files.json_bytes(manifest))
        files.sync_folder(draft)
        _put_in_place(draft, path)


def copy_checkpoint(source: Path, path: Path, run_id: str) -> None:
    """The same checkpoint, as one of another run. Its files never change, so they are links where that works."""
    manifest = read_manifest(source) | {"run_id": run_id}
    manifest["sha256"] = _own_checksum(manifest)
    path.mkdir()
    for file in source.iterdir():
        if file.name != MANIFEST:
            files.link_or_copy(file, path / file.name)
    files.write_durably(path / MANIFEST, files.json_bytes(manifest))


def remove_checkpoint(path: Path) -> None:
    """Renames it first, so that a crash leaves nothing that looks like a damaged checkpoint."""
    if path.exists():
        shutil.rmtree(path.rename(path.with_name(f".old-{path.name}{files.UNFINISHED}")), ignore_errors=True)


def _fetch(folder: RemotePath, name: str, least_bytes: int, most_bytes: int) -> bytes:
    """A storage that fails raises its own error: the checkpoint may be whole, so it must not be skipped."""
    size, data = (folder / name).size(), None
    if size is not None and least_bytes <= size <= most_bytes:
        data = (folder / name).read(most_bytes) if size else b""
    elif size is not None:
        raise DamagedCheckpoint(folder, f"{name} has the wrong size")
    if data is None:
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
        found_format, intact = manifest["format"], manifest["sha256"] == _own_checksum(manifest)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DamagedCheckpoint(path, f"{MANIFEST} is not a valid manifest") from None
    # A later version may compute its checksum otherwise, and skipping it would set good work aside.
    doubt = " If no later Rollick wrote it, it is damaged: move it out of the run."
    check_format(found_format, path, "" if intact else doubt)
    if not intact:
        raise DamagedCheckpoint(path, f"{MANIFEST} does not match its checksum")
    kinds: dict[str, Any] = {"format": int, "run_id": str, "steps": int, "iteration": int, "score": int | float | None}
    kinds |= {"policies": dict, "files": dict, "pieces": dict}
    kinds |= dict.fromkeys(("score_episodes", "score_settles_at", "env_revision"), int)
    if wrong := [key for key, kind in kinds.items() if not isinstance(manifest.get(key, ...), kind)]:
        raise DamagedCheckpoint(path, f"{MANIFEST} has no valid {wrong[0]}")
    return manifest  # type: ignore[no-any-return]


def check_file_name(folder: Place, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise DamagedCheckpoint(folder, f"{MANIFEST} lists a file outside the folder")


def read_checked(folder: Place, name: str, expected: dict[str, Any]) -> bytes:
    check_file_name(folder, name)
    data = read_sized(folder, name, expected["bytes"], expected["bytes"])
    if _digest(data) != expected["sha256"]:
        raise DamagedCheckpoint(folder, f"{name} does not match its checksum")
    return data


def _not_needed_to_act(checkpoint: Checkpoint) -> frozenset[str]:
    with checkpoint.interpreting():
        by_role = [entry["files"] for entry in checkpoint.manifest["policies"].values()]
        needed = {CONFIG, *(own[role] for own in by_role for role in _ROLES_TO_ACT if role in own)}
        return frozenset(checkpoint.manifest["files"].keys() - needed)


def read_checkpoint(path: Place, *, to_resume: bool = False) -> Checkpoint:
    """Only a resume needs the pieces. They are checked for it here, and read again one at a time."""
    checkpoint = Checkpoint(path, read_manifest(path), {})
    if isinstance(path, RemotePath) and not to_resume:
        checkpoint = Checkpoint(path, checkpoint.manifest, {}, left_out=_not_needed_to_act(checkpoint))
    with checkpoint.interpreting():
        for name, expected in checkpoint.manifest["files"].items():
            if name not in checkpoint.left_out:
                checkpoint.contents[name] = read_checked(path, name, expected)
        for name in checkpoint.manifest["pieces"] if to_resume else ():
            try:
                checkpoint.read_piece(name)
            except DamagedCheckpoint as error:
                checkpoint.damaged_pieces[name] = error
    return checkpoint
