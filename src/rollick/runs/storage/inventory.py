"""What the storage holds of a run's checkpoints, kept up to date as folders there are filled and removed."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollick.runs import checkpoint, locate
from rollick.runs.checkpoint import MANIFEST, REPLACED, DamagedCheckpoint
from rollick.runs.locate import CHECKPOINTS
from rollick.runs.storage.course import TakenOver
from rollick.runs.storage.remote_path import RemotePath

Manifest = dict[str, Any]


class Inventory:
    """`proceed` is called between operations, and `check_writer` before a manifest changes. Both may raise."""

    def __init__(
        self, remote: RemotePath, run_id: str, proceed: Callable[[], None], check_writer: Callable[[], None]
    ) -> None:
        self._remote, self._run_id, self._proceed, self._check_writer = remote, run_id, proceed, check_writer
        self.folder = remote / CHECKPOINTS
        self.sizes: dict[str, dict[str, int]] = {}
        """The files in each folder of the storage's checkpoints/."""
        self.manifests: dict[str, Manifest] = {}
        """Of those folders that have one. A damaged one is empty."""
        self._held: dict[str, dict[str, str]] = {}
        """The checksums of the files in each folder, where they are known. A retry need not send these again."""

    def survey(self) -> None:
        listed = self.folder.sizes_by_folder()
        self.sizes = {name: sizes for name, sizes in listed.items() if locate.step_of(name) is not None}
        known, self.manifests = self.manifests, {}
        for name in (name for name, sizes in self.sizes.items() if MANIFEST in sizes):
            self._proceed()
            self.manifests[name] = manifest = known.get(name) or self._read_manifest(name)
            if manifest and manifest["run_id"] != self._run_id:
                raise TakenOver(f"{self._remote} now holds another run.")
            self._held[name] = {
                file: listing["sha256"]
                for file, listing in _files_in(manifest).items()
                if self.sizes[name].get(file) == listing["bytes"]
            }
        self._held = {
            name: {file: digest for file, digest in self._held.get(name, {}).items() if file in sizes}
            for name, sizes in self.sizes.items()
        }

    def _read_manifest(self, name: str) -> Manifest:
        try:
            return checkpoint.read_manifest(self.folder / name)
        except DamagedCheckpoint:
            return {}

    def by_step(self) -> dict[int, str]:
        """The folder that a reader takes for each step."""
        return locate.by_step(self.manifests)

    def is_whole(self, name: str) -> bool:
        manifest = self.manifests.get(name)
        return bool(manifest and _files_in(manifest).keys() <= self._held[name].keys())

    def holds(self, manifest: Manifest) -> bool:
        name = str(manifest["steps"])
        return self.manifests.get(name) == manifest and self.is_whole(name)

    def fill(self, name: str, source: Path, manifest: Manifest) -> None:
        """The manifest goes last: without one, a folder in storage is not a checkpoint."""
        folder, wanted = self.folder / name, _files_in(manifest)
        text = checkpoint.read_sized(source, MANIFEST, 0, checkpoint.MAX_MANIFEST_BYTES)
        if name in self.manifests and self.manifests[name] != manifest:
            self._withdraw(name)
        held, sizes = self._held.setdefault(name, {}), self.sizes.setdefault(name, {})
        for file in sizes.keys() - {MANIFEST, *wanted}:
            (folder / file).remove()
            held.pop(file, None)
            del sizes[file]
        for file, listing in wanted.items():
            self._proceed()
            if held.get(file) != listing["sha256"]:
                held.pop(file, None)
                is_worth_copying = file in manifest["pieces"] or name + REPLACED in self.manifests
                twin = self._twin_of(file, listing["sha256"]) if is_worth_copying else None
                if not twin or not (folder / file).copy_from(twin):
                    (folder / file).write(checkpoint.read_checked(source, file, listing))
                held[file], sizes[file] = listing["sha256"], listing["bytes"]
        self._check_writer()
        (folder / MANIFEST).write(text)
        self.manifests[name], sizes[MANIFEST] = manifest, len(text)

    def _twin_of(self, file: str, digest: str) -> RemotePath | None:
        holders = (name for name, held in self._held.items() if held.get(file) == digest)
        return next((self.folder / name / file for name in holders), None)

    def _withdraw(self, name: str) -> None:
        self._check_writer()
        (self.folder / name / MANIFEST).remove()
        del self.manifests[name], self.sizes[name][MANIFEST]

    def remove(self, name: str) -> None:
        if name in self.manifests:
            self._withdraw(name)
        self._held.pop(name, None)
        if name in self.sizes:
            for file in self.sizes.pop(name):
                self._proceed()
                (self.folder / name / file).remove()
            (self.folder / name).remove_empty_folder()


def _files_in(manifest: Manifest) -> dict[str, dict[str, Any]]:
    return {**manifest["files"], **manifest["pieces"]} if manifest else {}
