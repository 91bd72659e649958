"""What the storage holds of a run's checkpoints, kept up to date as folders there are filled and removed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rollick.runs import checkpoint
from rollick.runs.checkpoint import MANIFEST, manifest_or_empty
from rollick.runs.locate import CHECKPOINTS, SET_ASIDE
from rollick.runs.storage import layout
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.sync import writers
from rollick.runs.sync.writers import TakenOver

Manifest = dict[str, Any]


@dataclass
class Inventory:
    """`check_cancelled` runs between operations, and `check_writer` before one that could harm another writer."""

    remote: RemotePath
    run_id: str
    writer: int
    check_cancelled: Callable[[], None]
    check_writer: Callable[[], None]

    def __post_init__(self) -> None:
        self.folder = self.remote / CHECKPOINTS
        self.sizes: dict[str, dict[str, int]] = {}
        """The files in each folder of the storage's checkpoints/."""
        self.manifests: dict[str, Manifest] = {}
        """Of those folders that have one. A damaged one is empty."""
        self._checksums: dict[str, dict[str, str]] = {}
        """The checksums of the files in each folder, where they are known. A retry need not send these again."""
        self._shared = self.remote / layout.SHARED_PIECES
        self._shared_sizes: dict[str, int] = {}
        self._shared_names: dict[str, str] = {}
        """By checksum."""
        self._reusable: set[str] = set()
        """The checksums of the shared pieces that are not sent again. An earlier writer may be removing any other."""
        self._set_aside: dict[RemotePath, Manifest] = {}

    def refresh(self, last_shared_step: float) -> None:
        """After `last_shared_step`, the stored checkpoints are from a branch that this run has left, or are damaged."""
        listed = self.folder.sizes_by_folder()
        self.sizes = {name: listed[name] for name in layout.checkpoint_names(listed)}
        known = self.manifests
        self.manifests = {}
        for name, sizes in self.sizes.items():
            if MANIFEST not in sizes:
                continue
            self.check_cancelled()
            manifest = known.get(name) or manifest_or_empty(self.folder / name)
            self.manifests[name] = manifest
            if manifest and manifest["run_id"] != self.run_id:
                raise TakenOver(f"{self.remote} now holds another run.")
            if manifest and manifest["steps"] <= last_shared_step:
                self._reusable |= _digests_of_pieces(manifest)
            entries = _files_in(manifest).items()
            self._checksums[name] = {file: info["sha256"] for file, info in entries if sizes.get(file) == info["bytes"]}
        self._checksums = {
            name: {file: digest for file, digest in self._checksums.get(name, {}).items() if file in sizes}
            for name, sizes in self.sizes.items()
        }
        self._shared_sizes = self._shared.sizes()
        self._shared_names = layout.pieces_by_digest(self._shared_sizes)

    def by_step(self) -> dict[int, str]:
        """The folder that a reader takes for each step."""
        return layout.by_step(self.manifests)

    def _has_piece(self, listing: dict[str, Any]) -> bool:
        name = self._shared_names.get(listing["sha256"])
        return name is not None and self._shared_sizes[name] == listing["bytes"]

    def is_whole(self, name: str) -> bool:
        manifest = self.manifests.get(name)
        if not manifest:
            return False
        lacking = _files_in(manifest).keys() - self._checksums[name].keys()  # in format 1, each folder has its pieces
        return all(file in manifest["pieces"] and self._has_piece(manifest["pieces"][file]) for file in lacking)

    def holds(self, manifest: Manifest) -> bool:
        name = self.by_step().get(manifest["steps"], "")
        return self.manifests.get(name) == manifest and not name.endswith(layout.REPLACED) and self.is_whole(name)

    def upload(self, name: str, source: Path, manifest: Manifest) -> None:
        """The manifest goes last: without one, a folder in storage is not a checkpoint."""
        folder = self.folder / name
        text = checkpoint.read_sized(source, MANIFEST, 0, checkpoint.MAX_MANIFEST_BYTES)
        self._send_pieces(source, manifest)
        if name in self.manifests and self.manifests[name] != manifest:
            self._remove_manifest(name)
        checksums = self._checksums.setdefault(name, {})
        sizes = self.sizes.setdefault(name, {})
        for file in sizes.keys() - {MANIFEST, *manifest["files"]}:
            (folder / file).remove()
            checksums.pop(file, None)
            del sizes[file]
        for file, listing in manifest["files"].items():
            self.check_cancelled()
            if checksums.get(file) != listing["sha256"]:
                checksums.pop(file, None)
                (folder / file).write(checkpoint.read_checked(source, file, listing))
                checksums[file] = listing["sha256"]
                sizes[file] = listing["bytes"]
        writers.publish(self.remote, folder / MANIFEST, text, self.check_writer)
        self.manifests[name] = manifest
        sizes[MANIFEST] = len(text)

    def _send_pieces(self, source: Path, manifest: Manifest) -> None:
        for file, listing in manifest["pieces"].items():
            digest = listing["sha256"]
            if digest in self._reusable and self._has_piece(listing):
                continue
            self.check_cancelled()
            data = checkpoint.read_checked(source, file, listing)
            name = layout.piece_name(digest, self.writer)
            (self._shared / name).write(data)
            self._shared_sizes[name] = len(data)
            self._shared_names[digest] = name
            self._reusable.add(digest)

    def _remove_manifest(self, name: str) -> None:
        self.check_writer()
        (self.folder / name / MANIFEST).remove()
        del self.manifests[name]
        del self.sizes[name][MANIFEST]

    def remove(self, name: str) -> None:
        if name in self.manifests:
            self._remove_manifest(name)
        self._checksums.pop(name, None)
        if name in self.sizes:
            for file in self.sizes.pop(name):
                self.check_cancelled()
                (self.folder / name / file).remove()
            (self.folder / name).remove_empty_folder()

    def remove_unused_pieces(self) -> None:
        used = set[str]().union(*map(_digests_of_pieces, self.manifests.values()))
        if all(layout.digest_of(name) in used for name in self._shared_sizes):
            return
        used = used.union(*map(_digests_of_pieces, self._manifests_set_aside()))
        # A writer that comes after this check finds no manifest that lists these pieces, and so does not count on them.
        self.check_writer()
        for name in [name for name in self._shared_sizes if layout.digest_of(name) not in used]:
            self.check_cancelled()
            self._shared_names.pop(layout.digest_of(name), None)
            self._reusable.discard(layout.digest_of(name))
            (self._shared / name).remove()
            del self._shared_sizes[name]

    def _manifests_set_aside(self) -> list[Manifest]:
        aside = self.remote / SET_ASIDE
        folders = [aside / time / step for time in aside.names() for step in (aside / time).names() if step.isdecimal()]
        self._set_aside = {folder: self._set_aside.get(folder) or manifest_or_empty(folder) for folder in folders}
        return list(self._set_aside.values())


def _files_in(manifest: Manifest) -> dict[str, dict[str, Any]]:
    return {**manifest["files"], **manifest["pieces"]} if manifest else {}


def _digests_of_pieces(manifest: Manifest) -> set[str]:
    return {listing["sha256"] for listing in manifest.get("pieces", {}).values()}
